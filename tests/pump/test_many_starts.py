"""`add` and `spawn` may return before the rank has a number, and `spawn` may skip `Popen`. Neither must show."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from rankpump import Capture, Console, Pump, StateError
from support import (
    PATIENCE,
    Background,
    both_engines,
    eventually,
    is_alive,
    linux_only,
    popen,
    py,
    script,
    started,
    unix_only,
)

pytestmark = [both_engines, unix_only("process that starts quickly enough for hundreds of rounds")]


@pytest.fixture(params=["add", "spawn"])
def start(request):
    def add(pump, args, **options):
        process = popen(args)
        try:
            return pump.add(process, **options)
        except (ValueError, StateError):
            with process:
                process.kill()
                assert process.stdout.read() is not None  # the pipes are still the caller's
            raise

    return add if request.param == "add" else Pump.spawn


def test_ranks_get_their_numbers_in_the_order_of_the_calls(start):
    with Pump(capture := Capture()) as pump:
        # Every tenth has a sink of its own, and so takes the way through the starter.
        ranks = [start(pump, ["echo", str(n)], sinks=None if n % 10 else Capture()) for n in range(150)]
        assert len(pump.snapshot()) == 150
        assert [rank.label for rank in ranks] == list(map(str, range(150)))
    assert [int(capture.stdout(number)) for number in range(150)] == list(range(150))


def test_a_number_that_an_earlier_call_is_about_to_get_is_refused(start):
    with Pump() as pump:
        for number in range(60):
            start(pump, ["true"])
            with pytest.raises(ValueError, match=f"rank {number} has been added already"):
                start(pump, ["true"], rank=number)


def test_of_threads_that_want_one_number_exactly_one_gets_it(start):
    def try_all(_):
        won = []
        for number in range(40):
            try:
                won.append(start(pump, ["true"], rank=number).number)
            except ValueError:
                continue
        return won

    with Pump() as pump, ThreadPoolExecutor(4) as pool:
        assert sorted(number for won in pool.map(try_all, range(4)) for number in won) == list(range(40))


@pytest.mark.parametrize("count", [1, 5, 50])
def test_a_call_that_races_with_the_close_adds_its_rank_or_raises(start, count):
    def start_until_closed():
        with pytest.raises(StateError, match="closed"):
            while True:
                ranks.append(start(pump, ["sleep", "100"]))

    pump, ranks = Pump(), []
    starting = Background(start_until_closed)
    eventually(lambda: len(ranks) >= count)
    pump.close()
    starting.result()
    assert [rank.rank for rank in pump.snapshot()] == [rank.number for rank in ranks]
    for rank in ranks:
        rank.process.kill()
        rank.process.wait()


def test_the_process_of_a_spawned_rank_is_a_popen():
    with Pump() as pump:
        for args in (["sleep", "100"], (Path("/bin/sleep"), b"100")):
            with pump.spawn(args).process as process:
                assert isinstance(process, subprocess.Popen)
                assert (process.args, process.encoding, process.universal_newlines) == (args, None, None)
                assert process.poll() is None
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.01)
                process.terminate()
                assert process.communicate(timeout=PATIENCE) == (None, None)
            assert process.returncode == -15
            assert not is_alive(process.pid)
            with pytest.raises(ValueError, match="added to a pump already"):
                pump.add(process)


@linux_only
def test_every_spawn_sees_the_present_environment_and_no_descriptor_of_ours(monkeypatch):
    os.mkdir("inner")
    with Pump(capture := Capture()) as pump, open(os.devnull) as inheritable:
        os.set_inheritable(inheritable.fileno(), True)
        for turn in range(3):
            monkeypatch.setenv("TURN", str(turn))
            pump.spawn("echo $TURN >&2; ls /proc/$$/fd", shell=True, stderr=subprocess.STDOUT).wait()
            assert capture.stdout(turn).split() == [b"%d" % turn, b"0", b"1", b"2"]
        rank = pump.spawn(["sh", "-c", "echo $TURN $OWN; pwd"], env={"OWN": "é"}, cwd=Path("inner"))
        rank.wait()
        assert capture.stdout(rank).decode().split() == ["é", os.path.abspath("inner")]


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        (["no-such-program"], {}, FileNotFoundError),
        (["/"], {}, PermissionError),
        (["true"], {"cwd": "nowhere"}, FileNotFoundError),
        (["true", "a\0b"], {}, ValueError),
        (["true"], {"env": {"A=B": "C"}}, ValueError),
        (["true", 3], {}, TypeError),
        (["true", "\ud800"], {}, UnicodeEncodeError),
        (["true"], {"env": {"A": "\ud800"}}, UnicodeEncodeError),
    ],
)
def test_a_later_spawn_fails_as_the_first_does(args, options, error):
    with Pump() as pump:
        messages = []
        for _ in range(2):
            with pytest.raises(error) as caught:
                pump.spawn(args, **options)
            messages.append(str(caught.value))
        assert pump.spawn(["true"]).number == 0
    assert messages[0] == messages[1]


def test_a_popen_that_a_test_has_replaced_is_called():
    with Pump() as pump:
        pump.spawn(["true"])
        with mock.patch("subprocess.Popen", side_effect=OSError("replaced")), pytest.raises(OSError, match="replaced"):
            pump.spawn(["true"])


def test_the_caller_may_close_its_file_as_soon_as_add_returns():
    with Pump(capture := Capture()) as pump:
        for number in range(50):
            process = popen(["sh", "-c", "printf 'ready\\nbuffered\\n'; exit 3"])
            with process.stdout as out:
                assert out.readline() == b"ready\n"
                pump.add(process)
            assert pump.wait()[number].returncode == 3
            assert capture.stdout(number) == b"buffered\n"


@pytest.mark.parametrize(
    ("read_first", "rest"),
    [
        (lambda file: None, b"one\r\ntw\xc3"),
        (lambda file: file.buffer.read(2), b"e\r\ntw\xc3"),
        (lambda file: file.readline(), b"tw\xc3"),
        (lambda file: file.read(6), b"\xc3"),
    ],
)
def test_a_text_pipe_loses_nothing_whatever_was_read_from_it(read_first, rest):
    process = popen(py(r"out(b'one\r\ntw\xc3'); await_file('added'); out(b'\xa9')"), encoding="utf-8")
    read_first(pipe := process.stdout)
    with Pump(capture := Capture()) as pump:
        pump.add(process)
        Path("added").touch()
    assert capture.stdout(0) == rest + b"\xa9"
    assert pipe.closed


def test_an_add_that_finds_no_free_descriptor_raises_and_leaves_the_pipes():
    program = script("""
        import contextlib, resource, subprocess
        from rankpump import Pump
        with Pump() as pump, subprocess.Popen(["echo", "kept"], stdout=subprocess.PIPE) as process:
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            held = []
            with contextlib.suppress(OSError):
                while True: held.append(os.dup(1))
            try: pump.add(process)
            except OSError: out(process.stdout.read())
            for descriptor in held: os.close(descriptor)
    """)
    assert subprocess.run(program, stdout=subprocess.PIPE, timeout=PATIENCE, check=True).stdout == b"kept\n"


def test_a_rank_that_a_sink_cannot_take_is_an_error_now_or_in_the_result():
    with Pump(Console(prefix="{rank:c} ")) as pump, popen(["true"]) as process:
        try:
            pump.add(process, rank=2**30)
        except OverflowError:
            return
        assert pump.wait().outcome == "failed"


def test_a_warning_that_a_full_stderr_holds_up_does_not_hold_up_the_exit():
    program = script("""
        from rankpump import Console, Pump
        pump = Pump(Console())
        pump.spawn(["sh", "-c", "seq 500000 >&2"]).wait()
        pump.close(0)
    """)
    with started(program) as launcher:  # nobody reads its pipes
        assert launcher.wait(PATIENCE) == 0
