"""The system calls of Linux and macOS."""

import contextlib
import errno
import os
import select
import stat
import sys
import time

assert sys.platform != "win32"

import fcntl

from rankpump._os.interruptible import WakeupPipe

USUAL_SIZE = 64 << 10
_CANCEL_CHECK_MS = 100


def adopt(file: int) -> int:
    return file


def capacity(descriptor: int) -> int:
    if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        return 0
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return min(fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ), 1 << 20)
    return 16 << 10


def read_if_ready(descriptor: int, size: int = USUAL_SIZE) -> bytes | None:
    try:
        return os.read(descriptor, size)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:  # how Linux says that a pseudo-terminal's other side has closed
            return b""
        raise


def blocks_on_reader(descriptor: int) -> bool:
    """Says whether a write returns only when a reader has made room for all of it."""
    if not os.get_blocking(descriptor):
        return False
    try:
        os.lseek(descriptor, 0, os.SEEK_CUR)  # not `fstat`, which makes NFS send all that has been written
    except OSError:
        return True
    return os.isatty(descriptor)  # macOS can seek on a terminal


def write_once(descriptor: int, parts: list[memoryview]) -> int:
    """Makes one write. If the descriptor is non-blocking and full, it waits a little for room and returns 0."""
    try:
        return os.writev(descriptor, parts)
    except BlockingIOError:
        asked = select.poll()
        asked.register(descriptor, select.POLLOUT)
        if any(events & select.POLLNVAL for _, events in asked.poll(_CANCEL_CHECK_MS)):
            time.sleep(0.001)  # macOS cannot poll a terminal, and says so at once
        return 0


class BlockingPipe:
    """A pipe with reads that block and can be cancelled, as on Windows."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._cancels = WakeupPipe()

    def read(self) -> bytes | None:
        """Waits for bytes. It returns None when it is cancelled."""
        asked = select.poll()
        asked.register(self._descriptor, select.POLLIN)
        asked.register(self._cancels, select.POLLIN)
        asked.poll()
        return None if self._cancels.clear() else self.read_if_ready()

    def read_if_ready(self) -> bytes | None:
        return read_if_ready(self._descriptor)

    def cancel(self) -> None:
        self._cancels.wake()

    def close(self) -> None:
        os.close(self._descriptor)
        self._cancels.close()
