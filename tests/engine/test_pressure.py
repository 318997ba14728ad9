"""Sinks that are slow, stuck or broken."""

import contextlib
import io
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, Error, Lines, LogDir, Pump, SinkError, run
from support import (
    PATIENCE,
    RANKPUMP,
    ROOMY,
    SLOW,
    Background,
    Gate,
    await_files,
    await_pause,
    both_engines,
    command,
    eventually,
    is_alive,
    linux_only,
    numbered,
    peak_mib,
    py,
    read_pid,
    started,
    unix_only,
)

pytestmark = both_engines

TWENTY_MB = py("numbered(200_000); touch('done')")


@pytest.fixture
def unread_pipe():
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as reader, open(write_end, "wb") as writer:
        yield reader, writer


def spill_files():
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).startswith(os.environ["TMPDIR"]):
                links.append(descriptor.stat().st_size)
    return links


def test_ranks_finish_while_nobody_reads_stdout():
    program = py(f"numbered({50_000 * ROOMY}, 1000); touch(f'done{{RANK}}')")
    with started([*RANKPUMP, "run", "-n", "4", *program]) as launcher:
        await_files(*(f"done{rank}" for rank in range(4)))
        if sys.platform == "linux":
            assert peak_mib(launcher.pid) < 100 * ROOMY
        counts = [0] * 4
        for line in launcher.stdout:
            rank = int(line[1:2])
            assert int(line[4:]) == counts[rank]
            counts[rank] += 1
        assert launcher.wait() == 0
        assert counts == [50_000 * ROOMY] * 4


def test_the_timeout_stops_ranks_while_nobody_reads_stdout():
    program = py("touch('pid', os.getpid()); numbered(150_000); hang()")
    with started([*RANKPUMP, "run", "--timeout", str(4 * SLOW), "--overflow", "block", *program]) as launcher:
        pid = read_pid("pid")
        eventually(lambda: not is_alive(pid))
        assert launcher.stdout.read().startswith(b"[0] 000")
        assert launcher.wait() == 124


def test_a_blocking_sink_pauses_only_its_own_ranks():
    gate, other = Gate(), Capture(ranks=1)
    with Pump(Callback(gate, raw=True, ranks=0, overflow="block"), other) as pump:
        pump.spawn(TWENTY_MB)
        await_pause(pump)
        assert pump.spawn(py("numbered(200_000)")).wait(PATIENCE) == 0
        assert not os.path.exists("done")
        gate.open()
        assert pump.wait().complete
    assert gate.data == other.stdout(1) == numbered(200_000)


