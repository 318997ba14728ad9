"""Ctrl-C at each point of a call where Python can raise it: on entering a function, and after a call of C code."""

import contextlib
import gc
import inspect
import itertools
import os
import signal
import subprocess
import sys

import pytest

from rankpump import Capture, Console, Error, Handshake, Job, Lines, LogDir, Pump
from rankpump._pump import feeder
from support import (
    PATIENCE,
    Background,
    both_engines,
    command_lines,
    eventually,
    has_waiter,
    is_alive,
    linux_only,
    popen,
    py,
    script,
    send_in_reads,
    unix_only,
)

pytestmark = both_engines
with_processes = unix_only("process that starts quickly enough for hundreds of rounds")

WITH_CAN_BE_BROKEN = (3, 14) <= sys.version_info < (3, 15, 1)


def press_ctrl_c():
    raise KeyboardInterrupt


class Interrupt:
    """Breaks into a call at its `point`th opportunity."""

    def __init__(self, point):
        self.place = None
        self._left = point

    def __call__(self, call, handler=press_ctrl_c):
        self._handler = handler
        with contextlib.suppress(KeyboardInterrupt):
            gc.disable()  # its callbacks are no part of the call
            sys.setprofile(self._watch)
            try:
                call()
            finally:
                sys.setprofile(None)
                gc.enable()

    def _watch(self, frame, event, function):
        # A generator is also "called" when it is closed, at which Python does not look for signals.
        is_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if frame.f_code.co_filename == __file__ or not (is_call or event == "c_return"):
            return
        is_with = event == "c_return" and function.__name__ == "__enter__" != frame.f_code.co_name
        if (is_with and not WITH_CAN_BE_BROKEN) or self._is_finalizer(frame):
            return
        self._left -= 1
        if self._left == 0:
            self.place = f"{event} at {frame.f_code.co_filename}:{frame.f_lineno}"
            self._handler()

    @staticmethod
    def _is_finalizer(frame):
        """Python would print the exception and go on."""
        while frame and "weakref" not in frame.f_code.co_filename and frame.f_code.co_name != "__del__":
            frame = frame.f_back
        return frame is not None


def at_every_point(scenario):
    for point in itertools.count(1):
        interrupt = Interrupt(point)
        try:
            Background(lambda: scenario(interrupt)).result()  # noqa: B023
        except BaseException as error:
            raise AssertionError(f"after the interrupt on {interrupt.place}") from error
        if not interrupt.place:
            break
    assert point > 5


def elsewhere(work):
    """A lock that the interrupted thread has kept would not stop that thread itself."""
    return Background(work).result()


def waiting(call):
    with contextlib.suppress(TimeoutError):
        call(0.001)


WAITS = {
    "wait": lambda pump, rank: waiting(pump.wait),
    "rank.wait": lambda pump, rank: waiting(rank.wait),
    "as_completed": lambda pump, rank: waiting(lambda timeout: list(pump.as_completed(timeout))),
    "snapshot": lambda pump, rank: pump.snapshot(),
}


@pytest.mark.parametrize("call", WAITS)
def test_a_pump_goes_on_after_an_interrupted_wait(call):
    def scenario(interrupt):
        read_end, write_end = os.pipe()
        with Pump(capture := Capture(), Lines()) as pump:
            rank = pump.add_pipes(read_end)
            interrupt(lambda: WAITS[call](pump, rank))
            os.write(write_end, b"after")
            os.close(write_end)
            assert elsewhere(pump.wait).complete
        assert capture.stdout(0) == b"after"

    at_every_point(scenario)


# A file that was opened just before the interrupt is closed by its finalizer.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_wait_that_is_interrupted_as_it_ends_can_be_repeated():
    def scenario(interrupt):
        with Pump(LogDir("logs"), Handshake("x")) as pump:
            send_in_reads(pump, []).wait()
            interrupt(pump.wait)
            assert elsewhere(pump.wait).complete
        assert sorted(os.listdir("logs")) == [".rankpump", "rank-0.stdout.log", "result.json"]

    at_every_point(scenario)


def test_a_loop_goes_on_with_the_next_line_after_an_interrupt():
    def scenario(interrupt):
        with Pump(lines := Lines()) as pump:
            for data in (b"a\nb\n", b"c\nd"):
                send_in_reads(pump, [data]).wait()
            seen = []
            interrupt(lambda: [seen.append(line.data) for line in lines])
            seen += elsewhere(lambda: [line.data for line in lines])
        assert seen == [b"a", b"b", b"c", b"d"]

    at_every_point(scenario)


