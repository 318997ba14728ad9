"""Tells whether another process has read from a pipe that we hold too."""

import contextlib
import os
import sys

_IN_ACCESS = 1


def unread_bytes(descriptor: int) -> int:
    """How many bytes a pipe, a socket or a file has ready. It is 0 if the system does not tell."""
    if sys.platform != "win32":
        import fcntl
        import termios

        with contextlib.suppress(OSError):
            return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    return 0


class ReadWatch:
    """Linux reports every read. Elsewhere it notices only that the pipe holds less than it did."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._held, self._reports = descriptor, unread_bytes(descriptor), -1
        if sys.platform == "linux":
            with contextlib.suppress(ImportError, OSError):  # a static Python has no C library to load
                import ctypes  # deferred: it is slow to import, and few jobs get here

                libc = ctypes.CDLL(None)
                self._reports = libc.inotify_init1(os.O_CLOEXEC)
                libc.inotify_add_watch(self._reports, f"/proc/self/fd/{descriptor}".encode(), _IN_ACCESS)

    def has_been_read(self) -> bool:
        return (self._reports >= 0 and unread_bytes(self._reports) > 0) or unread_bytes(self._descriptor) < self._held
