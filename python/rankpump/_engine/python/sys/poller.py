"""What the reader needs of a platform: to wait for many pipes and exits at once, and to read a pipe."""

from typing import Protocol


class Source(Protocol):
    capacity: int
    """How much can gather in it, and then be had by one read. Zero for terminals and sockets."""

    def read(self, certain: bool) -> bytes | None:
        """Reads without waiting. With `certain`, None means that it is empty; without, that a signal will come."""

    def waiting(self) -> int:
        """How many bytes are in the pipe, where that can be known."""

    def listen(self, wanted: bool) -> None:
        """Turns the signals for this pipe on or off."""

    def close(self) -> None: ...


class Poller(Protocol):
    """Waits for many pipes and exits at once. All but `wait` are called with the engine's lock."""

    def open(self, number: int, descriptor: int) -> Source:
        """Owns the descriptor, even if it fails."""

    def watch(self, number: int, pid: int) -> None: ...

    def wait(self, timeout: float | None) -> tuple[list[int], list[int]]:
        """The readable pipes, and the exited processes in the order of their exits."""

    def wake(self) -> None: ...

    def close(self) -> None: ...
