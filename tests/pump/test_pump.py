"""The calls of `Pump`, `Rank` and `Result`, and their bad input."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import rankpump
from rankpump import Callback, Capture, Console, Handshake, JsonLog, Lines, LogDir, Pump, RankError, run
from support import (
    PATIENCE,
    WINDOWS,
    await_files,
    both_engines,
    eventually,
    is_alive,
    popen,
    py,
    read_pid,
    script,
    unix_only,
    with_descendant,
)

pytestmark = both_engines

IGNORES_TERM = "import signal; signal.signal(getattr(signal, 'SIGBREAK', signal.SIGTERM), signal.SIG_IGN)\n"


def test_the_engine_is_the_one_asked_for(engine):
    with Pump() as chosen, Pump(engine="python") as pure:
        assert chosen.engine == engine
        assert pure.engine == "python"


@pytest.mark.parametrize(
    ("sabotage", "expected"),
    [
        ("sys.modules['rankpump._rust'] = None", "python"),
        ("sys.modules['rankpump._rust'] = rankpump._rust = type(sys)('old')", "version unknown"),
        ("sys.meta_path.insert(0, Broken)", "undefined symbol"),
    ],
)
def test_auto_falls_back_only_when_the_extension_is_absent(sabotage, expected):
    program = script(f"""
        import rankpump
        class Broken:
            def find_spec(name, *_):
                if name == "rankpump._rust": raise ImportError("undefined symbol")
        {sabotage}
        try: print(rankpump.Pump(engine="auto").engine)
        except rankpump.Error as error: print(error)
    """)
    assert expected in subprocess.run(program, capture_output=True, text=True, check=True).stdout


def test_ranks_are_numbered_from_zero_around_those_given():
    with Pump() as pump:
        ranks = [pump.spawn(py("pass"), **options) for options in ({}, {"rank": 1, "label": "one"}, {})]
        assert [(rank.number, rank.label) for rank in ranks] == [(0, "0"), (1, "one"), (2, "2")]
        assert [rank.rank for rank in pump.wait()] == [0, 1, 2]


def test_ranks_come_as_they_end():
    with Pump() as pump:
        for rank in range(3):
            pump.spawn(py(f"await_file('go{rank}')"))
        with pytest.raises(TimeoutError, match="ranks 0-2"):
            next(pump.as_completed(0.01))
        ends = pump.as_completed()
        for number in (2, 0, 1):
            Path(f"go{number}").touch()
            assert next(ends).number == number
        assert list(ends) == []


def test_a_snapshot_tells_of_a_running_rank():
    with Pump() as pump:
        pump.spawn(py("out('x' * 5000 + 'end'); await_file('go')"))
        eventually(lambda: pump.snapshot()[0].stdout.bytes_read == 5003)
        result = pump.snapshot()
        Path("go").touch()
    receipt = result[0].stdout
    assert result.returncode is None
    assert result.complete is False
    assert receipt.reason is None
    assert receipt.tail == b"x" * 4093 + b"end"
    assert 0 <= receipt.idle <= result[0].stderr.idle < PATIENCE
    with pytest.raises(AttributeError):
        result.returncode = 0


def test_check_raises_an_error_that_is_a_called_process_error():
    args = py("err('why\\n'); os._exit(3)")
    result = run(args, sinks=[])
    with pytest.raises(subprocess.CalledProcessError) as caught:
        result.check()
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, RankError | rankpump.Error)
    assert error.returncode == 3
    assert error.cmd == args
    assert error.stderr == b"why\n"
    assert error.result == result
    assert str(error) == result.report()


def test_check_can_demand_complete_output():
    result = run(with_descendant("await_file('end')"), sinks=[], grace=0)
    Path("end").touch()
    result.check()
    with pytest.raises(RankError, match=r"output is incomplete.*held open"):
        result.check(complete=True)


def test_stop_kills_a_whole_group_that_ignores_the_request():
    with Pump() as pump:
        pump.spawn(with_descendant(IGNORES_TERM + "touch('pid', os.getpid()); hang()", "hang()"))
        descendant = read_pid("pid")
        pump.stop(timeout=0.2)
        assert not is_alive(descendant)
        result = pump.wait()
    assert result[0].stopped is True
    assert result.complete is True
    assert result[0].returncode


@unix_only("SIGTERM")
def test_a_descendant_may_say_its_last_words_after_a_stop_however_short_the_grace():
    saver = "import signal\ndef save(*_): time.sleep(0.3); out('saved'); os._exit(0)\nsignal.signal(15, save)\n"
    with Pump(capture := Capture(), grace=0) as pump:
        pump.spawn(with_descendant(saver + "touch('ready'); hang()", "hang()"))
        await_files("ready")
        pump.stop(PATIENCE)
    assert capture.stdout(0) == b"saved"


def test_one_rank_can_be_stopped_and_is_not_blamed():
    with Pump() as pump:
        stopped, other = pump.spawn(py("hang()")), pump.spawn(py("await_file('go'); os._exit(9)"))
        stopped.stop()
        assert bool(stopped.returncode) is True
        assert other.returncode is None
        Path("go").touch()
        assert pump.wait().returncode == 9


def test_terminate_replaces_the_signal_and_runs_on_another_thread():
    threads = []

    def terminate():
        threads.append(threading.current_thread())
        Path("go").touch()

    with Pump() as pump:
        rank = pump.add(popen(py("await_file('go')")), terminate=terminate)
        pump.stop(PATIENCE)
    assert rank.returncode == 0
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


def test_an_exception_stops_spawned_ranks_but_not_added_ones():
    added = popen(py("await_file('go')"))
    with pytest.raises(KeyError), Pump() as pump:
        pump.add(added)
        spawned = pump.spawn(py("hang()"))
        raise KeyError
    assert bool(spawned.returncode) is True
    assert added.poll() is None
    Path("go").touch()
    assert added.wait() == 0


@unix_only("SIGUSR1")
def test_a_signal_reaches_the_rank_but_not_its_helpers():
    trap = "import signal; signal.signal(signal.SIGUSR1, lambda *_: (out(f'{child.poll()}'), touch('go')))\n"
    with Pump(capture := Capture()) as pump:
        pump.spawn(with_descendant("await_file('go')", trap + "touch('ready'); sys.exit(child.wait())"))
        await_files("ready")
        pump.send_signal(signal.SIGUSR1)
        result = pump.wait()
    assert capture.stdout(0) == b"None"
    assert result.returncode == 0
    assert result[0].stopped is False


def test_pipes_files_and_sockets_can_be_added():
    Path("file").write_bytes(b"skipped\nfrom a file")
    read_end, write_end = os.pipe()
    with Pump(capture := Capture()) as pump, open("file", "rb") as file:
        file.readline()
        pump.add_pipes(file, read_end)
        os.write(write_end, b"from a pipe")
        os.close(write_end)
        assert file.closed
        if not WINDOWS:
            ours, theirs = socket.socketpair()
            with theirs:
                theirs.sendall(b"from a socket")
            pump.add_pipes(ours).wait()
            assert capture.stdout(1) == b"from a socket"
        result = pump.wait()
    assert capture.stdout(0) == b"from a file"
    assert capture.stderr(0) == b"from a pipe"
    assert result.returncode is None
    assert result[0].returncode is None
    assert result.complete is True


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Console("{rnak} "), ValueError, r"unknown field \{rnak\}"),
        (lambda: Console("{rank.real}"), ValueError, "unknown field"),
        (lambda: Console("{"), ValueError, "literal brace"),
        (lambda: Console("{label:03d}"), ValueError, "bad format spec"),
        (lambda: Console("{time!r}"), ValueError, "takes no conversion"),
        (lambda: Console(fold=True, group=True), ValueError, "at most one"),
        (lambda: Console(raw=True, contains="x"), ValueError, "raw=True"),
        (lambda: Console(color="yes"), ValueError, "color must be"),
        (lambda: Lines(encoding="utf-16"), ValueError, "not ASCII-compatible"),
        (lambda: Lines(encoding="utf-7"), ValueError, "not ASCII-compatible"),
        (lambda: Lines(encoding="nope"), LookupError, "nope"),
        (lambda: Lines(streams="out"), ValueError, "streams must be"),
        (lambda: Lines(ranks="0"), TypeError, "ranks must be"),
        (lambda: Lines(contains=b"x"), TypeError, "contains must be"),
        (lambda: Lines(overflow="grow"), ValueError, "overflow must be"),
        (lambda: list(Lines()), RuntimeError, "not been given to a pump"),
        (lambda: Capture(-1), ValueError, "limit, in bytes, must be"),
        (lambda: Callback("print"), TypeError, "takes a function"),
        (lambda: Callback(Pump.wait_async), TypeError, "async for"),
        (lambda: Handshake("a\n"), ValueError, "line ending"),
        (lambda: Pump(Console), TypeError, "not a sink"),
        (lambda: Pump(Console(stdout="log.txt")), TypeError, "write"),
        (lambda: Pump(*[Capture()] * 2), ValueError, "one pump"),
        (lambda: Pump(engine="fast"), ValueError, "engine must be"),
        (lambda: Pump(grace=-1), ValueError, "grace must be"),
        (lambda: Pump(max_line=3), ValueError, "max_line, in bytes, must be"),
        (lambda: Pump(Lines(), LogDir(f"{__file__}/logs")), OSError, "cannot write to the log folder"),
        (lambda: Pump(JsonLog(".")), OSError, "cannot write the JSON log"),
        (lambda: run([sys.executable], 0), ValueError, "n must be at least 1"),
        (lambda: run([]), ValueError, "command is empty"),
        (lambda: run(["no-such-program"]), FileNotFoundError, "no-such-program"),
        (lambda: run([sys.executable], env={"A": 1}), TypeError, "strings to strings"),
        (lambda: run([sys.executable], cwd="nowhere"), OSError, "nowhere"),
    ],
)
def test_bad_input_names_its_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_refused_process_keeps_its_pipes():
    with Pump(LogDir("logs", "{label}.{stream}")) as pump, Pump() as other:
        first = pump.add(popen(py("pass")), label="same")
        for somewhere in (pump, other):
            with pytest.raises(ValueError, match="added to a pump already"):
                somewhere.add(first.process)
        second = popen(py("out('mine')"))
        with pytest.raises(ValueError, match="rank 0 has been added"):
            pump.add(second, rank=0)
        with pytest.raises(ValueError, match="would share the log"):
            pump.add(second, label="same")
        with pytest.raises(ValueError, match="not that of a file of its own"):
            pump.add(second, label="../escape")
        assert pump.spawn(py("pass")).number == 1
    with pytest.raises(RuntimeError, match="closed"):
        pump.add(second)
    assert second.communicate() == (b"mine", b"")


def test_a_spawn_that_cannot_be_added_leaves_nothing_running():
    pids = []

    def prefix(rank):
        pids.append(rank.process.pid)
        raise ZeroDivisionError

    with Pump(Console(prefix)) as pump:
        with pytest.raises(ZeroDivisionError):
            pump.spawn(py("hang()"))
        with pytest.raises(FileNotFoundError):
            pump.spawn(["no-such-program"])
        assert len(pump.wait()) == 0
    assert not is_alive(pids[0])


def test_refused_pipes_stay_the_callers():
    read_end, write_end = os.pipe()
    with Pump() as pump:
        for pipes in ((), (read_end, read_end), (read_end, 9999)):
            with pytest.raises(ValueError, match="stderr"):
                pump.add_pipes(*pipes)
    os.write(write_end, b"open")
    assert os.read(read_end, 4) == b"open"
    os.close(read_end)
    os.close(write_end)


def test_every_public_name_can_be_imported():
    assert all(getattr(rankpump, name).__name__ == name for name in rankpump.__all__)
