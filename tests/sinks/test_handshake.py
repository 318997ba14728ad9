"""Waiting for the ranks' markers."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rankpump
from rankpump import Capture, Console, Handshake, HandshakeError, Lines, Pump
from support import PATIENCE, both_engines, command, eventually, py, script, send_in_reads, unix_only

pytestmark = both_engines


@pytest.mark.parametrize("marker", ["READY", re.compile("^RE.DY$")], ids=["string", "pattern"])
def test_a_marker_is_latched_however_and_whenever_it_comes(marker):
    with Pump(ready := Handshake(marker), lines := Lines(streams="stdout")) as pump:
        assert ready.get(0) is None
        send_in_reads(pump, [b"REA", b"DY\r\nnext\nREADY\n"]).wait()
        assert ready.get(0).text == "READY"
        pump.spawn(py("err('warning\\n'); out('READY\\n'); await_file('go')"))
        assert {rank: line.rank for rank, line in ready.wait(PATIENCE).items()} == {0: 0, 1: 1}
        Path("go").touch()
    assert [line.text for line in lines if line.rank == 0] == ["READY", "next", "READY"]


def test_lines_are_yielded_as_they_come():
    with Pump(ready := Handshake("port=", ranks=[0, 1])) as pump:
        coming = ready.as_completed(PATIENCE)
        for rank in range(3):
            pump.spawn(py(f"await_file('go{rank}'); out('port={rank}\\n')"))
        for rank in (1, 0):
            Path(f"go{rank}").touch()
            assert next(coming).text == f"port={rank}"
        assert list(coming) == []
        Path("go2").touch()


def test_a_rank_that_exits_first_fails_the_wait_at_once():
    with Pump(ready := Handshake("READY")) as pump:
        with pytest.raises(ValueError, match="no rank to wait for"):
            ready.wait()
        pump.spawn(py("hang()"))
        pump.spawn(py("err('no GPU\\n'); os._exit(3)"))
        with pytest.raises(HandshakeError, match=r"(?s)rank 1 ended before.*exit code 3.*stderr: no GPU") as caught:
            ready.wait()
        assert caught.value.missing == [0, 1]
        pump.stop()


def test_a_timeout_names_the_missing_ranks_and_a_missing_newline():
    with Pump(ready := Handshake("READY", ranks=range(3))) as pump:
        pump.spawn(py("out('READY\\n')")).wait()
        pump.spawn(py("out('READY'); hang()"))
        eventually(lambda: pump.snapshot()[1].stdout.bytes_read)
        with pytest.raises(
            HandshakeError, match=r"(?s)ranks 1-2 did not.*rank 2 was never added.*no newline"
        ) as caught:
            ready.wait(0)
        assert caught.value.missing == [1, 2]
        pump.stop()


@unix_only("pseudo-terminals")
def test_a_buffered_marker_is_explained_and_a_pty_frees_it():
    Path("worker.c").write_text('#include <stdio.h>\n#include <unistd.h>\nint main() { puts("READY"); sleep(100); }')
    if shutil.which("cc"):
        subprocess.run(["cc", "worker.c", "-o", "worker"], check=True)
        program = ["./worker"]
    else:
        program = py("print('READY'); hang()")  # Python buffers in the same way
    with Pump(ready := Handshake("READY")) as pump:
        pump.spawn(program, pty=True)
        assert ready.wait(PATIENCE)[0].data == b"READY"
        pump.spawn(program)
        with pytest.raises(HandshakeError, match=r"(?s)rank 1 printed nothing.*buffering.*pty=True"):
            ready.wait(0.3)
        pump.stop()


def test_a_hidden_line_stays_only_in_exact_sinks():
    first, shown, raw = Handshake("", streams="stdout", hide=True), io.StringIO(), io.BytesIO()
    with Pump(first, Console(stdout=shown), Console(stdout=raw, raw=True), capture := Capture()) as pump:
        send_in_reads(pump, [b"/tmp/p", b"id\r\nrest\r\n", b"prompt"])
    assert first.get(0).text == "/tmp/pid"
    assert shown.getvalue() == "[0] rest\n[0] prompt\n"
    assert raw.getvalue() == b"rest\r\nprompt"
    assert capture.stdout(0) == b"/tmp/pid\r\nrest\r\nprompt"


def test_only_a_ranks_first_marked_line_is_hidden():
    with Pump(ready := Handshake("GO", hide=True), lines := Lines()) as pump:
        pump.spawn(py("out('GO 1\\n'); err('GO 2\\n')"))
    assert sorted(line.text for line in [*lines, ready.get(0)]) == ["GO 1", "GO 2"]


def test_an_announcement_gets_through_a_schedulers_file():
    worker = script("import rankpump; print('banner'); rankpump.announce('port=7'); await_file('go')")
    with Pump(ready := Handshake("port=")) as pump, open("out", "w") as file, subprocess.Popen(worker, stdout=file):
        pump.follow("out")
        try:
            assert ready.wait(PATIENCE)[0].text == "port=7"
        finally:
            Path("go").touch()


def test_announce_syncs_a_file_and_nothing_else(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    read_end, write_end = os.pipe()
    with open("out", "w") as file, open(write_end, "w") as pipe, open(read_end):
        for monkeypatched in (file, pipe, io.StringIO()):
            monkeypatch.setattr(sys, "stdout", monkeypatched)
            rankpump.announce("here")
        assert synced == [file.fileno()]
        assert Path("out").read_text() == "here\n"


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("out('UP\\n')", 0, ""),
        ("pass", 1, "ended before printing 'UP'"),
        ("os._exit(5)", 5, "exit code 5"),
        ("touch('up'); hang()", 124, "did not print 'UP'"),
    ],
)
def test_the_command_waits_for_markers(code, status, message):
    done = command("run", "--ready", "UP", "--ready-timeout", 0.5 if status == 124 else PATIENCE, *py(code))
    assert done.returncode == status
    assert message in done.stderr


def test_a_timeout_names_a_followed_file_that_is_not_there():
    with Pump(ready := Handshake("up")) as pump:
        pump.follow("typo.out")
        with pytest.raises(HandshakeError, match=r"typo\.out does not exist"):
            ready.wait(0)
