"""What one launcher's record says, read as far as it has been written."""

import contextlib
import io
import os
import time
from collections import defaultdict
from typing import Literal

from rankpump._logdir import folder_format
from rankpump._logdir.folder_format import SILENT_AFTER, Fields
from rankpump._logdir.reading.folder import Folder
from rankpump._logdir.secrets import Secrets, mask_line
from rankpump._model.exit_codes import signal_in_format_1
from rankpump._model.time_index import TICKS_PER_SECOND
from rankpump._os import liveness

State = Literal["running", "ended", "died", "silent"]
"""A silent launcher has given no sign of life for a minute, and is on a host whose processes we cannot see."""

_LONGEST_EVENT = 16 << 20
_BLOCK = 1 << 16
_QUOTING_FIELDS = ("text", "report", "diagnosis")
_NOT_TOLD = ("rank", "gap", "emptied", "remade", "forget", "end")


class LogInfo:
    """One stream's log in one attempt. An offset is a byte's position in the file, until that file is emptied."""

    def __init__(self, rank: Fields, log: Fields, folder: Folder) -> None:
        self.rank = rank  # its "rank" event
        self.name: str = log["stream"]
        self.number: int = log["number"]
        self.path = os.path.join(folder.path, *log["path"].split("/") if log["path"][:1] != "/" else [log["path"]])
        self.offset: int = log["offset"]  # of this rank's first byte
        self.kept_from: int = self.offset  # the offset of the first byte that the file still has
        self.shift: int = 0  # by how much an offset exceeds its byte's position in the file
        self.end: int | None = None  # the position from which the file has a later run's bytes
        self.next_offset: int | None = None  # where those of a later rank of this run begin, if this one was forgotten
        self.remade_at = 0  # in format 1, the tick at which the file was made again, and offsets began afresh
        self.gaps: list[Fields] = []  # the last "gap" event for each offset, in order
        self.receipt: Fields | None = None  # from its rank's "exit" event
        self.is_forgotten = False

    def first_position(self) -> int:
        return self.kept_from - self.shift


class AttemptRecord:
    def __init__(self) -> None:
        self.start: Fields | None = None  # its "attempt" event
        self.ranks: dict[int, Fields] = {}  # each rank's "rank" event
        self.exits: dict[int, Fields] = {}  # each rank's last "exit" event
        self.forgotten: list[Fields] = []  # the "exit" events of the ranks that were removed from `ranks` and `exits`
        self.result: Fields | None = None  # its last "result" event
        self.error: Fields | None = None  # its first "error" event
        self.signal: Fields | None = None  # its first "signal" event that went to the launcher


