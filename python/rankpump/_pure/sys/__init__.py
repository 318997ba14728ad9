"""Everything in the Python engine that depends on the platform."""

from __future__ import annotations

import sys
from typing import Protocol

if sys.platform == "win32":
    from rankpump._pure.sys.windows import BlockingPipe, adopt, write_some
else:
    from rankpump._pure.sys.unix import BlockingPipe, adopt, write_some

__all__ = ["BlockingPipe", "Poller", "Source", "adopt", "poller", "write_some"]


class Source(Protocol):
    capacity: int
    """How much can gather in it, and then be had by one read. Zero for terminals and sockets."""

    def read(self, certain: bool) -> bytes | None:
        """Never waits. With `certain`, None means that the pipe is empty; without, only that a signal will come."""

    def waiting(self) -> int:
        """How many bytes are in the pipe, where that can be known."""

    def listen(self, wanted: bool) -> None:
        """Turns the signals for this pipe on or off."""

    def close(self) -> None: ...


class Poller(Protocol):
    """All but `wait` are called with the engine's lock."""

    def open(self, number: int, descriptor: int) -> Source:
        """Owns the descriptor, even if it fails."""

    def watch(self, number: int, pid: int) -> None: ...

    def wait(self, timeout: float | None) -> tuple[list[int], list[int]]:
        """The readable pipes, and the exited processes in the order of their exits."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


def poller(thread_reader: bool) -> Poller:
    if sys.platform != "win32" and not thread_reader:
        from rankpump._pure.sys.readiness import Readiness

        return Readiness()
    from rankpump._pure.sys.threads import Threads

    return Threads()
