"""`Rank`, as users and sinks see it. `rankpump._pump.rank` implements it."""

from abc import ABC, abstractmethod
from subprocess import Popen
from typing import Any


class Rank(ABC):
    """A handle on one process, or on one pair of pipes or files. A `Pump` makes it."""

    __module__ = "rankpump"

    @property
    @abstractmethod
    def number(self) -> int:
        """Its index in a `Result`."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The label that it was given, else its number."""

    @property
    @abstractmethod
    def process(self) -> Popen[Any] | None:
        """None for pipes and followed files."""

    @property
    @abstractmethod
    def returncode(self) -> int | None:
        """None until it has exited."""

    @abstractmethod
    def wait(self, timeout: float | None = None) -> int | None:
        """Waits until it has exited and its streams are read, and returns its code. Raises `TimeoutError`."""

    @abstractmethod
    async def wait_async(self, timeout: float | None = None) -> int | None:
        """`wait` for asyncio."""

    @abstractmethod
    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates it, goes on reading, and kills it after `timeout` seconds."""

    @abstractmethod
    def write(self, data: bytes | str) -> None:
        """Queues input for it, without waiting for it to read. Text is sent as UTF-8."""

    @abstractmethod
    def close_stdin(self) -> None:
        """Sends EOF after the input that is queued."""

    @abstractmethod
    def finish(self, returncode: int | None = None) -> None:
        """Says that the writer of its followed files is done. It ends when what they hold now is read."""

    def __repr__(self) -> str:
        return f"Rank(number={self.number}, label={self.label!r}, returncode={self.returncode})"