def test_a_loop_that_was_interrupted_with_nothing_to_take_gets_what_came_since():
    def scenario(interrupt):
        def write():
            eventually(lambda: interrupt.place or has_waiter(pump))
            os.write(write_end, b"late")
            os.close(write_end)

        read_end, write_end = os.pipe()
        with Pump(lines := Lines()) as pump:
            rank, writer, seen = pump.add_pipes(read_end), Background(write), []
            interrupt(lambda: seen.extend(lines))
            writer.result()
            rank.wait()
            assert [line.data for line in [*seen, *lines]] == [b"late"]

    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["broadcast", "close_stdin"])
def test_input_goes_on_after_an_interrupt(call):
    def scenario(interrupt):
        with Pump(capture := Capture()) as pump:
            pump.spawn(["cat"], stdin=subprocess.PIPE).write("a")
            interrupt(pump.close_stdin if call == "close_stdin" else lambda: pump.broadcast("b"))
            elsewhere(lambda: (pump.broadcast("c"), pump.close_stdin(), pump.wait()))
        assert capture.stdout(0) in (b"a" if call == "close_stdin" else b"abc", b"ac")

    at_every_point(scenario)


def test_a_followed_file_can_be_finished_again_after_an_interrupt():
    def scenario(interrupt):
        with Pump(capture := Capture()) as pump:
            rank = pump.follow("log")
            interrupt(lambda: rank.finish(3))
            assert elsewhere(lambda: (rank.finish(3), pump.wait())[1]).returncode == 3
        assert capture.stdout(0) == b"text"

    with open("log", "w") as file:
        file.write("text")
    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["spawn", "stop", "send_signal"])
def test_a_pump_can_be_stopped_after_an_interrupt(call):
    def scenario(interrupt):
        with Pump() as pump:
            pump.spawn(["sleep", "100"])
            arguments = {"spawn": [["sleep", "100"]], "stop": [], "send_signal": [0]}[call]
            interrupt(lambda: getattr(pump, call)(*arguments))
            result = elsewhere(lambda: (pump.stop(PATIENCE * 2), pump.wait())[1])
        assert {(rank.stopped, rank.returncode) for rank in result} == {(True, -15)}

    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("number", [None, 5])
def test_an_interrupted_add_has_taken_the_whole_rank_or_nothing(number):
    def scenario(interrupt):
        with open(os.devnull, "w") as null, Pump(Console(stdout=null), capture := Capture()) as pump:
            process = popen(["sh", "-c", "echo out; echo err >&2; exit 3"])
            interrupt(lambda: pump.add(process, rank=number))
            if not len(elsewhere(pump.snapshot)):
                assert process.stdout is not None
                pump.add(process, rank=number)
            (rank,) = elsewhere(pump.wait)
        assert rank.rank == (number or 0)
        assert rank.returncode == 3
        assert capture.stdout(rank.rank) + capture.stderr(rank.rank) == b"out\nerr\n"

    at_every_point(scenario)


@linux_only
def test_an_interrupted_spawn_leaves_no_process_that_is_no_rank():
    def scenario(interrupt):
        with Pump() as pump:
            pump.spawn(["true"])
            interrupt(lambda: pump.spawn(["sleep", marker]))
            elsewhere(lambda: (pump.stop(), pump.wait()))
        assert not [line for line in command_lines().values() if marker.encode() in line]

    marker = f"100.{os.getpid()}"
    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["reconfigure", "stop"])
def test_a_job_can_be_started_again_after_an_interrupt(call):
    def scenario(interrupt):
        with Job(["sh", "-c", "echo $$; exec sleep 100"], ready="", sinks=[lines := Lines()]) as job:
            job.reconfigure(1)
            interrupt(job.stop if call == "stop" else lambda: job.reconfigure(1))
            elsewhere(lambda: (job.reconfigure(2), job.stop()))
            pids = [int(line.data) for line in lines]
            assert [rank.stopped for rank in job.wait()] == [True, True]
        assert not any(map(is_alive, pids))

    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["wait", "loop", "end the loop", "broadcast", "spill"])
def test_a_signal_handler_may_look_at_the_pump_and_stop_it_at_any_point(call, monkeypatch):
    def scenario(interrupt):
        def handler():
            pump.snapshot()
            pump.send_signal(0)
            pump.stop(PATIENCE * 2)
            eventually(lambda: not is_alive(rank.process.pid))  # a handler need not return

        with Pump(lines := Lines()) as pump:
            rank = pump.spawn(["sh", "-c", "echo up; exec sleep 100"], stdin=subprocess.PIPE)
            if call == "spill":
                pump.broadcast(bytes(6 << 16))
            eventually(lambda: pump.snapshot()[0].stdout.bytes_read)
            calls = {
                "wait": lambda: waiting(pump.wait),
                "loop": lambda: next(iter(lines)),
                "end the loop": lines.close,
                "broadcast": lambda: pump.broadcast("more"),
                "spill": lambda: pump.broadcast(bytes(1 << 16)),
            }
            interrupt(calls[call], handler)
            if not interrupt.place:
                pump.stop()
            assert pump.wait()[0].stopped

    monkeypatch.setattr(feeder, "IN_MEMORY", 0)
    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["snapshot", "spill"])
