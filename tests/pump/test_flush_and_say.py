import io
import json
import os
import subprocess
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, Handshake, Job, JsonLog, LogDir, Pump
from support import PATIENCE, Background, Gate, await_files, both_engines, command, numbered, py, unix_only

pytestmark = both_engines


def test_a_flush_brings_what_was_just_written_to_every_sink():
    capture, seen, shown = Capture(), [], io.StringIO()
    sinks = capture, Callback(seen.append), Console(stdout=shown, fold=True), LogDir("logs"), JsonLog("log.json")
    read_end, write_end = os.pipe()
    with Pump(*sinks) as pump, open(write_end, "wb", buffering=0) as writer:
        pump.add_pipes(read_end)
        for count in range(1, 201):
            writer.write(b"%03d\n" % (count - 1))
            pump.flush(PATIENCE)
            assert capture.stdout(0) == Path("logs/rank-0.stdout.log").read_bytes() == numbered(count, 4)
            assert len(seen) == shown.getvalue().count("\n") == Path("log.json").read_text().count("\n") == count


@pytest.mark.parametrize("pty", [False, pytest.param(True, marks=unix_only("ptys"))])
def test_a_line_that_a_server_printed_before_its_reply_is_there_after_a_flush(pty):
    ready = Handshake("served")
    with Pump(ready) as pump:
        pump.spawn(py("numbered(3000); out('served\\n'); touch('reply'); await_file('end')"), pty=pty)
        await_files("reply")
        pump.flush(PATIENCE)
        line = ready.get(0)
        Path("end").touch()
    assert line.text == "served"


def test_a_flush_reads_followed_and_regular_files():
    capture = Capture()
    Path("whole").write_bytes(numbered(30_000))
    with Pump(capture) as pump, open("growing", "wb", buffering=0) as growing:
        pump.follow("growing", "absent")
        pump.add_pipes(os.open("whole", os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        for count in range(1, 6):
            growing.write(numbered(6000))
            pump.flush(PATIENCE)
            assert capture.stdout(0) == numbered(6000) * count
            assert capture.stdout(1) == numbered(30_000)


def test_flushes_from_many_threads_end_beside_a_rank_that_floods():
    with Pump(Callback(lambda chunk: None, raw=True)) as pump:
        rank = pump.spawn(py("while True: out(b'x' * 60000)"))
        for flushes in [Background(lambda: [pump.flush(PATIENCE) for _ in range(10)]) for _ in range(4)]:
            assert len(flushes.result()) == 10
        rank.stop()


def test_a_flush_times_out_on_a_stuck_sink_and_works_afterwards():
    gate, (read_end, write_end) = Gate(), os.pipe()
    with Pump(Callback(gate, raw=True)) as pump, open(write_end, "wb", buffering=0) as writer:
        pump.add_pipes(read_end)
        writer.write(b"one\n")
        assert gate.entered.wait(PATIENCE)
        writer.write(b"two\n")
        with pytest.raises(TimeoutError, match="timed out waiting for the"):
            pump.flush(0.05)
        gate.open()
        pump.flush(PATIENCE)
        assert gate.data == b"one\ntwo\n"
    pump.flush(0)


def test_a_flush_from_inside_a_sink_is_refused():
    errors = []

    def flush(line):
        with pytest.raises(RuntimeError) as caught:
            pump.flush()
        errors.append(str(caught.value))

    with Pump(Callback(flush)) as pump:
        pump.spawn(py("out('x\\n')"))
    assert errors == ["flush() cannot be called from inside a sink or a log handler: it would wait for itself"]


@pytest.mark.parametrize("options", [{}, {"fold": True}, {"group": True}])
def test_what_is_said_after_a_wait_follows_the_last_line_of_that_rank(options):
    with open("shown", "wb") as file, Pump(Console("{label} | ", file, file, **options)) as pump:
        for name in ("web", "worker"):
            pump.spawn(py("numbered(2000); out('last words')"), label=name).wait()
            pump.say(f"{name} stopped {{rank}} %s")
    lines = Path("shown").read_text().splitlines()
    assert lines[2000:2002] == ["web | last words", "web stopped {rank} %s"]
    assert lines[4002:] == ["worker | last words", "worker stopped {rank} %s"]


@pytest.mark.parametrize("is_file", [False, True])
def test_what_is_said_on_a_raw_console_begins_a_line_of_its_own(is_file):
    read_end, write_end = os.pipe()
    with open("shown", "w+b") if is_file else io.BytesIO() as file:
        with Pump(Console(stdout=file, raw=True)) as pump, open(write_end, "wb", buffering=0) as writer:
            pump.add_pipes(read_end)
            for data in (b"50%", b"done\n"):
                writer.write(data)
                pump.flush()
                pump.say("a", "stdout")
                pump.say("b\n", "stdout")
        file.seek(0)
        assert file.read() == b"50%\na\nb\ndone\na\nb\n"


def test_say_chooses_its_stream_and_a_log_folder_keeps_it():
    out, err, lines = io.StringIO(), io.StringIO(), []
    sinks = [Console(stdout=out, stderr=err, contains="x"), LogDir("logs"), JsonLog("json"), Callback(lines.append)]
    with Job(py("out('x\\n')"), sinks=sinks, stdin=None) as job:
        job.say("to \udc80 stderr")
        job.say("to stdout", stream="stdout")
        job.flush()
        assert out.getvalue() == "to stdout\n"
        assert err.getvalue() == "to ? stderr\n"
        job.reconfigure(1)
    assert [line.text for line in lines] == [json.loads(Path("json").read_text())["text"]] == ["x"]
    assert "to stdout" in command("logs", "logs", stderr=subprocess.STDOUT).stdout


def test_say_refuses_what_it_cannot_show():
    with Pump() as pump:
        with pytest.raises(TypeError, match="takes a string"):
            pump.say(b"x")
        with pytest.raises(ValueError, match="'stdout', 'stderr'"):
            pump.say("x", "out")
    with pytest.raises(RuntimeError, match="closed"):
        pump.say("x")


@both_engines
def test_a_flush_finds_what_is_gathering_in_many_pipes():
    pipes = [os.pipe() for _ in range(40)]
    with open("file", "wb") as file, Pump(Console("", file)) as pump:
        for read_end, _ in pipes:
            pump.add_pipes(read_end)
        for count in range(1, 30):
            for _, write_end in pipes:
                os.write(write_end, b"x\n")
            pump.flush()
            assert Path("file").read_bytes().count(b"x") == count * len(pipes)
        for _, write_end in pipes:
            os.close(write_end)
