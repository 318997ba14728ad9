"""`sinks=` on the calls that add a rank, and waits that are for one rank."""

import asyncio
import io
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rankpump import (
    Callback,
    Capture,
    Console,
    Handshake,
    HandshakeError,
    JsonLog,
    Lines,
    LogDir,
    LogFile,
    Pump,
    SinkError,
    open_logs,
)
from rankpump._state.loop import Task
from support import (
    PATIENCE,
    Background,
    Gate,
    both_engines,
    eventually,
    has_waiter,
    linux_only,
    numbered,
    popen,
    py,
    script,
    send_in_reads,
)

pytestmark = both_engines


def add_by(call, pump, sinks):
    if call == "add":
        return pump.add(popen(py("out('mine\\n')")), sinks=sinks)
    if call == "spawn":
        return pump.spawn(py("out('mine\\n')"), sinks=sinks)
    if call == "start":
        return pump.start(multiprocessing.get_context("spawn").Process(target=print, args=["mine"]), sinks=sinks)
    if call == "add_pipes":
        return send_in_reads(pump, [b"mine\n"], sinks=sinks)
    Path("followed").write_bytes(b"mine\n")
    (rank := pump.follow("followed", sinks=sinks)).finish(0)
    return rank


@pytest.mark.parametrize("call", ["add", "spawn", "start", "add_pipes", "follow"])
def test_every_sink_has_its_ranks_output_and_no_other_when_the_wait_returns(call):
    shown, called, all_shown = io.StringIO(), [], io.StringIO()
    capture, lines, handshake = Capture(), Lines(), Handshake("mine")
    sinks = [Console("", shown), LogFile("log"), JsonLog("json"), LogDir("logs"), Callback(called.append)]
    with Pump(Console(stdout=all_shown)) as pump:
        other = pump.spawn(py("await_file('go'); out('other\\n')"))
        rank = add_by(call, pump, [*sinks, capture, lines, handshake])
        Path("go").touch()
        pump.say("for the pump's console", "stdout")
        rank.wait()
        assert shown.getvalue() == "mine\n"
        assert Path("log").read_text() == "[1] mine\n"
        assert Path("json").read_text().count("\n") == 1
        assert [line.text for line in open_logs("logs").lines()] == ["mine"]
        assert [one.rank for one in open_logs("logs").result()] == [1]
        assert [line.text for line in (*called, *lines, *handshake.wait().values())] == ["mine"] * 3
        other.wait()
        rank.forget()
        assert send_in_reads(pump, [b"a later rank\n"]).number == rank.number
        assert capture.stdout(rank).strip() == b"mine"
        with pytest.raises(KeyError):
            capture.stdout(other)
    assert "[1] mine\n" in all_shown.getvalue()


def test_only_its_own_caller_waits_for_a_slow_sink():
    with Pump() as pump:
        slow = send_in_reads(pump, [b"slow\n"], sinks=Callback(gate := Gate(), raw=True))
        quick = send_in_reads(pump, [b"quick\n"], sinks=LogFile("log"))
        quick.wait()
        with pytest.raises(TimeoutError, match="rank 0"):
            slow.wait(0.05)
        with pytest.raises(TimeoutError):
            pump.wait(0.05)
        in_turn = pump.as_completed()
        assert next(in_turn) is quick
        gate.open()
        assert list(in_turn) == [slow]


def test_a_failure_is_raised_to_its_own_caller_and_its_loss_still_counts():
    with Pump() as pump:
        rank = pump.spawn(py("out('line\\n')"), sinks=(sink := Callback(lambda line: 1 / 0)))
        with pytest.raises(SinkError, match="lost 5 bytes: ZeroDivisionError"):
            rank.wait()
        rank.forget()
        assert pump.spawn(py("")).wait() == 0
        assert pump.wait().lost == {sink: 5}


def test_a_failure_that_no_caller_has_heard_of_is_raised_by_the_pump():
    with pytest.raises(SinkError, match="ZeroDivisionError"), Pump() as pump:
        pump.spawn(py("out('line\\n')"), sinks=Callback(lambda line: 1 / 0))


def test_the_sinks_of_a_rank_that_cannot_start_are_closed_and_can_be_given_again():
    sinks = [LogFile("log"), LogDir("logs"), lines := Lines()]
    with Pump() as pump:
        with pytest.raises(FileNotFoundError):
            pump.spawn(["no-such-program"], sinks=sinks)
        assert open_logs("logs").result().outcome == "failed"
        assert pump.spawn(py("out('ok\\n')"), sinks=sinks).wait() == 0
    assert Path("log").read_text() == "[0] ok\n"
    assert [line.text for line in lines] == ["ok"]
    assert open_logs("logs").result().outcome == "succeeded"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [LogFile("log"), LogFile(".")], "cannot write the log file"),
        (lambda: "log", "is not a sink"),
        (lambda: Lines(ranks=0), "cannot choose ranks"),
        (lambda: [Lines()] * 2, "in use already"),
    ],
)
def test_nothing_starts_if_a_sink_is_refused(make, message):
    with Pump() as pump:
        with pytest.raises((OSError, TypeError, ValueError), match=message):
            pump.spawn(py("touch('started')"), sinks=make())
        assert pump.spawn(py("")).number == 0
    assert not Path("started").exists()