@pytest.mark.parametrize("raw", [False, True])
def test_a_dropping_console_drops_whole_lines_and_says_how_many(unread_pipe, raw):
    reader, writer = unread_pipe
    console = Console(stdout=writer, raw=raw, overflow="drop")
    with Pump(console, capture := Capture()) as pump:
        pump.spawn(TWENTY_MB).wait(PATIENCE)
        shown = Background(reader.read)
        result = pump.wait()
    writer.close()
    notice = rb"rankpump: the console fell behind, and dropped (\d+) bytes here\r?\n"
    kept = re.sub(notice, b"", shown.result()).replace(b"[0] ", b"")
    assert kept == numbered(len(kept) // 100)
    assert result.lost == {console: 20_000_000 - len(kept)}
    assert sum(map(int, re.findall(notice, shown.result()))) == result.lost[console] > 0
    assert capture.stdout(0) == numbered(200_000)
    assert result.complete is False


@pytest.mark.parametrize("obstacle", ["limit", "no folder"])
def test_a_sink_that_cannot_spill_blocks(obstacle, monkeypatch, caplog):
    os.mkdir("spill")
    monkeypatch.setenv("TMPDIR", os.path.abspath("spill"))
    monkeypatch.setattr("tempfile.tempdir", None)
    gate = Gate()
    with Pump(Callback(gate, raw=True, spill_limit=2 << 20)) as pump:
        if obstacle == "no folder":
            os.rmdir("spill")
        pump.spawn(TWENTY_MB)
        await_pause(pump)
        assert not os.path.exists("done")
        gate.open()
        assert pump.wait().complete
    assert gate.data == numbered(200_000)
    assert ("cannot go to disk" in caplog.text) == (obstacle == "no folder")


@linux_only
def test_disk_space_goes_back_as_the_backlog_drains(monkeypatch):
    os.mkdir("spill")
    monkeypatch.setenv("TMPDIR", os.path.abspath("spill"))
    with Pump(lines := Lines(spill_limit=64 << 20)) as pump:
        pump.spawn(py("numbered(50_000, 1000)")).wait()
        sizes = [sum(spill_files()) for line in lines if int(line.data) in (0, 25_000, 49_999)]
    assert sizes[0] > 35e6 > 28e6 > sizes[1] > sizes[2] == 0
    assert os.listdir("spill") == []


@linux_only
def test_disk_space_goes_back_when_input_is_read_or_its_rank_has_gone(monkeypatch):
    os.mkdir("spill")
    monkeypatch.setenv("TMPDIR", os.path.abspath("spill"))
    with Pump() as pump:
        for then in ("sys.stdin.buffer.read(5_000_000); touch('read'); await_file('end')", "pass"):
            rank = pump.spawn(py(f"await_file('go'); {then}"), stdin=subprocess.PIPE)
        pump.broadcast(bytes(5_000_000))
        assert 3e6 < sum(spill_files()) < 5e6
        Path("go").touch()
        await_files("read")
        rank.wait()
        left = spill_files()
        Path("end").touch()
    assert not left


def test_a_reader_that_leaves_stops_the_ranks():
    program = py("touch(f'pid{RANK}', os.getpid())\nwhile True: out('y\\n' * 100)")
    with started([*RANKPUMP, "run", "-n", "4", *program]) as launcher:
        pids = [read_pid(f"pid{rank}") for rank in range(4)]
        launcher.stdout.readline()
        launcher.stdout.close()
        assert launcher.wait() == 141
        assert launcher.stderr.read() == b""
    assert not any(map(is_alive, pids))


@linux_only
def test_a_log_on_a_full_device_fails_alone():
    os.mkdir("logs")
    os.symlink("/dev/full", "logs/rank-0.stdout.log")
    with Pump(logs := LogDir("logs"), capture := Capture()) as pump:
        pump.spawn(py("numbered(10_000)"))
        with pytest.raises(SinkError, match=r"lost 1,000,000 bytes: .*rank-0.stdout.log: No space left") as caught:
            pump.wait()
    result = caught.value.result
    assert result.returncode == 0
    assert result.lost == {logs: 1_000_000}
    assert capture.stdout(0) == numbered(10_000)
    assert isinstance(caught.value.__cause__, OSError)


@unix_only("limit on file sizes")
def test_a_log_past_the_file_size_limit_gives_one_error_and_status_74():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    done = command("run", "--log-dir", "logs", *py("numbered(10_000)"), preexec_fn=limit)
    assert done.returncode == 74
    assert done.stdout.count("\n") == 10_000
    assert re.fullmatch(
        r"rankpump: cannot write .*stdout.log \(File too large\): .*\n"
        r"rankpump: LogDir\('logs'\) failed and lost 700,000 bytes: .*stdout.log: File too large\n",
        done.stderr,
    )


def test_a_callback_that_raises_is_detached_and_the_rest_go_on():
    calls = []
    broken = Callback(lambda line: calls.append(line) or 1 / (3 - len(calls)))
    with pytest.raises(SinkError, match="ZeroDivisionError") as caught, Pump(broken, capture := Capture()) as pump:
        pump.spawn(py("numbered(10_000)"))
    assert len(calls) == 3
    assert caught.value.result.lost == {broken: 999_800}
    assert caught.value.sink == broken
    assert capture.stdout(0) == numbered(10_000)


def test_a_console_whose_object_fails_is_detached():
    with Pump(console := Console(stdout=(file := io.StringIO()))) as pump:
        file.close()
        pump.spawn(py("out('abc\\n')"))
        with pytest.raises(SinkError, match="closed file") as caught:
            pump.wait()
    assert caught.value.result.lost == {console: 4}


@pytest.mark.parametrize("call", ["wait", "close", "as_completed"])
def test_a_callback_that_would_wait_for_itself_gets_an_error(call):
    with Pump(Callback(lambda line: getattr(pump, call)())) as pump:
        pump.spawn(py("out('a\\n')"))
        with pytest.raises(SinkError, match="inside a sink") as caught:
            pump.wait(PATIENCE)
    assert isinstance(caught.value.__cause__, Error)


def test_a_callback_may_add_inspect_and_stop_ranks():
    def react(line):
        if line.rank == 0:
            pump.spawn(py("out('second\\n'); hang()"))
        else:
            seen.append(len(pump.snapshot()))
            pump.stop()

    seen = []
    with Pump(Callback(react)) as pump:
        pump.spawn(py("out('first\\n'); hang()"))
    assert seen == [2]


def test_wait_does_not_wait_for_lines_to_be_read():
    run(TWENTY_MB, sinks=[lines := Lines()]).check(complete=True)
    assert sum(1 for _ in lines) == 200_000


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_full_lines_that_nobody_reads_fails_and_keeps_what_it_has(has_begun):
    with Pump(lines := Lines(overflow="block")) as pump:
        pump.spawn(TWENTY_MB)
        loop = iter(lines)
        taken = [next(loop)] if has_begun else []
        with pytest.raises(SinkError, match="nothing looped over it") as caught:
            pump.wait(PATIENCE)
    assert (len(taken) + sum(1 for _ in loop)) * 100 + caught.value.result.lost[lines] == 20_000_000


def test_a_full_lines_that_another_thread_reads_does_not_fail():
    resumed = threading.Event()
    with Pump(lines := Lines(overflow="block")) as pump:
        pump.spawn(TWENTY_MB)
        consumer = Background(lambda: sum(resumed.wait() for _ in lines))
        await_pause(pump)
        with pytest.raises(TimeoutError):
            pump.wait(1.5)
        resumed.set()
        assert pump.wait().complete
        assert consumer.result() == 200_000


@linux_only
def test_close_gives_up_on_a_stuck_pipe_and_counts_to_the_byte(unread_pipe):
    reader, writer = unread_pipe
    pump = Pump(console := Console(stdout=writer, raw=True, overflow="block"), LogDir("logs"))
    rank = pump.spawn(TWENTY_MB)
    await_pause(pump)
    pump.close(0.1)
    rank.process.wait()
    assert os.get_blocking(writer.fileno())
    writer.close()
    result = pump.snapshot()
    assert len(reader.read()) + result.lost[console] == result[0].stdout.bytes_read
    assert os.path.getsize("logs/rank-0.stdout.log") == result[0].stdout.bytes_read


@unix_only("non-blocking pipes")
def test_a_non_blocking_stdout_loses_nothing():
    import socket

    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with (
        ours,
        subprocess.Popen([*RANKPUMP, "run", "--prefix", "", *py("numbered(50_000); touch('done')")], stdout=theirs),
    ):
        theirs.close()
        await_files("done")
        assert b"".join(iter(lambda: ours.recv(1 << 16), b"")) == numbered(50_000)


def test_what_a_close_gives_up_on_is_logged(caplog):
    pump = Pump(Callback(gate := Gate(), raw=True))
    pump.spawn(py("numbered(10_000)")).wait()
    pump.close(0)
    gate.open()
    eventually(lambda: f"lost {1_000_000 - len(gate.data):,} bytes" in caplog.text)


def test_a_loop_over_one_lines_fails_another_that_is_full():
    wanted, unread = Lines(streams="stderr"), Lines(streams="stdout", overflow="block")
    with pytest.raises(SinkError) as caught, Pump(wanted, unread) as pump:
        pump.spawn(py("numbered(200_000); err('done')"))
        assert [line.text for line in wanted] == ["done"]
    assert list(pickle.loads(pickle.dumps(caught.value)).result.lost) == ["Lines()"]


@linux_only
def test_a_pipe_keeps_the_size_that_its_writer_has_set():
    import fcntl

    read_end, write_end = os.pipe()
    with Pump() as pump, open(write_end, "wb", buffering=0) as pipe:
        pump.add_pipes(read_end)
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 19)
        for size in (60_000, 1, 1):
            pipe.write(bytes(size))
            pump.flush()
        assert fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) == 1 << 19
