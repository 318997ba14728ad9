"""Starts our Python threads."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

LONGEST_WAIT = 1e6
"""Locks and selectors refuse much longer timeouts, so a longer wait is made of several."""

INTERRUPTIBLE_WAIT = 0.05 if sys.platform == "win32" else LONGEST_WAIT
"""Ctrl-C does not interrupt a wait for a lock on Windows."""


def start(name: str, work: Callable[[], object]) -> threading.Thread:
    """A daemon thread: open pumps are closed at exit, which comes only after all other threads have ended."""
    thread = threading.Thread(target=work, name=f"rankpump-{name}", daemon=True)
    thread.start()
    return thread


def block_io_signals() -> None:
    """Makes this thread's reads and writes fail, or go on, where a signal would stop or end the whole process.

    Only for threads that start no process, which would inherit the mask.
    """
    if sys.platform != "win32":
        import signal

        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU))
