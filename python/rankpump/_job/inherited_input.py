"""The command's stdin, if that is a pipe or a file and `--stdin` is not given. A local rank 0 inherits it."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable

from rankpump._util import deferred


class InheritedInput:
    """Nothing is taken from it unless that rank reads. So a shell's `while read` loop around the command works."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(os.fstat(0).st_mode) else None
        self._is_for_other_host = False

    @staticmethod
    def is_there() -> bool:
        mode = os.fstat(0).st_mode
        return stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)

    def prepare(self, attempt: int, is_remote: bool) -> bool:
        """Before rank 0 starts. Says whether it inherits the input."""
        if is_remote:
            self._is_for_other_host |= not attempt
            self.tell_if_undelivered()
        elif attempt and self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        elif attempt:
            self._warn("what rank 0 has read of stdin cannot be sent again: give a file, or --stdin none")
        return not is_remote

    def tell_if_undelivered(self) -> None:
        """Call it at the end too, since a pipe's writer may be slow."""
        with contextlib.suppress(OSError):
            if self._is_for_other_host and _has_unread_bytes():
                self._is_for_other_host = False
                self._warn("stdin has input, but ranks on other hosts get it only with --stdin 0 or --stdin all")


def _has_unread_bytes() -> bool:
    if sys.platform == "win32":
        return False  # it has no ranks on other hosts
    else:
        import termios  # deferred: few jobs get here

        return any(deferred.fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
