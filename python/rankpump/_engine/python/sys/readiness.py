"""Waits for all pipes and exits at once, with epoll or kqueue."""

import contextlib
import errno
import fcntl
import os
import selectors
import sys

assert sys.platform != "win32"

from rankpump._engine.python.sys.unix import USUAL_SIZE, capacity, read_if_ready
from rankpump._os.descriptors import unread_bytes
from rankpump._os.interruptible import WakeupPipe

if sys.platform == "linux":
    from rankpump._engine.python.sys.exit_pidfd import ExitWatch
else:
    from rankpump._engine.python.sys.exit_kqueue import ExitWatch

_GROWN_SIZE = 256 << 10
_MOST_GROWN = 64  # that is a quarter of an ordinary user's quota for all pipes

_grown: "set[Registered]" = set()


class Registered:
    def __init__(self, selector: selectors.BaseSelector, number: int, descriptor: int) -> None:
        self._selector, self._number, self._descriptor = selector, number, descriptor
        self._listening = False
        self.capacity = capacity(descriptor)
        self._may_grow = True

    def read(self, certain: bool) -> bytes | None:
        data = read_if_ready(self._descriptor, self.capacity or USUAL_SIZE)
        if sys.platform == "linux" and data:
            self._fit(len(data))
        return data

    if sys.platform == "linux":

        def _fit(self, size: int) -> None:
            """Enlarges a pipe while it floods, since here a read costs as much as 64 KiB of its bytes do."""
            wanted = self.capacity
            if self.capacity == USUAL_SIZE and size > USUAL_SIZE * 3 // 4 and len(_grown) < _MOST_GROWN:
                wanted = _GROWN_SIZE
            elif self in _grown and size < USUAL_SIZE // 16:
                wanted = USUAL_SIZE
            if wanted != self.capacity and self._may_grow:
                try:
                    if fcntl.fcntl(self._descriptor, fcntl.F_GETPIPE_SZ) != self.capacity:
                        self._may_grow = False  # a rank that has set a size of its own keeps it
                        _grown.discard(self)
                        return
                    self.capacity = fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, wanted)
                except OSError as error:
                    self._may_grow = error.errno == errno.EBUSY  # it has filled again, and cannot shrink yet
                    return
                (_grown.add if wanted == _GROWN_SIZE else _grown.discard)(self)

    def waiting(self) -> int:
        return unread_bytes(self._descriptor)

    def listen(self, wanted: bool) -> None:
        if wanted and not self._listening:
            self._selector.register(self._descriptor, selectors.EVENT_READ, self._number)
        elif self._listening and not wanted:
            self._selector.unregister(self._descriptor)
        self._listening = wanted

    def close(self) -> None:
        self.listen(False)
        _grown.discard(self)
        os.close(self._descriptor)


class Readiness:
    def __init__(self) -> None:
        with contextlib.ExitStack() as opened:
            self._selector = opened.enter_context(selectors.DefaultSelector())
            self._wakeup = opened.enter_context(contextlib.closing(WakeupPipe()))
            self._exits = opened.enter_context(contextlib.closing(ExitWatch()))
            self._selector.register(self._wakeup, selectors.EVENT_READ, self._wakeup)
            self._selector.register(self._exits, selectors.EVENT_READ, self._exits)
            self._opened = opened.pop_all()

    def open(self, number: int, descriptor: int) -> Registered:
        source = Registered(self._selector, number, descriptor)
        try:
            os.set_blocking(descriptor, False)
            source.listen(True)
        except OSError:
            source.close()
            raise
        return source

    def watch(self, number: int, pid: int) -> None:
        self._exits.watch(number, pid)

    def wait(self, timeout: float | None) -> tuple[list[int], list[int]]:
        readable, exited = [], []
        for key, _ in self._selector.select(timeout):
            if key.data is self._wakeup:
                self._wakeup.clear()
            elif key.data is self._exits:
                exited = self._exits.collect()
            else:
                readable.append(key.data)
        return readable, exited

    def wake(self) -> None:
        self._wakeup.wake()

    def close(self) -> None:
        self._opened.close()