def test_the_pumps_close_closes_them_too():
    read_end, write_end = os.pipe()
    pump = Pump()
    rank = pump.add_pipes(read_end, sinks=[LogFile("log"), LogDir("logs"), lines := Lines()])
    os.write(write_end, b"unfinished")
    pump.close()
    os.close(write_end)
    assert rank.wait() is None
    assert Path("log").read_text() == "[0] unfinished"
    assert [line.text for line in lines] == ["unfinished"]
    assert open_logs("logs").result().outcome == "unknown"


def test_a_large_backlog_of_lines_outlasts_its_rank():
    with Pump() as pump:
        rank = pump.spawn(py("numbered(150_000)"), sinks=(lines := Lines()))
        rank.wait()
        rank.forget()
        assert b"".join(line.data + b"\n" for line in lines) == numbered(150_000)
        eventually(lambda: not pump._parts.sinks.queues)


def test_full_lines_are_given_up_on_only_for_a_wait_that_they_hold_up(clock):
    clock.set_rate(20)
    with Pump() as pump:
        flood = pump.spawn(py("numbered(200_000)"), sinks=(lines := Lines(overflow="block")))
        eventually(lambda: any(queue.is_blocked() for queue in list(pump._parts.sinks.queues)))
        pump.spawn(py("time.sleep(0.3)")).wait()
        assert not pump.snapshot().lost
        with pytest.raises(SinkError, match="nothing looped over it"):
            flood.wait()
        lines.close()


def test_an_own_handshake_fails_when_its_rank_ends():
    with Pump() as pump:
        pump.spawn(py("await_file('go')"), sinks=(handshake := Handshake("ready")))
        waiting = Background(handshake.wait)
        eventually(lambda: has_waiter(pump))
        Path("go").touch()
        with pytest.raises(HandshakeError):
            waiting.result()


def test_threads_that_share_a_pump_see_only_their_own_output():
    def serve(caller):
        for turn in range(3):
            read_end, write_end = os.pipe()
            rank = pump.add_pipes(read_end, sinks=[LogFile(file := io.BytesIO(), ""), lines := Lines()])
            for line in (expected := [b"%d %d %d" % (caller, turn, number) for number in range(20)]):
                os.write(write_end, line + b"\n")
            os.close(write_end)
            assert [line.data for line in lines] == expected
            rank.wait()
            rank.forget()
            assert file.getvalue().splitlines() == expected

    with Pump() as pump, ThreadPoolExecutor(64) as pool:
        list(pool.map(serve, range(64)))


CHURN = """
import gc, threading
from concurrent.futures import ThreadPoolExecutor
from rankpump import Capture, Lines, LogFile, Pump
def serve(number):
    sinks = [LogFile(name := f"log{number}", ""), lines := Lines(), capture := Capture()]
    rank = pump.spawn(["echo", str(number)], sinks=sinks)
    rank.wait(3600)
    rank.forget()
    with open(name, "rb") as file:
        assert file.read() == capture.stdout(rank) == lines.get().data + b"\\n" == b"%d\\n" % number
    os.remove(name)
with Pump() as pump:
    for _ in range(2):
        with ThreadPoolExecutor(64) as pool:
            list(pool.map(serve, range(int(sys.argv[1]))))
        while pump._parts.sinks.queues or len(os.listdir("/proc/self/task")) > 4: time.sleep(0.01)
        pump.wait(); gc.collect()
        print(len(os.listdir("/proc/self/fd")), len(gc.get_objects()))
"""


@linux_only
@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.long)])
def test_nothing_is_left_of_them_after_many_ranks(count):
    done = subprocess.run([*script(CHURN), str(count)], capture_output=True, text=True, timeout=110, check=False)
    assert done.returncode == 0, done.stderr
    descriptors_before, objects_before, descriptors, objects = map(int, done.stdout.split())
    assert descriptors == descriptors_before
    assert objects - objects_before < count


def test_a_waiter_is_not_looked_at_until_its_own_rank_changes(monkeypatch):
    async def end_one_by_one():
        pipes = [os.pipe() for _ in range(count)]
        waits = [asyncio.create_task(pump.add_pipes(read_end).wait_async(3600)) for read_end, _ in pipes]
        await asyncio.sleep(0)
        for (_, write_end), wait in zip(pipes, waits, strict=True):
            os.close(write_end)
            await wait

    count, looks, advance = 60, [], Task.advance
    monkeypatch.setattr(Task, "advance", lambda task, may_wait: (looks.append(task.caller), advance(task, may_wait))[1])
    with Pump() as pump:
        asyncio.run(end_one_by_one())
    assert len(list(filter(None, looks))) < 8 * count


