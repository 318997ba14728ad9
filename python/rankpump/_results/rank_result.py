"""What became of one rank and of its streams."""

import functools
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from rankpump._diagnosis.ending import Ending
    from rankpump._diagnosis.stacks import Stack

_Record = TypeVar("_Record", bound="Frozen")

TAIL_SIZE = 4096
ORDER_UNKNOWN = -1
"""The `_exit_order` of a rank from a folder that has no record of events."""

Killer = Literal["memory", "launcher"]
"""Who is known to have sent a SIGKILL that was not part of a stop."""


class Frozen:
    """A read-only record; `dataclasses` is slow to import. Fields without an underscore are compared and shown."""

    def __init__(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def _public(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def __getstate__(self) -> dict[str, object]:
        """Without cached properties."""
        is_cached = (isinstance(getattr(type(self), name, None), functools.cached_property) for name in self.__dict__)
        return {name: value for (name, value), skip in zip(self.__dict__.items(), is_cached, strict=True) if not skip}

    def _with(self: _Record, **changes: object) -> _Record:
        return type(self)(**self.__getstate__() | changes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._public() == other._public()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._public().items())})"


class Receipt(Frozen):
    """What was read from one stream."""

    __module__ = "rankpump"
    bytes_read: int
    """How many bytes were read in all."""
    tail: bytes
    """The last 4 KiB."""
    idle: float
    """Seconds since the last byte, or since the rank was added."""
    reason: Literal["eof", "grace", "closed", "missing", "gap", "error"] | None
    """Why reading ended, or None while it goes on.

    - "eof": every writer closed the pipe, or a followed file was finished.
    - "grace": a descendant still held the pipe open when the grace ran out.
    - "closed": the pump was closed.
    - "missing": a followed file never appeared.
    - "gap": a followed file was finished, but had been truncated or replaced before all of it was known to be read.
    - "error": a read failed, and a warning says why.
    """


class RankResult(Frozen):
    """One rank's part of a `Result`."""

    __module__ = "rankpump"
    rank: int
    """Its number."""
    label: str
    """The label that it was given, else its number."""
    host: str | None
    """Where it ran. None if the job has only this machine."""
    returncode: int | None
    """Its exit code, or -N if signal N killed it. None if that is not known."""
    stopped: bool
    """It was still running when its launcher told it to end. So code 0 does not say that its work is done."""
    killed: bool = False
    """It, or a descendant of it, had not ended when the stop's time ran out, and so got SIGKILL."""
    stdout: Receipt | None
    """What was read from its stdout. None if the pump did not get that stream."""
    stderr: Receipt | None
    """What was read from its stderr. None if the pump did not get that stream, or it was merged into stdout."""
    _key: int = 0  # that of its `Rank`; 0 if it comes from a log folder
    _command: Any
    _running: bool
    _logs: dict[str, str]  # the path of each stream's log file
    _remark: str  # what the report adds to the exit code
    _exit_order: int = 0  # 1 for the rank that exited first; 0 if it has not exited
    _exited_at: float | None = None  # in Unix seconds
    _killer: Killer | None = None
    _signal_name: str | None = None  # of the signal behind its code, if it comes from a log folder
    _outputs: dict[str, tuple[bytes, int, float]] | None = None  # each an `Output`; None if it runs or has succeeded
    _stack_fields: tuple[Any, ...] = ()  # those of a `Stack`; empty if nobody has asked for one
    _ending_fields: tuple[Any, ...] = ()  # those of an `Ending` and its error, if they come from a log folder

    @property
    def error(self) -> str | None:
        """The error that it ended with, whole: a traceback, a fatal signal's dump, a C++ `terminate`, a Rust panic or a
        Julia error. None if it printed none, succeeded or still runs. For a stopped rank, only an error that it printed
        before the stop counts.
        """
        return self._ending.error.text() if self._outputs and self._ending.error else None

    @property
    def stack(self) -> str | None:
        """Where it was when a hang or a timeout stopped it, with ">" at the innermost frame of your own code."""
        return self._stack.text() if self._stack.main else None

    # The diagnosis is imported when it is first needed, since a healthy job needs none.

    @functools.cached_property
    def _ending(self) -> "Ending":
        from rankpump._diagnosis.ending import Ending, Exit, Output, read_ending
        from rankpump._diagnosis.errors import PrintedError

        if self._ending_fields:
            error, *rest = self._ending_fields
            return Ending(error and PrintedError(*error), *rest)
        if not self._outputs:
            return Ending()
        outputs = [Output(*self._outputs[name]) for name in ("stderr", "stdout") if name in self._outputs]
        return read_ending(outputs, Exit(self.returncode, self.stopped, self._stack.is_exiting()))

    @functools.cached_property
    def _stack(self) -> "Stack":
        from rankpump._diagnosis.stacks import Stack

        return Stack(*self._stack_fields)

    def _tail_before_stop(self, stream: str) -> bytes:
        if self._outputs and stream in self._outputs:
            return self._outputs[stream][0][-TAIL_SIZE:]
        return next((receipt.tail for name, receipt in self._receipts() if name == stream), b"")

    def _receipts(self) -> list[tuple[str, Receipt]]:
        return [(name, receipt) for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt]