class LauncherRecord:
    def __init__(self, folder: Folder, run: str, node: int | None) -> None:
        self.folder, self.run, self.node = folder, run, node
        self.header: Fields = {}  # its "run" event
        self.state: State = "running"
        self.last_sign = 0.0  # when it was last known to be alive
        self._lead = 0.0  # of the run's times over the system's clock, if that has been set back
        self.is_damaged = self.has_limit = False
        self.attempts: dict[int, AttemptRecord] = defaultdict(AttemptRecord)
        self.logs: dict[int, LogInfo] = {}  # by number
        self.story: list[Fields] = []  # the events that are told between the lines, each with its "attempt"
        self._latest_attempt, self._secrets = 0, Secrets()
        self._logs_by_path: dict[str, list[LogInfo]] = defaultdict(list)
        self._path = folder_format.events_path(folder.path, run, node)
        self._position = self._line_count = 0  # of what has been read
        self._last_line = b""
        self._has_end = False

    def refresh(self) -> None:
        if self.state in ("ended", "died"):
            return
        self._read_on()
        if (is_alive := liveness.is_alive(self.header.get("process"))) is False:
            self._read_on()  # it may have ended well since the first look
        if self._has_end:
            self.state = "ended"
            return
        path = folder_format.sign_path(self.folder.path, self.run, self.node)
        with contextlib.suppress(OSError), self.folder.open(path) as file:
            if sign := folder_format.read_sign(file):
                self.last_sign = max(self.last_sign, sign.time)
                self._lead = max(0.0, sign.time - (sign.system_time or sign.time))
        if is_alive is None:
            self.state = "running" if self.now() < self.last_sign + SILENT_AFTER else "silent"
        else:
            self.state = "running" if is_alive else "died"

    def now(self) -> float:
        """The time that it would give a line, if it runs."""
        return time.time() + self._lead

    def apply(self, event: Fields) -> None:
        kind, is_told = event["event"], event["event"] not in _NOT_TOLD
        self._mask(event)
        self.last_sign = max(self.last_sign, event["time"])
        if kind == "run":
            is_told, self.header, self.has_limit = not self.header, event, bool(event["limit"])
        elif kind == "attempt":
            is_told, self.attempts[event["attempt"]].start = not self.attempts[event["attempt"]].start, event
            self._latest_attempt = event["attempt"]
        elif kind == "rank":
            self.attempts[event["attempt"]].ranks[event["rank"]] = event
            event["logs"] = [log for log in event["logs"] if log["stream"] in ("stdout", "stderr")]
            for log in event["logs"]:
                if log["number"] not in self.logs:
                    self._add_log(LogInfo(event, log, self.folder))
        elif kind in ("gap", "emptied", "remade") and event["number"] in self.logs:
            self._apply_to_log(self.logs[event["number"]], event)
        elif kind == "exit":
            if type(event.get("signal")) is not str:
                is_old, is_from_linux = self.header.get("format") == 1, bool(self.header.get("process"))
                event["signal"] = signal_in_format_1(event["returncode"], is_from_linux) if is_old else ""
            exits = self.attempts[event["attempt"]].exits
            is_told = event["rank"] not in exits
            # The event that is in `story` already is updated, so that a late `finish(code)` shows there.
            told = exits.setdefault(event["rank"], event)
            told.update(event, time=told["time"])
            for info in self._logs_of(event):
                info.receipt = event[info.name]
        elif kind == "forget":
            record = self.attempts[event["attempt"]]
            for info in self._logs_of(event):
                info.is_forgotten = True
            record.ranks.pop(event["rank"], None)
            record.forgotten += filter(None, [record.exits.pop(event["rank"], None)])
        elif kind == "result":
            self.attempts[event["attempt"]].result = event
        elif kind == "error":
            record = self.attempts[event["attempt"]]
            is_told, record.error = not record.error, record.error or event
        elif kind == "signal" and event["to"] == "launcher":
            attempt = event.get("attempt")  # format 1 does not name it
            record = self.attempts[attempt if type(attempt) is int else self._latest_attempt]
            record.signal = record.signal or event
        elif kind == "end":
            self._has_end = True
        if is_told:
            event.setdefault("attempt", self._latest_attempt)
            self.story.append(event)

    def _mask(self, event: Fields) -> None:
        """Format 1 has stored secrets."""
        if event["event"] in ("attempt", "rank") and folder_format.fault_in(event.get("command"), [str]) is None:
            event["command"] = self._secrets.mask_command(event["command"])
        elif event["event"] == "error":
            event["text"] = mask_line(event["text"])
        event.update({name: self._secrets.mask_repeats(event[name]) for name in _QUOTING_FIELDS if name in event})

    def _logs_of(self, event: Fields) -> list[LogInfo]:
        added = self.attempts[event["attempt"]].ranks.get(event["rank"], {"logs": []})
        return [self.logs[log["number"]] for log in added["logs"]]

    def _apply_to_log(self, log: LogInfo, event: Fields) -> None:
        if event["event"] == "gap":
            if log.gaps and log.gaps[-1]["offset"] == event["offset"]:
                log.gaps.pop()
            log.gaps.append(event)
            return
        if event["event"] == "emptied":
            log.kept_from, log.shift = event["offset"], event["offset"] - event["position"]
        else:
            log.offset, log.kept_from, log.remade_at = 0, 0, int(event["time"] * TICKS_PER_SECOND)
        sharers = self._logs_by_path[log.path]
        for earlier in sharers[: sharers.index(log)]:
            earlier.end = log.first_position()

    def _add_log(self, log: LogInfo) -> None:
        """If it begins before an earlier rank's end, the file was deleted in between, with that rank's bytes."""
        for earlier in reversed(self._logs_by_path[log.path]):
            if earlier.next_offset is not None and earlier.next_offset <= log.offset:
                break
            earlier.next_offset = log.offset
        self._logs_by_path[log.path].append(log)
        self.logs[log.number] = log

    def _read_on(self) -> None:
        """A last line without its end is being written, or was cut short. Either way it is left."""
        with contextlib.suppress(OSError), io.BufferedReader(self.folder.open(self._path), _BLOCK) as file:  # type: ignore[type-var]
            file.seek(self._position - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # the record was deleted, and has begun again
                self._position = self._line_count = file.seek(0)
            while (line := file.readline(_LONGEST_EVENT)).endswith(b"\n") or len(line) == _LONGEST_EVENT:
                self._position, self._line_count, self._last_line = (
                    self._position + len(line),
                    self._line_count + 1,
                    line,
                )
                self._take(line)

    def _take(self, line: bytes) -> None:
        if self._line_count == 1 and (newer := folder_format.newer_format(line)):
            self.is_damaged = True
            self.folder.complain(self._path, newer)
        try:
            if line.strip() and (event := folder_format.decode_event(line)):
                self.apply(event)
        except ValueError as error:
            self.is_damaged = True
            self.folder.complain(self._path, f"line {self._line_count} is damaged: {error}")
