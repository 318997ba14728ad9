"""Opens the files of `LogDir` and `JsonLog`."""

from __future__ import annotations

import contextlib
import os
import stat
import sys

if sys.platform == "win32":
    from rankpump._os import windows


def open_to_append(path: str) -> int:
    """Makes the file's folder too, if need be."""
    try:
        return _open(path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return _open(path)


def _open(path: str) -> int:
    if sys.platform == "win32":
        return windows.open_to_append(path)
    else:
        # Non-blocking, so that a FIFO without a reader is an error and not a hang.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
        os.set_blocking(descriptor, True)
        return descriptor


def copy_of_our_output(path: str) -> int | None:
    """A copy of our stdout or stderr, if that is a file and the path leads to it, as /dev/stdout does.

    Opened anew, the file would have a second offset, and the two writers would overwrite each other.
    """
    for standard in (1, 2) if sys.platform != "win32" else ():
        with contextlib.suppress(OSError):
            status = os.fstat(standard)
            if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(path)):
                return os.dup(standard)
    return None


def absolute(what: str, path: str | os.PathLike[str]) -> str:
    if not os.fspath(path):
        raise ValueError(f"the path of {what} is empty")
    try:
        return os.path.abspath(path)
    except OSError as error:  # the working directory has been deleted
        raise explain(error, what, os.fspath(path)) from None


def explain(error: OSError, what: str, path: str) -> OSError:
    """The same kind of error, saying what the path was for."""
    return OSError(error.errno, f"cannot write {what} ({error.strerror})", path)
