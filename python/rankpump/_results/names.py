"""The public classes that every layer must be able to name: the plain exceptions, `Sink` and `Rank`."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from rankpump._util import deferred

Milestone = Literal["end", "exit"]
"""A rank has exited when its process has gone. It has ended when its output is read too."""
MILESTONES = ("end", "exit")


class Error(Exception):
    """The base of rankpump's own exceptions."""

    __module__ = "rankpump"


class StateError(Error, RuntimeError):
    """The call does not fit the moment: after `close`, in a forked child, or inside a sink."""


class NotInitializedError(Error, RuntimeError):
    """The `Job` has no ranks to act on: no `reconfigure` has succeeded, or one is under way."""

    __module__ = "rankpump"


class HandshakeError(Error):
    """Some ranks did not print their marker. `missing` has their numbers."""

    __module__ = "rankpump"
    missing: list[int]
    timed_out: bool


class Sink:
    """The base of all sinks, for annotations. It is not for subclassing: use a `Callback`."""

    __module__ = "rankpump"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A sink is pickled as its name, so that a result or an error can go to another process."""
        return str, (repr(self),)


class Rank(ABC):
    """A handle on one process, or on one pair of pipes or files. A `Pump` makes it."""

    __module__ = "rankpump"
    _key = 0  # tells it from another rank of its pump that has had the same number
    _is_forgotten = False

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
    def process(self) -> "deferred.subprocess.Popen[Any] | None":
        """None for pipes and followed files. For a worker of `multiprocessing`, a stand-in with no pipes."""

    @property
    @abstractmethod
    def pid(self) -> int | None:
        """The id of its process. None for pipes and followed files."""

    @property
    @abstractmethod
    def returncode(self) -> int | None:
        """None until it has exited."""

    @abstractmethod
    def wait(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        """Waits until it has exited and its streams are read, and returns its code. Raises `TimeoutError`.

        With `until="exit"` it returns at the exit, even while a descendant holds a pipe open.
        """

    @abstractmethod
    async def wait_async(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        """`wait` for asyncio."""

    @abstractmethod
    def stop(self, timeout: float | None = 5.0, *, wait: bool = True) -> None:
        """Terminates it, goes on reading, and kills it after `timeout` seconds.

        With `wait=False` it returns at once, and the stop goes on.
        """

    @abstractmethod
    def write(self, data: bytes | str) -> None:
        """Queues input for it, without waiting for it to read. Text is sent as UTF-8."""

    @abstractmethod
    def close_stdin(self) -> None:
        """Sends EOF after the input that is queued."""

    @abstractmethod
    def finish(self, returncode: int | None = None) -> None:
        """For a rank from `add_pipes` or `follow`: says that its writer has exited, and with which code, if known.

        Followed files end when what they hold now is read. Pipes end at EOF, or after the pump's grace.
        """

    @abstractmethod
    def forget(self) -> None:
        """Drops a rank that has ended from the pump, its captures and later results, and frees its number.

        A later rank with the same log name appends to its logs. It raises `RuntimeError` if the rank has not ended.
        """

    def __repr__(self) -> str:
        return f"Rank(number={self.number}, label={self.label!r}, returncode={self.returncode})"
