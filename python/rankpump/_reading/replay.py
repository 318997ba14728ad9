"""Plays a run back: the bytes of its logs in the order of their reading, with its events between them."""

import heapq
import sys
from collections.abc import Callable, Collection, Generator, Iterator
from typing import NamedTuple

from rankpump._reading.launcher import LogInfo
from rankpump._reading.log_reader import LogReader
from rankpump._reading.narration import describe_fate, narrate
from rankpump._reading.run import Run
from rankpump._reading.times import Entry, Times
from rankpump._results import folder_format
from rankpump._results.folder_format import LENGTH_BITS, LONGEST_ENTRY, TICKS_PER_SECOND

DATA, GAP, END, EVENT, IDLE = range(5)

Item = tuple[int, LogInfo | None, float, bytes]
"""Its kind, its log, its time, and a log's bytes or the words for a gap or an event. IDLE asks a follower to pause."""

POLL = 0.1
"""For how many seconds."""

_NEVER = sys.maxsize
_NUDGE = 1e-6  # or a time such as 0.31, which a float cannot hold, would be shown as .309
_ALL_READ_AHEAD, _MOST_READ_AHEAD = 8 << 20, 32 << 10  # for all logs together, and for each


class Choice(NamedTuple):
    ranks: Collection[int] | None = None
    streams: Collection[str] = ("stdout", "stderr")
    attempt: int | None = None
    since: float | None = None
    until: float | None = None
    tail: int | None = None
    wants_line: Callable[[bytes], bool] | None = None  # only `tail` asks it, to count; the caller does the filtering
    follow: bool = False

    def has(self, log: LogInfo) -> bool:
        is_of_attempt = self.attempt in (None, log.rank["attempt"])
        return is_of_attempt and log.name in self.streams and (self.ranks is None or log.rank["rank"] in self.ranks)


