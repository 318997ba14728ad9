"""What one launcher's record says, read as far as it has been written."""

import contextlib
import io
import os
import time
from collections import defaultdict
from typing import Literal, NamedTuple

from rankpump._logdir.format import paths
from rankpump._logdir.format.events import (
    AttemptBegan,
    AttemptEnded,
    LogEmptied,
    LogEntry,
    LogEvent,
    LogRemade,
    RankDropped,
    RankFinished,
    RankStarted,
    RunBegan,
    RunEnded,
    StoredEvent,
    WriteRefused,
    decode_event,
)
from rankpump._logdir.format.ranks import StoredReceipt
from rankpump._logdir.format.result_file import newer_format
from rankpump._logdir.reading.folder import Folder
from rankpump._logdir.secrets import Secrets, mask_line
from rankpump._logdir.sign_of_life import SILENT_AFTER, read_sign
from rankpump._model.events import LauncherFailed, Message, SchedulerSaid, Signalled
from rankpump._model.time_index import TICKS_PER_SECOND
from rankpump._os import liveness
from rankpump._state.rank_state import STREAMS

LauncherState = Literal["running", "ended", "died", "silent"]
"""A silent launcher has given no sign of life for a minute, and is on a host whose processes we cannot see."""

_LONGEST_EVENT = 16 << 20
_BLOCK = 1 << 16


class LogInfo:
    """One stream's log in one attempt. An offset is a byte's position in the file, until that file is emptied."""

    def __init__(self, rank: RankStarted, log: LogEntry, folder: Folder) -> None:
        self.rank, self.name, self.number = rank, log.stream, log.number
        self.path = os.path.join(folder.path, *log.path.split("/") if log.path[:1] != "/" else [log.path])
        self.offset = log.offset  # of this rank's first byte
        self.kept_from = self.offset  # the offset of the first byte that the file still has
        self.shift = 0  # by how much an offset exceeds its byte's position in the file
        self.end: int | None = None  # the position from which the file has a later run's bytes
        self.next_offset: int | None = None  # where those of a later rank of this run begin, if this one was forgotten
        self.remade_at = 0  # in format 1, the tick at which the file was made again, and offsets began afresh
        self.gaps: list[WriteRefused] = []  # the last for each offset, in order
        self.receipt: StoredReceipt | None = None  # once its rank has finished
        self.is_forgotten = False

    def first_position(self) -> int:
        return self.kept_from - self.shift


class AttemptRecord:
    def __init__(self) -> None:
        self.start: AttemptBegan | None = None
        self.ranks: dict[int, RankStarted] = {}
        self.exits: dict[int, RankFinished] = {}  # each rank's last, with the time of its first
        self.places_in_story: dict[int, int] = {}  # of those
        self.forgotten: list[RankFinished] = []  # of the ranks that were removed from `ranks` and `exits`
        self.result: AttemptEnded | None = None  # the last
        self.error: LauncherFailed | None = None  # the first
        self.signal: Signalled | None = None  # the first that went to the launcher
        self.scheduler_reason = ""


class StoryEntry(NamedTuple):
    event: StoredEvent
    attempt: int
    node: int | None


