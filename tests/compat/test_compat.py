"""The drop-ins keep their originals' contracts. tests/peers runs them inside the originals."""

import io
import os
import subprocess
import threading
from pathlib import Path

import pytest

from rankpump.compat._submitit import copy_process_streams
from rankpump.compat._torch import TailLog
from support import both_engines, eventually, popen, py

pytestmark = both_engines


class Recorder(io.StringIO):
    flushed = ""

    def flush(self):
        self.flushed = self.getvalue()
        if self.flushed:
            Path("flushed").touch()


@pytest.mark.parametrize("verbose", [False, True])
def test_streams_are_copied_as_they_are(verbose, capsys):
    program = py(r"""
        out(b'a\r\n\xf0\x9f'); await_file('flushed'); out(b'\x99\x82\xff'); err(b'e' * 200_000 + b'\xf0')
        os.close(1); os.close(2); await_file('go')
    """)
    stdout, stderr = Recorder(newline=""), Recorder()
    with popen(program) as process:
        copy_process_streams(process, stdout, stderr, verbose)
        assert process.poll() is None
        assert process.stdout.read() == b""
        assert process.stderr.closed is False
        Path("go").touch()
    expected = "a\r\n🙂\ufffd", "e" * 200_000 + "\ufffd"
    assert (stdout.flushed, stderr.flushed) == expected
    assert capsys.readouterr() == (expected if verbose else ("", ""))


def test_a_missing_pipe_is_a_runtime_error():
    with popen(py("pass"), stderr=subprocess.DEVNULL) as process, pytest.raises(RuntimeError):
        copy_process_streams(process, io.StringIO(), io.StringIO())


def test_a_writers_exception_comes_out_while_the_process_runs():
    closed = io.StringIO()
    closed.close()
    with popen(py("out('a'); await_file('go'); out('later')")) as process:
        with pytest.raises(ValueError, match="closed file"):
            copy_process_streams(process, closed, closed)
        Path("go").touch()
        assert process.stdout.read() == b"later"


def test_logs_are_tailed_in_whole_lines():
    shown, filtered = io.StringIO(), []
    files = {0: "0.log", 7: Path("7.log"), 9: "never.log"}
    tail = TailLog(
        "w", files, shown, {7: "{literal}%s "}, log_line_filter=lambda line: filtered.append(line) or "no" not in line
    )
    assert tail.start() == tail
    assert tail.stopped() is False
    with open("0.log", "wb", buffering=0) as first:
        first.write(b"a\nno\nunfin")
        eventually(lambda: filtered == ["a\n", "no\n"])
        Path("7.log").write_bytes(b"b\r\n")
        eventually(lambda: len(filtered) == 3)
        first.write(b"ished\nlast")
    tail.stop()
    tail.stop()
    assert shown.getvalue() == "[w0]:a\n{literal}%s b\n[w0]:unfinished\n[w0]:last\n"
    assert tail.stopped() is True


def test_a_tail_needs_no_thread_for_each_file_and_may_stop_before_it_starts():
    TailLog("w", {}, io.StringIO()).start().stop()
    tail, threads = TailLog("w", {key: f"{key}.log" for key in range(100)}, io.StringIO()), threading.active_count()
    tail.stop()
    assert tail.stopped()
    tail.start()
    assert threading.active_count() - threads < 10
    tail.stop()


def test_a_failing_destination_is_logged_not_raised(caplog):
    Path("0.log").write_text("a\n")
    with open(os.devnull) as read_only:
        TailLog("w", {0: "0.log"}, read_only).start().stop()
    assert "cannot copy a line of [w0]:" in caplog.text


@both_engines
def test_tail_log_shows_each_frame_of_a_bar_before_the_next_is_drawn():
    shown = io.StringIO()
    tail = TailLog("w", {0: "0.log"}, shown).start()
    expected = ""
    with open("0.log", "wb", buffering=0) as log:
        for written, line in [(b"\r 10%", " 10%"), (b"\r100%", "100%"), (b"\nsaving\r", "saving"), (b"\nok\nen", "ok")]:
            log.write(written)
            expected += f"[w0]:{line}\n"
            eventually(lambda expected=expected: shown.getvalue() == expected, shown.getvalue)
        log.write(b"d")
    tail.stop()
    assert shown.getvalue() == f"{expected}[w0]:end\n"
