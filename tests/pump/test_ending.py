"""When a stream ends, and that nothing is missing then."""

import ctypes
import io
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, JsonLog, Lines, LogDir, Pump, run
from support import (
    PATIENCE,
    RANKPUMP,
    SLOW,
    WINDOWS,
    Background,
    Gate,
    await_files,
    await_pause,
    both_engines,
    command,
    eventually,
    lines_by_rank,
    numbered,
    popen,
    py,
    started,
    unix_only,
    with_descendant,
)

pytestmark = both_engines

LAST_WORDS = py("out('first\\n'); await_file('go'); out('last\\n')")


@pytest.mark.parametrize("how", ["plain", "slow sink"])
def test_last_lines_before_a_hard_exit_reach_every_sink(how):
    expected = numbered(20_000, 6) + b"END\n"
    called, capture, lines, console = [], Capture(), Lines(), io.BytesIO()

    def note(line):
        called.append(line.data)
        if how == "slow sink" and len(called) % 2000 == 0:
            time.sleep(0.03)

    sinks = Console("", console), LogDir("logs"), JsonLog("log.json"), capture, lines, Callback(note, overflow="block")
    with Pump(*sinks, grace=0) as pump:
        pump.add(popen(py("numbered(20_000, 6); out('END\\n'); os._exit(3)")))
        result = pump.wait()
        assert called == [line.data for line in lines] == expected.splitlines()
        assert console.getvalue() == capture.stdout(0) == Path("logs/rank-0.stdout.log").read_bytes() == expected
        assert Path("log.json").read_bytes().count(b"\n") == 20_001
    assert result.returncode == 3
    assert result.complete is True


@pytest.mark.parametrize("is_reaped", [False, True])
def test_a_rank_added_after_its_exit_is_read(is_reaped):
    process = popen(py("numbered(500, 6); out('END\\n'); touch('done'); os._exit(3)"))
    process.wait() if is_reaped else await_files("done")
    with Pump(capture := Capture(), grace=0) as pump:
        assert pump.add(process).wait() == 3
    assert capture.stdout(0) == numbered(500, 6) + b"END\n"


def test_a_last_line_arrives_though_the_reader_was_held_back():
    gate, capture = Gate(), Capture()
    with Pump(Callback(gate, raw=True, overflow="block"), capture, grace=0) as pump:
        pump.spawn(py("numbered(120_000)"), rank=1)
        await_pause(pump)
        Path("go").touch()
        rank = pump.add(popen(LAST_WORDS))
        eventually(lambda: rank.returncode == 0)
        assert capture.stdout(0) == b""
        gate.open()
        assert pump.wait().complete
    assert capture.stdout(0) == b"first\nlast\n"


@unix_only("select on pipes")
def test_a_loop_that_stops_at_poll_loses_that_line():
    seen = b""
    with popen(LAST_WORDS, bufsize=0) as process:
        while process.poll() is None:
            if select.select([process.stdout], [], [], 0.1)[0]:
                seen += process.stdout.read(4096)
                Path("go").touch()
                process.wait()  # the reader is held back until the rank has printed and exited
        assert seen == b"first\n"
        assert process.stdout.read() == b"last\n"


@pytest.mark.parametrize("descendant", ["await_file('end')", "await_file('go')\nwhile True: out('y\\n' * 999)"])
def test_a_descendant_that_holds_the_pipe_is_left_after_the_grace(descendant, caplog):
    lines = Lines(contains="hi")
    with Pump(lines, grace=0.2) as pump:
        pump.spawn(with_descendant(descendant, "out('hi\\n'); touch('go')"))
        result = pump.wait(PATIENCE)
    Path("end").touch()
    assert [line.text for line in lines] == ["hi"]
    assert result.returncode == 0
    assert result[0].stdout.reason == "grace"
    assert result.complete is False
    assert "held the pipe open" in caplog.text


def test_without_a_grace_a_descendant_is_read_to_the_end():
    with Pump(capture := Capture(), grace=None) as pump:
        rank = pump.spawn(with_descendant("await_file('go'); out('late')"))
        eventually(lambda: rank.returncode == 0)
        with pytest.raises(TimeoutError, match="rank 0"):
            pump.wait(0.1)
        Path("go").touch()
        assert pump.wait().complete
    assert capture.stdout(0) == b"late"


