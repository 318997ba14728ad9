"""Exits on Linux: a pidfd becomes readable when its process has exited."""

import functools
import os
import select
import sys
from collections.abc import Callable

assert sys.platform == "linux"

_SYS_PIDFD_OPEN = 434


def _pidfd_open(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    if (pidfd := _syscall()(_SYS_PIDFD_OPEN, pid, 0)) < 0:
        raise OSError("the kernel gives no pidfd")
    return pidfd


@functools.cache
def _syscall() -> Callable[..., int]:
    import ctypes  # conda's Pythons are built against kernel headers that lack pidfd_open

    return ctypes.CDLL(None).syscall


class ExitWatch:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._numbers: dict[int, int] = {}  # by pidfd

    def fileno(self) -> int:
        return self._epoll.fileno()

    def watch(self, number: int, pid: int) -> None:
        pidfd = _pidfd_open(pid)
        self._numbers[pidfd] = number  # first: the event can come before `register` returns
        try:
            self._epoll.register(pidfd, select.EPOLLIN)
        except OSError:
            self._forget(pidfd)
            raise

    def collect(self) -> list[int]:
        exited = [pidfd for pidfd, _ in self._epoll.poll(0)]
        for pidfd in exited:
            self._epoll.unregister(pidfd)
        return [self._forget(pidfd) for pidfd in exited]

    def close(self) -> None:
        self._epoll.close()
        for pidfd in list(self._numbers):
            self._forget(pidfd)

    def _forget(self, pidfd: int) -> int:
        number = self._numbers.pop(pidfd)
        os.close(pidfd)
        return number
