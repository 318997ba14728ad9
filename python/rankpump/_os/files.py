"""Opens, names, hands over and closes files and descriptors."""

import contextlib
import errno
import io
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

if sys.platform == "win32":
    from rankpump._os import windows

_REPLACE_TRIES, _REPLACE_PAUSE = 200, 0.01


def plain_descriptor(file: Any) -> int | None:
    """The descriptor, if the object does nothing but buffer for it. Jupyter's and gzip's have one too, but do more."""
    if type(file) is io.TextIOWrapper:
        file = file.buffer
    if type(file) in (io.BufferedWriter, io.BufferedReader, io.BufferedRandom):
        file = file.raw
    return file.fileno() if type(file) is io.FileIO else None


def identify(descriptor: int) -> str:
    """A name that is the same for all descriptors that lead to one place, and differs in a forked child."""
    status = os.fstat(descriptor)
    # Windows gives its pipes no number. It writes to them one call at a time, so they need no shared name.
    return f"{os.getpid()}:{status.st_dev}:{status.st_ino or -descriptor}"


def hand_over(descriptor: int) -> int:
    """Turns a descriptor that we own into what an engine takes: on Windows, the system's handle."""
    if sys.platform == "win32":
        return windows.detach_handle(descriptor)
    else:
        return descriptor


def close_all(descriptors: dict[str, int]) -> None:
    """Closes them and empties the dictionary, so that a second call closes nothing twice."""
    while descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptors.popitem()[1])


def open_to_read(path: str) -> int:
    """Opens a file, without waiting for a FIFO's writer. On Windows it can be renamed or deleted meanwhile."""
    if sys.platform == "win32":
        return windows.open_shared(path)
    else:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_to_append(path: str) -> int:
    """Opens a file, and makes its folder too if need be."""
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


def write_from(descriptor: int, buffer: bytearray) -> None:
    """Writes the buffer and empties it. After an error, it has what is yet to be written."""
    while buffer:
        del buffer[: os.write(descriptor, buffer)]


def take_back(descriptor: int, count: int) -> None:
    """Cuts off the bytes that have just been appended, if it can, and if nobody else's have come after them."""
    with contextlib.suppress(OSError):
        if 0 < count <= (end := os.lseek(descriptor, 0, os.SEEK_CUR)) == os.fstat(descriptor).st_size:
            os.ftruncate(descriptor, end - count)
            os.lseek(descriptor, end - count, os.SEEK_SET)  # in case it was not opened to append


def seek(descriptor: int, position: int) -> None:
    """Moves to a position, unless it is a pipe."""
    with contextlib.suppress(OSError):
        os.lseek(descriptor, position, os.SEEK_SET)


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def append(path: str, data: bytes) -> None:
    descriptor = open_to_append(path)
    try:
        write_from(descriptor, bytearray(data))
    finally:
        os.close(descriptor)


def write_atomically(path: str, data: bytes) -> None:
    """Replaces a file, so that a reader finds either the old one or the whole new one."""
    scratch = scratch_path(os.path.dirname(path))
    try:
        append(scratch, data)
        replace(scratch, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise OSError(error.errno, error.strerror, path) from None


def scratch_path(folder: str) -> str:
    # Random and not from the pid, because two hosts that share the folder may have the same pid.
    return os.path.join(folder, f".rankpump-{os.urandom(8).hex()}.tmp")


def time_now_in(folder: str) -> float:
    """Gives the time by the clock that stamps the folder's files. A file server's may differ from ours."""
    append(scratch := scratch_path(folder), b"")
    try:
        return os.path.getmtime(scratch)
    finally:
        os.unlink(scratch)


def link_to_folder(link: str, target: str) -> None:
    """Makes a link, or replaces the one that is there."""
    os.symlink(target, scratch := scratch_path(os.path.dirname(link)), target_is_directory=True)
    try:
        os.replace(scratch, link)
    except OSError:
        os.unlink(scratch)
        # Windows cannot rename onto a link to a folder, so there the link is missing for a moment.
        if os.path.islink(link):
            os.unlink(link)
        os.symlink(target, link, target_is_directory=True)


def replace(source: str, target: str) -> None:
    _despite_readers(lambda: os.replace(source, target))


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _despite_readers(lambda: os.unlink(path))


def _despite_readers(change: Callable[[], None]) -> None:
    """Changes a file's name. Windows refuses that while another program reads it, so there it tries for 2 s."""
    for _ in range(_REPLACE_TRIES if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return change()
        time.sleep(_REPLACE_PAUSE)
    return change()


def names_in(folder: str) -> list[str]:
    """Lists a folder. The list is empty if that fails."""
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def copy_of_our_output(path: str) -> int | None:
    """A copy of our stdout, our stderr or the descriptor in /dev/fd/N, if the path leads to it and it must be shared.

    Opened anew, a file would have a second offset, and the two writers would overwrite each other. A socket cannot be
    opened at all, nor can a pipe that another user made, as under sudo.
    """
    for descriptor in (1, 2, descriptor_named(path) or 1) if sys.platform != "win32" else ():
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            is_file = stat.S_ISREG(status.st_mode) and descriptor <= 2
            must_share = is_file or stat.S_ISSOCK(status.st_mode) or not os.access(path, os.W_OK)
            if must_share and os.path.samestat(status, os.stat(path)):
                return os.dup(descriptor)
    return None


def descriptor_named(path: str) -> int | None:
    """Gives N for the paths /dev/fd/N and /proc/self/fd/N, and None for any other."""
    folder, _, number = path.rpartition("/")
    return int(number) if folder in ("/dev/fd", "/proc/self/fd") and number.isdecimal() and len(number) < 10 else None


def absolute(what: str, path: str | os.PathLike[str]) -> str:
    if not os.fspath(path):
        raise ValueError(f"the path of {what} is empty")
    if "\0" in os.fsdecode(path):
        raise ValueError(f"the path of {what} has a NUL character: {path!r}")
    try:
        return os.path.abspath(path)
    except OSError as error:  # the working directory has been deleted
        raise explain(error, what, os.fspath(path)) from None


def folder_as_typed(cwd: str | None) -> str:
    """The working folder, or `cwd` from there, by the name that the user's shell has for it, links included."""
    named = os.path.normpath(os.path.join(os.environ.get("PWD", ""), cwd or "."))
    with contextlib.suppress(OSError):
        if os.path.isabs(named) and os.path.samefile(named, cwd or "."):
            return named
    try:
        return os.path.realpath(cwd or ".")
    except OSError:  # the working folder has been deleted
        return named


def explain(error: OSError, what: str, path: str) -> OSError:
    """The same kind of error, saying what the path was for."""
    return OSError(error.errno, f"cannot write {what} ({error.strerror})", path)