@unix_only("process substitution")
@pytest.mark.parametrize("paused", [("stdout", "stderr"), "stdout"], ids=["both", "one"])
def test_time_paused_by_a_sink_does_not_count_towards_the_grace(paused):
    gate, capture = Gate(), Capture(ranks=0)
    with Pump(Callback(gate, raw=True, overflow="block", streams=paused), capture, grace=1) as pump:
        pump.spawn(py("numbered(120_000)"), rank=1)
        await_pause(pump)
        rank = pump.spawn(["bash", "-c", "exec > >(cat); seq 20000"])
        eventually(lambda: rank.returncode == 0)
        with pytest.raises(TimeoutError):
            rank.wait(1.5)
        gate.open()
        assert pump.wait().complete
    assert capture.stdout(0).split() == [b"%d" % n for n in range(1, 20_001)]


@pytest.mark.parametrize("code", ["pass", "out('a\\n'); await_file('go')"])
def test_eof_is_seen_without_waiting_for_the_grace(code):
    with Pump(grace=10 * PATIENCE) as pump:
        pump.spawn(py(code))
        eventually(lambda: code == "pass" or pump.snapshot()[0].stdout.bytes_read)
        Path("go").touch()
        assert pump.wait(PATIENCE).complete


def test_a_full_stderr_does_not_block_stdout():
    run(py("err(b'e' * 1_000_000); out('done\\n')"), sinks=[capture := Capture()], check=True)
    assert capture.stderr(0) == b"e" * 1_000_000
    assert capture.stdout(0) == b"done\n"


def test_output_shows_at_once_through_a_pipe():
    with started([*RANKPUMP, "run", "-n", "1", *py("out('a\\n'); await_file('go')")]) as launcher:
        assert launcher.stdout.readline().rstrip() == b"[0] a"
        Path("go").touch()
        assert launcher.wait() == 0


@unix_only("SIGPIPE")
@pytest.mark.parametrize("options", [{}, {"cwd": "."}], ids=["here", "cwd"])
def test_ranks_start_with_default_signals(options):
    run(["sh", "-c", "yes | head -1"], sinks=[capture := Capture()], check=True, **options)
    assert capture.stdout(0) == b"y\n"
    assert capture.stderr(0) == b""
    run(py("import signal; out(repr(signal.pthread_sigmask(0, [])))"), sinks=[capture := Capture()], **options)
    assert capture.stdout(0) == b"set()"


def test_a_flood_starves_neither_a_quiet_rank_nor_the_timeout():
    flood = "out('y\\n' * 9999); touch('flooding')\nwhile True: out('y\\n' * 9999)"
    args = [py(flood), py("await_file('flooding'); out('quiet\\n'); hang()")]
    with open(os.devnull, "wb") as null:
        result = run(args.__getitem__, 2, sinks=[Console(stdout=null), quiet := Lines(ranks=1)], timeout=3 * SLOW)
    assert [line.text for line in quiet] == ["quiet"]
    assert result.timed_out
    assert result[0].stopped


@pytest.mark.parametrize(
    ("death", "status"), [("os._exit(7)", 7), pytest.param("os.kill(os.getpid(), 9)", 137, marks=unix_only("SIGKILL"))]
)
def test_the_rank_that_failed_is_blamed_not_those_we_stopped(death, status):
    done = command("run", "-n", 3, *py(f"{death} if RANK == 1 else hang()"))
    assert done.returncode == status
    assert "rank 1 failed first" in done.stderr
    assert "ranks 0,2: stopped" in done.stderr


def test_blame_goes_by_exits_not_by_ends():
    with Pump(grace=1) as pump:
        first = pump.spawn(with_descendant("await_file('end')", "os._exit(4)"))
        eventually(lambda: first.returncode)
        pump.spawn(py("os._exit(5)")).wait()
        Path("end").touch()
        assert pump.wait().returncode == 4


def test_an_exit_is_seen_while_another_thread_waits_for_the_process():
    with Pump() as pump:
        process = popen(py("await_file('go'); os._exit(6)"))
        rank, waiter = pump.add(process), Background(process.wait)
        Path("go").touch()
        assert rank.wait(PATIENCE) == waiter.result() == 6


@pytest.mark.long
def test_256_ranks_deliver_each_line_once_whole_and_in_order(engine):
    program = py("numbered(300, 40)") if WINDOWS else ["seq", "-f", "%039g", "0", "299"]
    with open("console", "wb") as console:
        done = subprocess.run([*RANKPUMP, "run", "-n", "256", "--log-dir", "logs", *program], stdout=console)
    expected = numbered(300, 40)
    assert done.returncode == 0
    assert lines_by_rank(Path("console").read_bytes()) == dict.fromkeys(range(256), expected.splitlines())
    assert all(Path(f"logs/rank-{rank}.stdout.log").read_bytes() == expected for rank in range(256))


