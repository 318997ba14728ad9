"""When the system refuses a new thread, the call that needed it fails and the pump goes on."""

import contextlib
import io
import subprocess
import threading
from pathlib import Path

import pytest

from rankpump import Capture, Pump
from support import PATIENCE, both_engines, py

pytestmark = both_engines

ECHO = py("out(sys.stdin.buffer.read())")


@contextlib.contextmanager
def refusing(name):
    real_start = threading.Thread.start

    def start(thread):
        if thread.name == f"rankpump-{name}":
            raise RuntimeError("can't start new thread")
        real_start(thread)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", start)
        yield


def test_input_works_after_its_thread_was_refused():
    with Pump(Capture()) as pump:
        with refusing("stdin"), pytest.raises(RuntimeError, match="new thread"):
            pump.forward_stdin(io.BytesIO(b"first"))
        pump.spawn(ECHO, stdin=subprocess.PIPE)
        with refusing("forward"), pytest.raises(RuntimeError, match="new thread"):
            pump.forward_stdin(io.BytesIO(b"second"))
        pump.forward_stdin(io.BytesIO(b"third"))
        assert pump.wait(PATIENCE)[0].stdout.tail == b"third"


def test_following_works_after_its_thread_was_refused():
    Path("log").write_bytes(b"line\n")
    with Pump(Capture()) as pump:
        with refusing("follow"), pytest.raises(RuntimeError, match="new thread"):
            pump.follow("log")
        pump.follow("log").finish()
        assert pump.wait(PATIENCE)[0].stdout.tail == b"line\n"


def test_a_file_whose_thread_was_refused_ends_with_an_error(caplog):
    Path("log").write_bytes(b"line\n")
    with Pump(Capture()) as pump, refusing("relay"), Path("log").open("rb") as file:
        pump.add_pipes(file)
        assert pump.wait(PATIENCE)[0].stdout.reason == "error"
    assert "can't start new thread" in caplog.text