def test_a_signal_handler_may_send_input_while_others_do(call, monkeypatch):
    def scenario(interrupt):
        def send_too():
            others.append(Background(lambda: pump.broadcast(b"c" * size)))
            others[0].join(0.002)  # it may have to wait for us
            pump.broadcast(b"b" * size)

        with Pump(capture := Capture()) as pump:
            rank, others = pump.spawn(["cat"], stdin=subprocess.PIPE), []
            rank.process.send_signal(signal.SIGSTOP)
            pump.broadcast(bytes(4 * size))
            interrupt(pump.snapshot if call == "snapshot" else lambda: pump.broadcast(b"a" * size), send_too)
            [other.result() for other in others]
            rank.process.send_signal(signal.SIGCONT)
        counts = [capture.stdout(0).count(byte) for byte in b"\0abc"]
        assert counts == [4 * size, size * (call == "spill"), size * len(others), size * len(others)]

    size = 1 << 16
    monkeypatch.setattr(feeder, "IN_MEMORY", 0)
    at_every_point(scenario)


@with_processes
@pytest.mark.parametrize("call", ["wait", "loop", "spill", "spawn", "close"])
def test_a_signal_handler_may_close_the_pump_at_any_point(call, monkeypatch):
    def scenario(interrupt):
        pump = Pump(lines := Lines())
        ranks = [pump.spawn(["sh", "-c", "echo up; exec sleep 100"], stdin=subprocess.PIPE)]
        pump.broadcast(bytes(6 << 16))
        eventually(lambda: pump.snapshot()[0].stdout.bytes_read)
        calls = {
            "wait": lambda: waiting(pump.wait),
            "loop": lambda: seen.append(next(iter(lines))),
            "spill": lambda: pump.broadcast(bytes(3 << 16)),
            "spawn": lambda: ranks.append(pump.spawn(["true"])),
            "close": pump.close,
        }
        seen = []
        try:
            interrupt(calls[call], pump.close)
        except Error as error:
            assert call in ("spill", "spawn")
            assert str(error) == "the pump is closed"
        pump.close()
        assert [line.data for line in [*seen, *lines]] == [b"up"]
        for rank in ranks:
            rank.process.kill()
            rank.process.wait()

    monkeypatch.setattr(feeder, "IN_MEMORY", 0)
    at_every_point(scenario)


@with_processes
def test_a_job_can_be_closed_again_after_an_interrupt():
    def scenario(interrupt):
        job = Job(["sh", "-c", "echo $$; exec sleep 100"], ready="", sinks=[lines := Lines()])
        job.reconfigure(1)
        interrupt(job.close)
        elsewhere(job.close)
        assert job.is_initialized is False
        assert [is_alive(int(line.data)) for line in lines] == [False]

    at_every_point(scenario)


@with_processes
def test_a_close_that_is_interrupted_can_be_repeated():
    def scenario(interrupt):
        with open(os.devnull, "w") as null:
            pump = Pump(Console(stdout=null, stderr=null), lines := Lines())
        rank = pump.spawn(["cat"], stdin=subprocess.PIPE)
        rank.write("text")
        eventually(lambda: pump.snapshot()[0].stdout.bytes_read)
        interrupt(pump.close)
        elsewhere(pump.close)
        assert [line.data for line in lines] == [b"text"]
        assert rank.process.wait(PATIENCE) == 0

    at_every_point(scenario)


@unix_only("SIGALRM")
def test_real_signals_lose_no_line_of_a_flood():
    """The tests above rest on a model of where Python runs handlers. This one has the real thing, and a spill."""
    program = script(f"""
        import signal, rankpump
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda unraisable: None  # an interrupt in a finalizer
        seen, interrupts = [], 0
        with rankpump.Pump(lines := rankpump.Lines()) as pump:
            pump.spawn({py("numbered(200_000)")!r}).wait()
            pump.spawn({py("numbered(200_000)")!r})
            while True:
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + interrupts % 50) * (1 + interrupts // 200))
                    seen.extend(lines)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    break
                except KeyboardInterrupt:
                    interrupts += 1
        assert interrupts > 10
        for rank in range(2):
            assert [int(line.data) for line in seen if line.rank == rank] == list(range(200_000))
    """)
    subprocess.run(program, check=True, timeout=PATIENCE)


def test_a_close_does_not_swallow_a_handlers_error():
    def fail():
        raise Error("from a handler")

    def scenario(interrupt):
        pump, raised = Pump(), False
        try:
            interrupt(pump.close, fail)
        except Error:
            raised = True
        pump.close()
        assert raised == bool(interrupt.place)

    at_every_point(scenario)
