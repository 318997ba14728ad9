"""Plays a run back: the bytes of its logs in the order of their reading, with its events between them."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from rankpump._engine.interface import Cursor, IndexRun
from rankpump._logdir.format import paths
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.moments import Moment, date_and_clock, to_seconds
from rankpump._logdir.reading.narration import EventLine, describe_absences, narrate
from rankpump._logdir.reading.record import LauncherRecord, LogInfo
from rankpump._logdir.reading.run import StoredRun
from rankpump._logdir.reading.times import Entry, Times
from rankpump._model.time_index import LENGTH_BITS, LONGEST_ENTRY, TICKS_PER_SECOND, time_of
from rankpump._sinks.selection import Selection, StreamChoice
from rankpump._util import checks

DATA, GAP, END, EVENT, IDLE = range(5)

Item = tuple[int, LogInfo | None, float, bytes]
"""Its kind, its log, its time, and a log's bytes or the words for a gap or an event. IDLE asks a follower to pause."""

POLL = 0.1
"""The seconds that a follower pauses for."""

_NEVER = sys.maxsize
_OF_EVENTS = sys.maxsize  # as an entry's launcher: it makes events sort after the reads of their tick
_ALL_READ_AHEAD, _MOST_READ_AHEAD = 8 << 20, 64 << 10  # for all logs together, and for each


class Choice(NamedTuple):
    """Which lines to play. `Logs.lines` describes the fields."""

    streams: StreamChoice
    selection: Selection  # only `tail` uses it, to count; the caller does the filtering
    since: Moment = None
    until: Moment = None
    tail: int | None = None
    attempt: int | None = None
    follow: bool = False

    def has(self, log: LogInfo) -> bool:
        is_of_attempt = self.attempt in (None, log.rank.attempt)
        return is_of_attempt and self.streams.has(log.rank.rank, log.rank.label, log.name)


class _Events:
    """Tells each event once, in order."""

    def __init__(self, events: list[EventLine]) -> None:
        self._events, self._count_told = events, 0
        # By attempt, the index of its start.
        self.starts = {told.attempt: index for index, told in enumerate(events) if told.is_start}

    def entries(self) -> Iterator[Entry]:
        return ((told.tick, _OF_EVENTS, index, 0, 0) for index, told in enumerate(self._events))

    def tell_through(self, index: int) -> Iterator[Item]:
        """The event at that index, after any earlier ones that have not been told."""
        for told in self._events[self._count_told : index + 1]:
            self._count_told += 1
            yield EVENT, None, told.tick / TICKS_PER_SECOND, told.text.encode()


class Player(NamedTuple):
    """Lets an engine play many entries in one call, if their logs have no gaps. Those entries are not yielded."""

    stream_of: Callable[[LogInfo], int | None]  # the engine's stream, once the log has one
    play: Callable[[IndexRun], int]


