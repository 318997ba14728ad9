"""What happens in a run, as a pump publishes it and a log folder records it.

`event` is an event's name in the record, and the record's writer fills in `time`.
"""

from typing import Literal, NamedTuple


class Message(NamedTuple):
    """A warning, or a line of the launcher's own."""

    text: str
    event: Literal["message"] = "message"
    time: float = 0.0


class Signalled(NamedTuple):
    signal: str  # its name
    to: Literal["launcher", "ranks"]  # it came from outside, or the launcher passed it on
    number: int | None = None  # format 1 lacks these two
    attempt: int | None = None
    event: Literal["signal"] = "signal"
    time: float = 0.0


class StopBegan(NamedTuple):
    ranks: list[int]
    event: Literal["stop"] = "stop"
    time: float = 0.0


class LauncherFailed(NamedTuple):
    """The ranks did not start or get ready, or an exception has ended the launcher."""

    attempt: int
    text: str
    returncode: int = 1
    event: Literal["error"] = "error"
    time: float = 0.0


class SchedulerSaid(NamedTuple):
    """Slurm has ended the job, for this reason."""

    attempt: int
    text: str
    event: Literal["scheduler"] = "scheduler"
    time: float = 0.0


PumpEvent = Message | Signalled | StopBegan | LauncherFailed | SchedulerSaid