class LauncherRecord:
    def __init__(self, folder: Folder, run: str, node: int | None) -> None:
        self.folder, self.run, self.node = folder, run, node
        self.header: RunBegan | None = None
        self.state: LauncherState = "running"
        self.last_sign = 0.0  # when it was last known to be alive
        self._lead = 0.0  # of the run's times over the system's clock, if that has been set back
        self.is_damaged = self.has_limit = False
        self.attempts: dict[int, AttemptRecord] = defaultdict(AttemptRecord)
        self.logs: dict[int, LogInfo] = {}  # by number
        self.story: list[StoryEntry] = []  # the events that are told between the lines
        self._latest_attempt, self._secrets = 0, Secrets()
        self._logs_by_path: dict[str, list[LogInfo]] = defaultdict(list)
        self._path = paths.events_path(folder.path, run, node)
        self._position = self._line_count = 0  # of what has been read
        self._last_line = b""
        self._has_end = False

    def refresh(self) -> None:
        if self.state in ("ended", "died"):
            return
        self._read_on()
        if (is_alive := liveness.is_alive(self.header.process if self.header else None)) is False:
            self._read_on()  # it may have ended well since the first look
        if self._has_end:
            self.state = "ended"
            return
        path = paths.sign_path(self.folder.path, self.run, self.node)
        with contextlib.suppress(OSError), self.folder.open(path) as file:
            if sign := read_sign(file):
                self.last_sign = max(self.last_sign, sign.time)
                self._lead = max(0.0, sign.time - (sign.system_time or sign.time))
        if is_alive is None:
            self.state = "running" if self.now() < self.last_sign + SILENT_AFTER else "silent"
        else:
            self.state = "running" if is_alive else "died"

    def now(self) -> float:
        """The time that it would give a line, if it runs."""
        return time.time() + self._lead

    def apply(self, event: StoredEvent) -> None:
        self.last_sign = max(self.last_sign, event.time)
        match event := self._masked(event):
            case RunBegan():
                self._tell(event, unless=self.header)
                self.header, self.has_limit = event, bool(event.limit)
            case AttemptBegan():
                self._tell(event, unless=self.attempts[event.attempt].start)
                self.attempts[event.attempt].start, self._latest_attempt = event, event.attempt
            case RankStarted():
                self._add_rank(event._replace(logs=[log for log in event.logs if log.stream in STREAMS]))
            case WriteRefused() | LogEmptied() | LogRemade():
                if event.number in self.logs:
                    self._apply_to_log(self.logs[event.number], event)
            case RankFinished():
                self._add_exit(event)
            case RankDropped():
                record = self.attempts[event.attempt]
                for log in self.logs_of(event.attempt, event.rank):
                    log.is_forgotten = True
                record.ranks.pop(event.rank, None)
                record.forgotten += filter(None, [record.exits.pop(event.rank, None)])
            case AttemptEnded():
                self.attempts[event.attempt].result = event
                self._tell(event)
            case LauncherFailed():
                record = self.attempts[event.attempt]
                self._tell(event, unless=record.error)
                record.error = record.error or event
            case Signalled(to="launcher"):
                record = self.attempts[self._latest_attempt if event.attempt is None else event.attempt]
                record.signal = record.signal or event
                self._tell(event)
            case SchedulerSaid():
                self.attempts[event.attempt].scheduler_reason = event.text
                self._tell(event)
            case RunEnded():
                self._has_end = True
            case _:
                self._tell(event)

    def logs_of(self, attempt: int, rank: int) -> list[LogInfo]:
        started = self.attempts[attempt].ranks.get(rank)
        return [self.logs[log.number] for log in started.logs] if started else []

    def _tell(self, event: StoredEvent, unless: StoredEvent | None = None) -> None:
        """Adds it to the story, unless there is an earlier one that it repeats."""
        attempt = getattr(event, "attempt", None)
        if not unless:
            self.story.append(StoryEntry(event, self._latest_attempt if attempt is None else attempt, self.node))

    def _masked(self, event: StoredEvent) -> StoredEvent:
        """Masks secrets, since format 1 has stored them."""
        match event:
            case AttemptBegan(command=list(words)) | RankStarted(command=list(words)):
                return event._replace(command=self._secrets.mask_command(words))
            case LauncherFailed():
                return event._replace(text=self._secrets.mask_repeats(mask_line(event.text)))
            case Message():
                return event._replace(text=self._secrets.mask_repeats(event.text))
            case AttemptEnded():
                return event._replace(report=self._secrets.mask_repeats(event.report))
            case RankFinished():
                return event._replace(diagnosis=self._secrets.mask_repeats(event.diagnosis))
        return event

    def _add_rank(self, event: RankStarted) -> None:
        self.attempts[event.attempt].ranks[event.rank] = event
        for log in event.logs:
            if log.number not in self.logs:
                self._add_log(LogInfo(event, log, self.folder))

    def _add_exit(self, event: RankFinished) -> None:
        """Records an exit. A rank's second replaces its first, so that a late `finish(code)` shows."""
        record, rank = self.attempts[event.attempt], event.end.rank
        if self.header and self.header.format == 1:
            event = event._replace(end=event.end.with_signal_of_format_1(is_from_linux=bool(self.header.process)))
        if first := record.exits.get(rank):
            event = event._replace(time=first.time)
            self.story[record.places_in_story[rank]] = StoryEntry(event, event.attempt, self.node)
        else:
            record.places_in_story[rank] = len(self.story)
            self._tell(event)
        record.exits[rank] = event
        for log in self.logs_of(event.attempt, rank):
            log.receipt = event.end.receipts().get(log.name)

    def _apply_to_log(self, log: LogInfo, event: LogEvent) -> None:
        if isinstance(event, WriteRefused):
            if log.gaps and log.gaps[-1].offset == event.offset:
                log.gaps.pop()
            log.gaps.append(event)
            return
        if isinstance(event, LogEmptied):
            log.kept_from, log.shift = event.offset, event.offset - event.position
        else:
            log.offset, log.kept_from, log.remade_at = 0, 0, int(event.time * TICKS_PER_SECOND)
        sharers = self._logs_by_path[log.path]
        for earlier in sharers[: sharers.index(log)]:
            earlier.end = log.first_position()

    def _add_log(self, log: LogInfo) -> None:
        """Adds a log. If it begins before an earlier rank's end, the file was deleted in between."""
        for earlier in reversed(self._logs_by_path[log.path]):
            if earlier.next_offset is not None and earlier.next_offset <= log.offset:
                break
            earlier.next_offset = log.offset
        self._logs_by_path[log.path].append(log)
        self.logs[log.number] = log

    def _read_on(self) -> None:
        """Reads the new events. It leaves a last line without an end, which is being written or was cut short."""
        with contextlib.suppress(OSError), io.BufferedReader(self.folder.open(self._path), _BLOCK) as file:  # type: ignore[type-var]
            file.seek(self._position - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # the record was deleted, and has begun again
                self._position = self._line_count = file.seek(0)
            while (line := file.readline(_LONGEST_EVENT)).endswith(b"\n") or len(line) == _LONGEST_EVENT:
                self._position += len(line)
                self._line_count, self._last_line = self._line_count + 1, line
                self._take(line)

    def _take(self, line: bytes) -> None:
        if self._line_count == 1 and (newer := newer_format(line)):
            self.is_damaged = True
            self.folder.complain(self._path, newer)
        try:
            if line.strip() and (event := decode_event(line)):
                self.apply(event)
        except ValueError as error:
            self.is_damaged = True
            self.folder.complain(self._path, f"line {self._line_count} is damaged: {error}")