class Replay:
    def __init__(self, run: StoredRun, choice: Choice) -> None:
        self._run, self._choice = run, choice
        self.player: Player | None = None
        # By launcher and number, the logs that the player has for now. Their readers' positions are out of date.
        self._cursors: dict[int, dict[int, Cursor | None]] = defaultdict(dict)
        checks.whole_number("tail", 0 if choice.tail is None else choice.tail)
        self.lacks_a_launcher = False  # it has come to the end, and one has died or left no record
        self._times: list[Times] = []  # these two have an item for each of the run's launchers
        self._events_told: list[int] = []
        self._readers: dict[tuple[int, int], LogReader] = {}  # by launcher and number
        self._late: dict[LogReader, float] = {}  # those that lack bytes which the index names, with their time
        self._first_tick, self._last_tick = _ticks_of(run, choice)
        self._first: tuple[int, ...] = (self._first_tick,)  # entries that sort before this are not shown
        self._cut_attempt = -1  # the one in which `tail` begins
        self._starts_midway = choice.since is not None or choice.tail is not None
        log_count = sum(len(launcher.logs) for launcher in run.launchers)
        self._read_ahead = min(_MOST_READ_AHEAD, _ALL_READ_AHEAD // max(1, log_count))

    def __iter__(self) -> Iterator[Item]:
        if self._choice.tail is not None:
            self._go_back(self._choice.tail)
        while not (is_past_the_end := (yield from self._play_on())) and self._choice.follow and self._run.is_running:
            yield IDLE, None, 0.0, b""
            self._run.refresh()
        yield from self._finish(is_past_the_end)

    def _play_on(self) -> Generator[Item, None, bool]:
        """Plays all that the indexes have now. Returns whether it has come to the end of the chosen time."""
        launchers, readers, first, last_tick = self._run.launchers, self._readers, self._first, self._last_tick
        sources: list[Iterator[Entry]] = []
        for which, launcher in enumerate(launchers):
            if which == len(self._times):
                self._times.append(self._run.times(which))
                self._times[which].seek(first[0])
                self._events_told.append(0)
            # A rank is recorded a moment after its first output, so a follower waits for that.
            must_wait = self._choice.follow and launcher.state == "running" and not launcher.is_damaged
            sources.append(self._times[which].forward(launcher.logs if must_wait else None))
        for late, when in list(self._late.items()):
            yield from self._catch_up(late, when)
        events = _Events([told for told in self._new_events() if not self._is_before_first_line(told)])
        sources.append(events.entries())
        try:
            for entry, next_of_others in _merged(sources):
                tick, which, index, number, packed = entry
                if tick > last_tick:
                    return True
                if entry < first:
                    continue
                if which == _OF_EVENTS:
                    yield from events.tell_through(index)
                    continue
                cursors, reader = self._cursors[which], readers.get((which, number))
                if reader and (cursor := cursors.pop(number, None)):
                    reader.take_back(cursor)
                if not (reader := reader or self._new_reader(which, number, packed >> LENGTH_BITS)):
                    if number in launchers[which].logs:
                        cursors[number] = None  # it is not chosen
                elif tick > reader.info.remade_at and not reader.has_ended:
                    yield from self._play_entry(reader, entry, events)
                    if (
                        self.player
                        and (stream := self.player.stream_of(reader.info))
                        and (new := reader.cursor(stream))
                    ):
                        cursors[number] = new
                if self.player and cursors:
                    # The engine stops at another index's next entry. At equal ticks, the lower index goes first.
                    stop_tick = next_of_others[0] + (which < next_of_others[1]) if next_of_others else _NEVER
                    self._times[which].play_on(self.player.play, min(stop_tick, last_tick + 1), cursors)
            return False
        finally:
            self._take_cursors_back()

    def _play_entry(self, reader: LogReader, entry: Entry, events: _Events) -> Iterator[Item]:
        tick, which, _, _, packed = entry
        launcher = self._run.launchers[which]
        # A start comes before its attempt's reads, even in one tick. Only node 0's starts are told, and its clock may
        # differ from the others'.
        if reader.info.rank.attempt in events.starts and not launcher.node:
            yield from events.tell_through(events.starts.pop(reader.info.rank.attempt))
        when, offset, length = time_of(tick), packed >> LENGTH_BITS, packed & LONGEST_ENTRY
        if offset > reader.named_end:
            yield from self._play_untimed(reader, when, offset, launcher)
        reader.named_end = offset + length
        yield from self._catch_up(reader, when)
        if not length and reader.position >= reader.named_end:
            reader.has_ended = True
            yield from self._tell_gaps(reader, when)
            yield END, reader.info, when, b""

    def _take_cursors_back(self) -> None:
        for which, cursors in self._cursors.items():
            for number, cursor in cursors.items():
                if cursor:
                    self._readers[which, number].take_back(cursor)
        self._cursors.clear()

    def _catch_up(self, reader: LogReader, when: float, end: int | None = None) -> Iterator[Item]:
        """Plays a log up to `end`, or what the index has named. Late bytes, as on NFS, are tried again later."""
        self._late.pop(reader, None)
        while reader.position < (stop := end or reader.named_end):
            if reader.info.gaps:
                yield from self._tell_gaps(reader, when)
                stop = reader.next_gap(stop)
            found, data = reader.read(reader.position, stop)
            if found > reader.position:
                yield GAP, reader.info, when, self._describe_skip(reader, found - reader.position).encode()
            reader.position = found + len(data)
            if data:
                yield DATA, reader.info, when, data
            elif reader.position < stop:
                self._late[reader] = when
                return

    def _play_untimed(self, reader: LogReader, when: float, end: int, launcher: LauncherRecord) -> Iterator[Item]:
        """The bytes up to `end` that the index lacks. It rightly lacks those that a live run has just trimmed."""
        yield from self._catch_up(reader, when)
        for item in self._catch_up(reader, when, end) if reader.position >= reader.named_end else ():
            if item[0] == DATA and not (launcher.has_limit and launcher.state == "running"):
                cause = "some of its bytes are not in the index, so they are shown with a later time than their own"
                self._run.folder.complain(reader.info.path, cause)
            yield item

    def _tell_gaps(self, reader: LogReader, when: float) -> Iterator[Item]:
        for size, cause in reader.take_gaps():
            self._run.folder.complain(reader.info.path, f"it lacks output that could not be written ({cause})")
            yield GAP, reader.info, when, f"{_name_bytes(reader.info, size)} are missing here".encode()

    def _describe_skip(self, reader: LogReader, size: int) -> str:
        reader.skipped += size
        if reader.position < reader.info.kept_from:
            cause = "it was emptied, moved or deleted during the run, so it lacks what came before"
        elif reader.has_skipped_more_than_was_trimmed():
            cause = "it lacks more than was trimmed, so a part of it has been deleted"
        else:
            return f"{_name_bytes(reader.info, size)} were trimmed here"
        self._run.folder.complain(reader.info.path, cause)
        return f"{_name_bytes(reader.info, size)} are missing here"

    def _new_events(self) -> list[EventLine]:
        launchers, told = self._run.launchers, self._events_told
        entries = [entry for launcher, count in zip(launchers, told, strict=True) for entry in launcher.story[count:]]
        told[:] = (len(launcher.story) for launcher in launchers)
        chosen = [entry for entry in entries if self._choice.attempt in (None, entry.attempt)]
        return sorted(narrate(chosen, len(launchers) > 1), key=lambda told: told.tick)

    def _is_before_first_line(self, told: EventLine) -> bool:
        """Says whether to skip an event. In the first line's tick, only starts and earlier attempts are skipped."""
        if told.tick != self._first[0]:
            return told.tick < self._first[0]
        return told.attempt < self._cut_attempt or (told.attempt == self._cut_attempt and told.is_start)

    def _new_reader(self, which: int, number: int, offset: int | None) -> LogReader | None:
        """Opens a log if it is chosen. A replay that starts midway begins at the line that has `offset` in it."""
        launcher = self._run.launchers[which]
        if (info := launcher.logs.get(number)) is None:
            if launcher.state != "running" and not launcher.is_damaged:
                path = paths.index_path(self._run.folder.path, self._run.id, launcher.node)
                cause = "it names a log that the record does not have, so that rank's output is only in its own file"
                self._run.folder.complain(path, cause)
            return None
        if not self._choice.has(info):
            return None
        reader = self._readers[which, number] = LogReader(launcher, info, self._read_ahead)
        if self._starts_midway and offset is not None:
            reader.begin_at(reader.line_start(offset), offset)
        return reader

    def _finish(self, is_past_the_end: bool) -> Iterator[Item]:
        """Shows what the logs have beyond their indexes, as after a kill, and says what they lack."""
        run, is_whole = self._run, not (is_past_the_end and self._choice.until is not None)
        when = min(run.span()[1], self._last_tick / TICKS_PER_SECOND)
        for which, launcher in enumerate(run.launchers):
            for number in launcher.logs:
                reader = self._readers.get((which, number))
                if not reader and is_whole and not self._starts_midway:
                    reader = self._new_reader(which, number, None)
                if reader:
                    yield from self._finish_log(reader, when, launcher, is_whole)
        for text in describe_absences(run) if not is_past_the_end else ():
            self.lacks_a_launcher = not run.is_running
            yield EVENT, None, when, text.encode()

    def _finish_log(self, reader: LogReader, when: float, launcher: LauncherRecord, is_whole: bool) -> Iterator[Item]:
        complain, path = self._run.folder.complain, reader.info.path
        if not reader.has_ended and launcher.state != "running":
            yield from self._catch_up(reader, when)
            if (missing := reader.named_end - reader.position) > 0:
                complain(path, f"{missing:,} bytes of this run are not there")
            elif is_whole:
                yield from self._play_untimed(reader, when, reader.size(), launcher)
        if is_whole:
            yield from self._tell_gaps(reader, when)
            if size := reader.never_written():
                complain(path, f"it lacks {size:,} bytes that its rank has printed")
        if not reader.has_ended:
            yield END, reader.info, when, b""

    def _go_back(self, lines: int) -> None:
        """Moves the start to where so many lines are left. A redraw counts as a line."""
        launchers, readers = self._run.launchers, dict[tuple[int, int], LogReader]()
        indexes = (self._run.times(which).backward(self._last_tick) for which in range(len(launchers)))
        for tick, which, index, number, packed in heapq.merge(*indexes, reverse=True):
            if tick < self._first_tick:
                return
            info = launchers[which].logs.get(number)
            if not lines:  # none were asked for
                self._first, self._cut_attempt = (tick, which, index + 1), info.rank.attempt if info else -1
                return
            if not info or not self._choice.has(info) or tick <= info.remade_at:
                continue
            is_last = (which, number) not in readers  # then a line that it leaves unfinished is shown too
            reader = readers[which, number] = readers.get((which, number)) or LogReader(launchers[which], info, 0)
            end = (packed >> LENGTH_BITS) + (packed & LONGEST_ENTRY)
            data = reader.read_before(end, end - reader.line_start(packed >> LENGTH_BITS))
            for line in reversed(data.splitlines(keepends=True)):
                end -= len(line)
                is_shown = line.endswith((b"\n", b"\r")) or (is_last and not self._is_growing(which))
                lines -= is_shown and line != b"\r" and self._choice.selection.wants_bytes(line)
                if not lines:
                    self._first, self._cut_attempt = (tick, which, index), info.rank.attempt
                    self._readers[which, number] = reader
                    reader.begin_at(end, packed >> LENGTH_BITS)
                    return

    def _is_growing(self, which: int) -> bool:
        return self._choice.follow and self._run.launchers[which].state == "running"


def _merged(sources: list[Iterator[Entry]]) -> Iterator[tuple[Entry, Entry | None]]:
    """Yields the entries in order, each with the next one of the other sources."""
    heads = [(entry, source) for source in sources if (entry := next(source, None))]
    heapq.heapify(heads)
    while heads:
        entry, source = heapq.heappop(heads)
        yield entry, heads[0][0] if heads else None
        if following := next(source, None):
            heapq.heappush(heads, (following, source))


def _name_bytes(log: LogInfo, size: int) -> str:
    return f"{size:,} bytes of rank {log.rank.rank}'s {log.name}"


def _ticks_of(run: StoredRun, choice: Choice) -> tuple[int, int]:
    """Gives the first and the last tick that are chosen. An attempt lasts until the next begins."""
    if (choice.since is not None or choice.until is not None) and not any(map(run.has_times, run.launchers)):
        raise ValueError(f"{run.folder.path} has no times, so lines cannot be chosen by time")
    start, end = run.span()
    since, until = to_seconds("since", choice.since, start, end), to_seconds("until", choice.until, start, end)
    if since is not None and until is not None and since > until:
        raise ValueError(f"since ({date_and_clock(since)}) is later than until ({date_and_clock(until)})")
    first = 0 if since is None else int(since * TICKS_PER_SECOND)
    last = _NEVER if until is None else int(until * TICKS_PER_SECOND)
    if choice.attempt is not None:
        if checks.whole_number("attempt", choice.attempt) not in run.attempts():
            raise ValueError(f"this run has no attempt {choice.attempt}: its last is attempt {run.last_attempt()}")
        starts = [run.starts_of(number) for number in (choice.attempt, choice.attempt + 1)]
        if starts[0] and choice.attempt:
            first = max(first, int(min(starts[0]) * TICKS_PER_SECOND))
        if len(starts[1]) == len(run.launchers):
            last = min(last, int(max(starts[1]) * TICKS_PER_SECOND))
    return first, last
