"""Starts our Python threads."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Callable


def start(name: str, work: Callable[[], object]) -> threading.Thread:
    """A daemon thread: open pumps are closed at exit, which comes only after all other threads have ended."""
    thread = threading.Thread(target=work, name=f"rankpump-{name}", daemon=True)
    thread.start()
    return thread


def start_detached(work: Callable[[], object]) -> None:
    """Starts a thread that nobody joins. Unlike `start`, it is one step, which Ctrl-C cannot break in two."""
    if sys.is_finalizing():
        raise RuntimeError("a new thread would never run: the interpreter is exiting")
    _thread.start_new_thread(work, ())


def block_io_signals() -> None:
    """Makes this thread's reads and writes fail, or go on, where a signal would stop or end the whole process.

    Only for threads that start no process, which would inherit the mask.
    """
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU))