def test_ranks_finish_while_the_main_thread_holds_the_gil(engine):
    if engine == "python":
        pytest.skip("only the Rust engine promises this")
    called, capture = bytearray(), Capture()
    with Pump(capture, LogDir("logs"), Callback(lambda chunk: called.extend(chunk.data), raw=True)) as pump:
        for rank in range(4):
            pump.spawn(py(f"await_file('go'); numbered(100_000); touch('done{rank}')"))
        waiter = py("touch('go'); [await_file(f'done{rank}') for rank in range(4)]")[-1]
        Path("waiter.py").write_text(waiter)
        # A PyDLL call keeps the GIL, and this one returns only when every rank has written everything.
        ctypes.PyDLL("msvcrt" if WINDOWS else None).system(f'"{sys.executable}" waiter.py'.encode())
        assert all(os.path.exists(f"done{rank}") for rank in range(4))
    assert len(called) == 40_000_000
    assert capture.stdout(3) == Path("logs/rank-3.stdout.log").read_bytes() == numbered(100_000)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has packet pipes")
def test_a_pipe_whose_reads_come_back_short_is_still_emptied():
    read_end, write_end = os.pipe2(os.O_DIRECT)
    for _ in range(10):
        os.write(write_end, b"packet\n")
    with Pump(capture := Capture()) as pump:
        pump.add_pipes(read_end)
        eventually(lambda: capture.stdout(0) == b"packet\n" * 10)
        os.close(write_end)


def test_close_reads_what_waits_and_sends_no_signal():
    pump = Pump(capture := Capture())
    process = popen(py("out('a\\nb'); touch('said'); await_file('go')"))
    pump.add(process)
    await_files("said")
    pump.close()
    pump.close()
    result = pump.wait()
    assert capture.stdout(0) == b"a\nb"
    assert result[0].stdout.reason == "closed"
    assert result.returncode is None
    Path("go").touch()
    assert process.wait() == pump.snapshot().returncode == 0


@unix_only("SIGPIPE")
def test_a_writer_gets_sigpipe_after_close():
    pump = Pump()
    pump.add(process := popen(["yes"]))
    pump.close()
    assert process.wait() == -signal.SIGPIPE


def test_a_flood_that_is_costly_to_handle_starves_no_call():
    with Pump(JsonLog(os.devnull, exclude="x"), Lines(contains=["n", "o"])) as pump:
        for _ in range(2):
            pump.spawn(py("\nwhile True: out('y\\n' * 99_999)"))
        eventually(lambda: pump.snapshot()[1].stdout.bytes_read)
        began = time.monotonic()
        for _ in range(20):
            pump.snapshot()
        pump.stop()
        assert time.monotonic() - began < 30


def test_a_second_close_shortens_the_first():
    pump = Pump(sink := Callback(gate := Gate(), raw=True))
    pump.spawn(py("out('stuck')"))
    assert gate.entered.wait(PATIENCE)
    behind = popen(py("out('more')"))
    behind.wait(PATIENCE)
    pump.add(behind)
    first = Background(lambda: pump.close(None))
    eventually(lambda: pump._parts.loop.is_closing)
    pump.close(0)
    first.result()
    assert pump.snapshot().lost == {sink: 4}
    gate.open()


def test_two_closes_that_begin_together_keep_the_earlier_deadline():
    pump = Pump(Callback(gate := Gate(), raw=True))
    pump.spawn(py("out('stuck')"))
    assert gate.entered.wait(PATIENCE)
    parts = pump._parts
    closes = parts.loop.call(lambda: [parts.loop.start_task(parts.leaver._close(timeout)) for timeout in (0, None)])
    try:
        eventually(lambda: all(close.is_done for close in closes))
        assert parts.loop.is_closed
        assert parts.closer._deadline.has_passed()
    finally:
        gate.open()


def test_a_loss_is_logged_before_the_close_returns_though_logging_is_slow(caplog, monkeypatch):
    """A program may exit straight after the close, and on a busy machine even importing `logging` takes a while."""
    emit = caplog.handler.emit
    monkeypatch.setattr(caplog.handler, "emit", lambda record: (time.sleep(0.5), emit(record)))
    pump = Pump(Callback(gate := Gate(), raw=True))
    pump.spawn(py("out('stuck')"))
    assert gate.entered.wait(PATIENCE)
    pump.spawn(py("out('more')")).wait(PATIENCE)
    try:
        pump.close(0)
        assert "lost 4 bytes" in caplog.text
    finally:
        gate.open()
