"""Facts about open descriptors that systems tell in different ways."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator

if sys.platform != "win32":
    import fcntl
    import termios


def access_mode(descriptor: int) -> int:
    """Gives `O_RDONLY`, `O_WRONLY` or `O_RDWR`. It is the last if the system does not tell."""
    if sys.platform == "win32":
        return os.O_RDWR
    else:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def is_pipe(descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    return False


def is_pipe_to_read(descriptor: int) -> bool:
    return is_pipe(descriptor) and access_mode(descriptor) == os.O_RDONLY


def pipe_inode(descriptor: int | None) -> int:
    """Gives the number by which `pipe_holders` finds a pipe's writers, or 0 if it cannot."""
    if descriptor is not None and sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.fstat(descriptor).st_ino
    return 0


def unread_bytes(descriptor: int) -> int:
    """How many bytes a pipe, a socket or a file has ready. It is 0 if the system does not tell."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    return 0


def is_deleted(descriptor: int) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            # NFS gives a deleted file such a name while it is open.
            if os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")).startswith(".nfs"):
                return True
    return os.fstat(descriptor).st_nlink == 0


@contextlib.contextmanager
def blocking_mode_kept(descriptor: int) -> Iterator[None]:
    """Puts the mode back after the block, in which an engine has read a copy, which shares it."""
    with contextlib.ExitStack() as undo:
        if sys.platform != "win32":
            undo.callback(os.set_blocking, descriptor, os.get_blocking(descriptor))
        yield


def shut_write_ends(pipes: set[tuple[int, int]]) -> None:
    """Puts the null device in place of each of this process's write ends of these pipes, given by device and inode."""
    with open(os.devnull, "wb") as null:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if access_mode(descriptor) == os.O_WRONLY and (status.st_dev, status.st_ino) in pipes:
                    os.dup2(null.fileno(), descriptor, inheritable=False)


def make_named_pipe(path: str) -> tuple[int, int]:
    """Gives a read end and a write end of it."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no named pipes in its file system")
    else:
        os.mkfifo(path, 0o600)
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK), os.open(path, os.O_WRONLY)


_IN_ACCESS = 1


class ReadWatch:
    """Tells whether another process has read from a pipe. Except on Linux, it sees only that the pipe holds less."""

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
