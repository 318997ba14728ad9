"""Lets a pump and its user both learn the exit code of a `multiprocessing` child on Unix.

The code can be collected only once, and `multiprocessing` takes no lock to do it. Of two threads that ask at the same
time, one gets None, or under forkserver a false 255. So we add a lock to the object that collects it.
"""

import contextlib
import functools
import os
import sys
import threading
import time
from multiprocessing import connection, forkserver
from typing import Any

assert sys.platform != "win32"

_SERVER_GONE = 255  # what `multiprocessing` gives for a code that its fork server never sent
_POLL_INTERVAL = 0.005


class SharedExit:
    """Collects the exit code under a lock. It is mixed into the class of a `Process._popen`."""

    pid: int
    sentinel: int
    method: str
    code: int | None = None  # the true one
    is_code_gone = False  # another thread has just collected it, or nobody ever will
    signals_sent: tuple[int, ...] = ()  # by its `Process`
    _lock: threading.RLock

    @property
    def returncode(self) -> int | None:
        return _SERVER_GONE if self.code is None and self.is_code_gone and self.method == "forkserver" else self.code

    @returncode.setter
    def returncode(self, code: int | None) -> None:
        """Takes the code from a thread inside the original `poll`, unless we came first: then it is false."""
        with self._lock:
            if self.code is None:
                self.code = code

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        while True:
            with self._lock:
                self._collect()
            if self.code is not None or self.is_code_gone or flag == os.WNOHANG:
                return self.returncode
            self._await_exit()

    def _send_signal(self, sig: int) -> None:
        self.signals_sent += (sig,)
        super()._send_signal(sig)  # type: ignore[misc]

    def collect_unless_busy(self) -> None:
        """Collects the code if the lock is free. The pump's loop must not wait for a user's thread."""
        if self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()

    def _collect(self) -> None:
        if self.code is not None or self.is_code_gone:
            return
        try:
            if self.method != "forkserver":
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                if pid:
                    self.code = os.waitstatus_to_exitcode(status)
            elif connection.wait([self.sentinel], 0):
                self.code = forkserver.read_signed(self.sentinel)
        except (OSError, EOFError):
            self.is_code_gone = True

    def _await_exit(self) -> None:
        """Waits for the exit without reaping the child."""
        if self.method == "forkserver":
            connection.wait([self.sentinel])
        elif waitid := getattr(os, "waitid", None):  # macOS lacks it before Python 3.13
            with contextlib.suppress(ChildProcessError):
                waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        else:
            time.sleep(_POLL_INTERVAL)


def share(popen: Any) -> None:
    with vars(popen).setdefault("_lock", threading.RLock()):
        if not isinstance(popen, SharedExit):
            popen.__class__ = _with_shared_exit(popen.__class__)
            popen.returncode = vars(popen)["returncode"]


@functools.cache
def _with_shared_exit(original: type) -> type:
    return type(original.__name__, (SharedExit, original), {})