def test_get_gives_lines_then_a_timeout_and_then_the_end():
    read_end, write_end = os.pipe()
    with Pump(lines := Lines()) as pump:
        pump.add_pipes(read_end)
        os.write(write_end, b"a\nb\nc\nhalf")
        assert lines.get().text == "a"
        assert next(iter(lines)).text == "b"
        assert lines.get(PATIENCE).text == "c"
        for timeout in (0, 0.02):
            with pytest.raises(TimeoutError):
                lines.get(timeout)
        os.close(write_end)
        assert lines.get().text == "half"
        assert lines.get() is None
    assert lines.get(0) is None


def test_a_slow_caller_of_get_is_not_given_up_on_while_another_thread_waits(clock):
    with Pump(lines := Lines(overflow="block")) as pump:
        pump.spawn(py("numbered(200_000)"))
        taken, waiting = [lines.get()], Background(pump.wait)
        eventually(lambda: has_waiter(pump) and any(queue.is_blocked() for queue in pump._parts.sinks.queues))
        for _ in range(6):
            clock.jump(4)
            pump.snapshot()
            taken.append(lines.get())
        assert len(taken) + sum(1 for _ in lines) == 200_000
        assert waiting.result().lost == {}


@pytest.mark.parametrize("later", [b"\nnext\n", b"\r\nnext\n", b"next\n"])
def test_a_line_that_ends_in_cr_does_not_wait_for_the_next_byte(later):
    read_end, write_end = os.pipe()
    with Pump(lines := Lines()) as pump:
        pump.add_pipes(read_end)
        os.write(write_end, b"50%\r")
        assert (line := lines.get(PATIENCE)).text + line.end == "50%\r"
        os.write(write_end, later)
        os.close(write_end)
        assert [line.text + line.end for line in lines] == ["next\n"]


def test_a_crlf_that_comes_in_two_halves_is_not_thinned_as_a_redraw():
    read_end, write_end = os.pipe()
    with Pump(Console("", shown := io.StringIO())) as pump:
        pump.add_pipes(read_end)
        for step in range(3):
            os.write(write_end, b"step %d\r" % step)
            pump.flush()
            os.write(write_end, b"\n")
        os.close(write_end)
    assert shown.getvalue() == "step 0\nstep 1\nstep 2\n"


def test_a_ranks_host_is_that_of_the_prefix():
    with Pump(LogFile("log", "{host}|"), Console(lambda rank: f"{rank.host}|", shown := io.StringIO())) as pump:
        rank = send_in_reads(pump, [b"a\n"])
    assert Path("log").read_text() == shown.getvalue() == f"{rank.host}|a\n"


def test_every_size_may_be_text():
    Path("file").write_bytes(b"x" * 1000 + b"y" * 3000)
    with Pump(capture := Capture("1KiB"), lines := Lines(spill_limit="500M"), max_line="2k") as pump:
        pump.follow("file", offset="1k")
    assert capture.stdout(0) == b"y" * 1024
    assert [len(line.data) for line in lines] == [2000, 1000]


@pytest.mark.parametrize(
    "call",
    [
        lambda pump: Console("{label} ", raw=True),
        lambda pump: Console(raw=True, color="always"),
        lambda pump: Console(stdout=io.StringIO(), streams="stderr"),
        lambda pump: Console(streams="stdout", stderr_ranks=0),
        lambda pump: Callback(print, raw=True, encoding="latin-1"),
        lambda pump: Lines(overflow="drop", spill_limit="1M"),
        lambda pump: pump.spawn([sys.executable], encoding="latin-1"),
        lambda pump: pump.spawn([sys.executable], text=True),
        lambda pump: pump.spawn([sys.executable], pty=True, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(call):
    with Pump() as pump, pytest.raises(ValueError, match=r"cannot be used|no effect|nothing would be written"):
        call(pump)


@pytest.mark.parametrize("kind", ["Pump()", "Job(['x'])"])
def test_only_a_pump_that_is_dropped_while_open_gives_a_warning(kind):
    code = f"""
        import gc, warnings; from rankpump import Job, Pump
        warnings.simplefilter("always")
        {kind}.close(); gc.collect(); err("closed\\n")
        {kind}; gc.collect(); err("dropped\\n")
        open_at_the_exit = {kind}
    """
    said = subprocess.run(script(code), capture_output=True, text=True, timeout=PATIENCE, check=True).stderr
    assert re.fullmatch(r"closed\n.*ResourceWarning: unclosed \w+: .*\n(?:(?!.*unclosed).*\n)*dropped\n", said)
