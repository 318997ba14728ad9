"""`Rank`, as its user sees it. _pump/rank.py has the implementation."""

import subprocess
from abc import ABC, abstractmethod
from typing import Any, Literal

Milestone = Literal["end", "exit"]
"""A rank has exited when its process has gone. It has ended when its output is read too."""
MILESTONES = ("end", "exit")


class Rank(ABC):
    """A handle on one process, or on one pair of pipes or files. A `Pump` returns it when it adds a rank.

    A rank has exited when its exit code is known. One from `add_pipes` has also exited at EOF, even without a code. A
    rank has ended when its streams are read to their end too, and any `Capture` or `Handshake` has all of its output.
    Other sinks may still be behind: `Pump.wait` waits for those.
    """

    __module__ = "rankpump"
    _key = 0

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
    def host(self) -> str:
        """The name of the machine that it runs on, as {host} in a prefix shows it."""

    @property
    @abstractmethod
    def process(self) -> subprocess.Popen[Any] | None:
        """Its `Popen`, or None for pipes and followed files.

        For a rank on another host, and for a worker of `multiprocessing`, it may be a stand-in that has only `args`,
        `pid`, `returncode`, `poll()`, `wait()` and the calls that send signals.
        """

    @property
    @abstractmethod
    def pid(self) -> int | None:
        """The id of its process. None for pipes and followed files."""

    @property
    @abstractmethod
    def returncode(self) -> int | None:
        """None until it has exited, and if its code is not known."""

    @abstractmethod
    def wait(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        """Waits until it has exited and its streams are read, and returns its code.

        It also waits until the rank's own sinks have its output, and raises `SinkError` if one of those has failed.
        Raises `TimeoutError` if `timeout` runs out.

        With `until="exit"` it returns at the exit, even while a descendant holds a pipe open.
        """

    @abstractmethod
    async def wait_async(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        """`wait` for asyncio."""

    @abstractmethod
    def stop(self, timeout: float | None = 30.0, *, wait: bool = True) -> None:
        """As `Pump.stop`, for this rank alone."""

    @abstractmethod
    def write(self, data: bytes | str) -> None:
        """Queues input for it, without waiting for it to read. Text is sent as UTF-8."""

    @abstractmethod
    def close_stdin(self) -> None:
        """Sends EOF after the input that is queued."""

    @abstractmethod
    def finish(self, returncode: int | None = None) -> None:
        """Tells the pump that the writer of these pipes or files has exited, and with which code, if you know it.

        It is for a rank from `add_pipes` or `follow`, and returns at once. Followed files end when what they hold now
        is read, so do not delete them before the rank has ended. Pipes end at EOF, or after the pump's grace.
        """

    @abstractmethod
    def forget(self) -> None:
        """Drops a rank that has ended from the pump, from any `Capture` and from later results, and frees its number.

        How it ended still counts for the outcome, so give it its code first.
        A later rank with the same log name appends to its logs. It raises `StateError` if the rank has not ended.
        """

    def __repr__(self) -> str:
        return f"Rank(number={self.number}, label={self.label!r}, returncode={self.returncode})"


def key_of(rank: Rank) -> int:
    """Tells it from another rank of its pump that has had the same number."""
    return rank._key
