"""The lines of a launcher's record: the pump's own events, from _model/events.py, and those that a log folder adds."""

import json
from types import EllipsisType
from typing import Literal, NamedTuple, get_args

from rankpump._logdir.format import codec
from rankpump._logdir.format.codec import Count, IfSet, Inline, Seconds, UnixTime
from rankpump._logdir.format.ranks import StoredEvidence, StoredRank
from rankpump._logdir.format.result_file import StoredOutcome
from rankpump._model.events import PumpEvent
from rankpump._model.outcome import Silence


class RunBegan(NamedTuple):
    format: int
    run: str
    version: str
    host: str
    pid: int
    process: str | None
    nodes: Count
    start: UnixTime  # the index's ticks count from here
    limit: Count | None
    slurm_job: IfSet[str | None] = None
    event: Literal["run"] = "run"
    time: float = 0.0


class AttemptBegan(NamedTuple):
    attempt: Count
    command: list[str] | None
    size: IfSet[Count | None] = None  # how many ranks a job's launcher has set out to start
    event: Literal["attempt"] = "attempt"
    time: float = 0.0


class LogEntry(NamedTuple):
    stream: str
    number: Count  # by which the index and the other events name it
    path: str
    offset: Count


class RankStarted(NamedTuple):
    attempt: Count
    rank: Count
    local_rank: Count
    label: str
    host: str | None
    pid: int | None
    logs: list[LogEntry]
    command: IfSet[list[str] | EllipsisType | None] = ...  # only if it is not the attempt's
    event: Literal["rank"] = "rank"
    time: float = 0.0


class WriteRefused(NamedTuple):
    number: Count
    offset: Count
    size: Count
    cause: str
    event: Literal["gap"] = "gap"
    time: float = 0.0


class LogEmptied(NamedTuple):
    number: Count
    offset: Count  # in the stream: that of the first byte that the file still has
    position: Count  # where that byte is in the file
    event: Literal["emptied"] = "emptied"
    time: float = 0.0


class LogRemade(NamedTuple):
    """A deleted log was made again, and its offsets began afresh. Only format 1 has this event."""

    number: Count
    event: Literal["remade"] = "remade"
    time: float = 0.0


class RankFinished(NamedTuple):
    attempt: Count
    end: Inline[StoredRank]
    order: Count
    diagnosis: StoredEvidence | None
    event: Literal["exit"] = "exit"
    time: float = 0.0


class RankDropped(NamedTuple):
    attempt: Count
    rank: Count
    event: Literal["forget"] = "forget"
    time: float = 0.0


class AttemptEnded(NamedTuple):
    attempt: Count
    end: Inline[StoredOutcome]
    hung_after: Seconds | None
    report: str | None
    silent_for: IfSet[Seconds | None] = None  # before a stop that had another reason
    progress: IfSet[str] = ""
    event: Literal["result"] = "result"
    time: float = 0.0

    def silence(self) -> Silence | None:
        seconds = self.hung_after or self.silent_for
        return Silence(seconds, bool(self.hung_after), self.progress) if seconds else None


class RunEnded(NamedTuple):
    event: Literal["end"] = "end"
    time: float = 0.0


LogEvent = WriteRefused | LogEmptied | LogRemade
StoredEvent = (
    PumpEvent | LogEvent | RunBegan | AttemptBegan | RankStarted | RankFinished | RankDropped | AttemptEnded | RunEnded
)
_BY_NAME: dict[str, type[StoredEvent]] = {kind._field_defaults["event"]: kind for kind in get_args(StoredEvent)}


class _Heading(NamedTuple):
    time: UnixTime
    event: str


def encode_event(event: StoredEvent) -> bytes:
    return json.dumps(codec.to_json(_Heading(event.time, event.event)) | codec.to_json(event)).encode() + b"\n"


def decode_event(line: bytes) -> StoredEvent | None:
    """Reads one line. None for an event of a later release. Raises `ValueError` with the cause of any damage."""
    name = codec.from_json(_Heading, fields := codec.parse(line)).event
    return codec.from_json(_BY_NAME[name], fields) if name in _BY_NAME else None