class Replay:
    def __init__(self, run: Run, choice: Choice) -> None:
        self._run, self._choice = run, choice
        self._times: list[Times] = []  # these two have an item for each of the run's launchers
        self._events_told: list[int] = []
        self._readers: dict[tuple[int, int], LogReader] = {}  # by launcher and number
        self._first_tick, self._last_tick = _ticks_of(run, choice)
        self._first: tuple[int, ...] = (self._first_tick,)  # entries that sort before this are not shown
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
        """All that the indexes have now. Says whether it has come to the end of the chosen time."""
        launchers, readers, first, last_tick = self._run.launchers, self._readers, self._first, self._last_tick
        sources: list[Iterator[Entry]] = []
        for place, launcher in enumerate(launchers):
            if place == len(self._times):
                self._times.append(self._run.times(place))
                self._times[place].seek(first[0])
                self._events_told.append(0)
            # A rank is recorded a moment after its first output, so a follower waits for that.
            must_wait = self._choice.follow and launcher.state == "running" and not launcher.is_damaged
            sources.append(self._times[place].forward(launcher.logs if must_wait else None))
        texts = self._new_events()
        sources.append((tick, _NEVER, index, 0, 0) for index, (tick, _) in enumerate(texts))
        for entry in heapq.merge(*sources):
            tick, place, index, number, packed = entry
            if tick > last_tick:
                return True
            if entry < first:
                continue
            if place == _NEVER:
                yield EVENT, None, tick / TICKS_PER_SECOND, texts[index][1].encode()
            elif reader := readers.get((place, number)) or self._new_reader(place, number, packed >> LENGTH_BITS):
                if reader.remade_at != reader.info.remade_at:
                    reader = readers[place, number] = LogReader(launchers[place], reader.info, self._read_ahead)
                if tick <= reader.remade_at or reader.has_ended:
                    continue
                when, length = tick / TICKS_PER_SECOND + _NUDGE, packed & LONGEST_ENTRY
                reader.named_end = (packed >> LENGTH_BITS) + length
                yield from _read_up_to(reader, reader.named_end, when)
                if not length and reader.position >= reader.named_end:
                    reader.has_ended = True
                    yield END, reader.info, when, b""
        return False

    def _new_events(self) -> list[tuple[int, str]]:
        launchers, told = self._run.launchers, self._events_told
        events = [
            (launcher, event)
            for launcher, count in zip(launchers, told, strict=True)
            for event in launcher.story[count:]
        ]
        told[:] = (len(launcher.story) for launcher in launchers)
        chosen = [
            pair for pair in events if self._choice.attempt in (None, pair[1].get("attempt", self._choice.attempt))
        ]
        return sorted(narrate(chosen, len(launchers) > 1), key=lambda told: told[0])

    def _new_reader(self, place: int, number: int, offset: int | None) -> LogReader | None:
        """A replay that starts midway begins a log at the line that has `offset` in it."""
        launcher = self._run.launchers[place]
        if (info := launcher.logs.get(number)) is None:
            if launcher.state == "ended" and not launcher.is_damaged:  # one that was killed may not have recorded it
                path = folder_format.index_path(self._run.folder.path, self._run.id, launcher.node)
                self._run.folder.complain(path, "it is damaged: it names a log that the record does not have")
            return None
        if not self._choice.has(info):
            return None
        reader = self._readers[place, number] = LogReader(launcher, info, self._read_ahead)
        if self._starts_midway and offset is not None:
            reader.position = reader.named_end = reader.line_start(offset)
        return reader

    def _finish(self, is_past_the_end: bool) -> Iterator[Item]:
        """Shows what the logs have beyond their indexes, as after a kill, and says what they lack."""
        run, is_whole = self._run, not (is_past_the_end and self._choice.until is not None)
        when = min(run.span()[1], self._last_tick / TICKS_PER_SECOND)
        for place, launcher in enumerate(run.launchers):
            for number in launcher.logs:
                reader = self._readers.get((place, number))
                if not reader and is_whole and not self._starts_midway:
                    reader = self._new_reader(place, number, None)
                if reader and not reader.has_ended:
                    if launcher.state != "running":
                        yield from _read_up_to(reader, reader.size() if is_whole else reader.named_end, when)
                        if (missing := reader.named_end - reader.position) > 0:
                            run.folder.complain(reader.info.path, f"{missing:,} bytes of this run are not there")
                    yield END, reader.info, when, b""
        for launcher in run.launchers if not is_past_the_end else ():
            if fate := describe_fate(launcher, len(run.launchers) > 1):
                yield EVENT, None, when, fate.encode()

    def _go_back(self, lines: int) -> None:
        """Moves the start to where so many lines are left. A redraw counts as a line."""
        launchers, readers = self._run.launchers, dict[tuple[int, int], LogReader]()
        indexes = (self._run.times(place).backward(self._last_tick) for place in range(len(launchers)))
        for tick, place, index, number, packed in heapq.merge(*indexes, reverse=True):
            if tick < self._first_tick:
                return
            if not lines:  # none were asked for
                self._first = tick, place, index + 1
                return
            info = launchers[place].logs.get(number)
            if not info or not self._choice.has(info) or tick <= info.remade_at:
                continue
            is_last = (place, number) not in readers  # then a line that it leaves unfinished is shown too
            reader = readers[place, number] = readers.get((place, number)) or LogReader(launchers[place], info, 0)
            end = (packed >> LENGTH_BITS) + (packed & LONGEST_ENTRY)
            data = reader.read_before(end, end - reader.line_start(packed >> LENGTH_BITS))
            for line in reversed(data.splitlines(keepends=True)):
                end -= len(line)
                is_shown = line.endswith((b"\n", b"\r")) or (is_last and not self._is_growing(place))
                lines -= is_shown and line != b"\r" and (not self._choice.wants_line or self._choice.wants_line(line))
                if not lines:
                    self._first, reader.position, self._readers[place, number] = (tick, place, index), end, reader
                    return

    def _is_growing(self, place: int) -> bool:
        return self._choice.follow and self._run.launchers[place].state == "running"


def _read_up_to(reader: LogReader, end: int, when: float) -> Iterator[Item]:
    """Bytes that are not there yet, as on NFS, are left for a later call."""
    while reader.position < end:
        found, data = reader.read(reader.position, end)
        if found > reader.position:
            whose = f"rank {reader.info.rank['rank']}'s {reader.info.name}"
            yield GAP, reader.info, when, f"{found - reader.position:,} bytes of {whose} were trimmed here".encode()
        reader.position = found + len(data)
        if not data:
            return
        yield DATA, reader.info, when, data


def _ticks_of(run: Run, choice: Choice) -> tuple[int, int]:
    """The first and the last that are chosen. An attempt lasts until the next begins."""
    first = 0 if choice.since is None else int(choice.since * TICKS_PER_SECOND)
    last = _NEVER if choice.until is None else int(choice.until * TICKS_PER_SECOND)
    if choice.attempt is not None:
        starts = [
            [
                start["time"]
                for launcher in run.launchers
                if number in launcher.attempts and (start := launcher.attempts[number].start)
            ]
            for number in (choice.attempt, choice.attempt + 1)
        ]
        if starts[0] and choice.attempt:
            first = max(first, int(min(starts[0]) * TICKS_PER_SECOND) - 1)
        if len(starts[1]) == len(run.launchers):
            last = min(last, int(max(starts[1]) * TICKS_PER_SECOND))
    return first, last
