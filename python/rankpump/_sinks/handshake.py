"""`Handshake`: waits for each rank to say that it is ready, and explains it when one does not."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence

from rankpump._engine.interface import Record
from rankpump._model.errors import HandshakeError
from rankpump._model.rank import Rank
from rankpump._results.rank_result import RankResult
from rankpump._sinks.base import SPILL_LIMIT, PulledSink
from rankpump._sinks.consumer import Consumer
from rankpump._sinks.host import PumpAccess
from rankpump._sinks.line import Block, Line
from rankpump._sinks.selection import Ranks, Selection, Streams
from rankpump._state.arrivals import Arrivals
from rankpump._state.attempt import Attempt
from rankpump._state.facts import RankFacts, StreamFacts
from rankpump._text.kinds import END, MESSAGE
from rankpump._util.waiting import Deadline, Steps, UntilRead

Marker = str | re.Pattern[str]


class Wait:
    """One wait for the lines. All its methods run on the pump's loop."""

    def __init__(
        self,
        host: PumpAccess,
        present_lines: Callable[[], Arrivals[Line]],
        marker: Marker,
        ranks: frozenset[int | str] | None,
        timeout: float | None,
    ) -> None:
        self._host, self._present_lines, self._marker, self._ranks = host, present_lines, marker, ranks
        self._timeout, self._deadline = timeout, Deadline(timeout)
        self._has_attempt = False  # it has settled on the attempt that the fields below are about
        self._attempt = host.table.attempt
        self._latched: Arrivals[Line] = Arrivals()  # shared with the sink, which removes a forgotten rank's line
        self._lines: dict[int, Line] = {}
        self._wanted = {key for key in ranks or () if isinstance(key, int)}
        self._labels = {key for key in ranks or () if isinstance(key, str)}  # wanted, and no rank has them yet
        self._pending: list[int] = []  # has every wanted rank whose line has not come
        self._failed: list[int] = []  # the wanted ranks that ended without their line
        self._ends_seen = self._lines_seen = self._lines_given = 0

    def begin(self) -> None:
        if self._choose_attempt() and not (self._wanted or self._labels):
            raise ValueError("the handshake has no rank to wait for: add the ranks first, or name them with ranks=")

    def all_lines(self) -> Steps[dict[int, Line]]:
        self.begin()
        yield UntilRead(self._is_decided, self._deadline)
        return self.outcome()

    def next_lines(self) -> Steps[tuple[list[Line], bool]]:
        """The lines that have come since the last call, and whether the wait is over."""
        yield UntilRead(lambda: self._is_decided() or len(self._lines) > self._lines_given, self._deadline)
        fresh, self._lines_given = list(self._lines.values())[self._lines_given :], len(self._lines)
        return [line for line in fresh if line.rank in self._wanted], self._is_decided() or self._deadline.has_passed()

    def outcome(self) -> dict[int, Line]:
        self._is_decided()
        undecided = self._wanted.difference(self._lines, self._failed)
        self._wanted -= {number for number in undecided if self._was_forgotten(number)}
        if (missing := sorted(self._wanted - self._lines.keys())) or self._labels or not self._has_attempt:
            timed_out = not self._failed and not self._host.loop.is_closed
            error = HandshakeError("\n".join(self._explain(missing, timed_out)))
            error.missing, error.timed_out = missing, timed_out
            raise error
        return {number: self._lines[number] for number in sorted(self._wanted)}

    def _explain(self, missing: list[int], timed_out: bool) -> list[str]:
        from rankpump._sinks.handshake_failure import explain  # deferred, like the report that it quotes

        if not self._has_attempt:
            marker = getattr(self._marker, "pattern", self._marker)
            return [f"the job's ranks had not started, so none has printed {marker!r}"]
        timeout = (self._timeout or 0) if timed_out else None
        lines = explain(self._marker, self._attempt, missing, self._failed, timeout) if missing else []
        return lines + [f"no rank with the label {label!r} was added" for label in sorted(self._labels)]

    def _choose_attempt(self) -> bool:
        """Settles which ranks count, unless a job's ranks are yet to start. Says whether that is settled."""
        if self._has_attempt:
            return True
        attempt = self._host.table.attempt
        is_job = attempt.stage != "open"
        is_changing = self._host.table.expects_ranks and attempt.stage != "full"
        if is_changing or (is_job and not attempt.numbers and self._ranks is not None):
            return False
        self._has_attempt, self._attempt = True, attempt
        self._latched = Arrivals() if attempt.stage == "retired" else self._present_lines()
        if self._ranks is None:
            self._wanted = set(attempt.numbers)
        if is_job:
            self._wanted.intersection_update(attempt.numbers)
            self._labels = set(filter(attempt.numbers_of, self._labels))
        self._pending = list(self._wanted)
        return True

    def _was_forgotten(self, number: int) -> bool:
        """A rank that is named may be added later, so it still counts."""
        return self._ranks is None and number not in self._attempt.numbers

    def _is_decided(self) -> bool:
        if not self._choose_attempt():
            return self._host.loop.is_closed
        for label in list(filter(self._attempt.numbers_of, self._labels)):
            self._labels.remove(label)
            self._wanted.update(self._attempt.numbers_of(label))
            self._pending += self._attempt.numbers_of(label)
        self._lines |= {number: self._latched[number] for number in self._latched.since(self._lines_seen)}
        while self._pending and (self._pending[-1] in self._lines or self._was_forgotten(self._pending[-1])):
            self._pending.pop()
        ended = self._attempt.ended.since(self._ends_seen)
        self._failed += (number for number in ended if number in self._wanted and number not in self._lines)
        self._lines_seen, self._ends_seen = self._latched.count, self._attempt.ended.count
        return not (self._pending or self._labels) or bool(self._failed) or self._host.loop.is_closed


class Handshake(PulledSink):
    """Keeps each rank's first line that has a marker, so that you can wait for it: a port, a pid or "ready".

    `Handshake("", streams="stdout", hide=True)` takes each rank's first line, whatever it says.

    Args:
        marker: A substring or a compiled pattern. It is looked for in the line without its colours.
        hide: Keeps that line from consoles and other sinks of lines. `LogDir`, `Capture` and a raw `Callback` still get
            it. The marker must be a substring. Until it has come, the stream shows only whole lines.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        marker: Marker,
        hide: bool = False,
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        encoding: str = "utf-8",
    ) -> None:
        if not isinstance(getattr(marker, "pattern", marker), str):
            raise TypeError(f"marker must be a string or a compiled pattern for text, not {marker!r}")
        if hide and not isinstance(marker, str):
            raise ValueError("hide=True needs a string marker, not a pattern")
        if isinstance(marker, str) and ("\n" in marker or "\r" in marker):
            raise ValueError(f"a marker is looked for within a line, so it cannot have a line ending: {marker!r}")
        super().__init__(ranks, streams, Selection(encoding, marker, None), "spill", SPILL_LIMIT)
        self._marker = marker
        self._form = "hidden" if hide else "lines"
        self._lines: Arrivals[Line] = Arrivals()  # the present attempt's
        self._held: dict[int, StreamFacts] = {}  # by tag: the streams that may yet bring their rank's line

    def __repr__(self) -> str:
        return f"Handshake({self._marker!r})"

    def get(self, rank: int | str | Rank) -> Line | None:
        """The marked line of the rank with this number or label, or None if it has not come. It never waits or
        raises.
        """
        if line := self._find(rank):
            attempt = self._host.table.attempt
            return line if line.attempt == attempt.number and attempt.stage != "retired" else None
        return None

    def wait(self, timeout: float | None = None) -> dict[int, Line]:
        """Waits for every rank's marked line, and returns the lines by rank number.

        It waits for the ranks named in `ranks`, or else for those that the pump has now. In a job, numbers in `ranks`
        beyond the job's size are ignored. It raises `HandshakeError` as soon as a rank ends without its line, or at the
        timeout.
        """
        return self._host.loop.run(self._new_wait(timeout).all_lines())

    async def wait_async(self, timeout: float | None = None) -> dict[int, Line]:
        """`wait` for asyncio."""
        return await self._host.loop.run_async(self._new_wait(timeout).all_lines())

    def as_completed(self, timeout: float | None = None) -> Iterator[Line]:
        """Yields the lines that `wait` would return, each as it comes. It raises as `wait` does."""
        loop, wait = self._host.loop, self._new_wait(timeout)
        loop.call(wait.begin)

        def lines() -> Iterator[Line]:
            is_last = False
            while not is_last:
                fresh, is_last = loop.run(wait.next_lines())
                yield from fresh
            loop.call(wait.outcome)

        return lines()

    def _find(self, rank: int | str | Rank) -> Line | None:
        def by_label() -> Line | None:
            return next(filter(None, map(self._lines.get, self._host.table.attempt.numbers_of(str(rank)))), None)

        if isinstance(rank, Rank):
            return None if rank._is_forgotten else self._lines.get(rank.number)
        if isinstance(rank, str):
            return self._host.loop.call(by_label) if self._lines else None
        return self._lines.get(rank)

    def _new_wait(self, timeout: float | None) -> Wait:
        return Wait(self._host, lambda: self._lines, self._marker, self._ranks, timeout)

    def _open(self) -> None:
        self._queue = self._host.open_queue(self._spec._replace(consumer=_Searcher(self), python_filter=None))

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        for stream in filter(self._selects, streams):
            self._held[stream.key] = stream
            self._host.table.hold(stream.key)

    def _attempt_replaced(self, earlier: Attempt) -> None:
        self._lines = Arrivals()

    def _forgotten(self, rank: RankFacts, streams: Sequence[StreamFacts], result: Callable[[], RankResult]) -> None:
        self._lines.discard(rank.number)

    def _latch(self, tag: int, line: Line) -> None:
        if stream := self._held.get(tag):
            self._lines.add(line.rank, line)
            self._release(tag)
            self._release(stream.sibling_key)

    def _release(self, tag: int) -> None:
        self._queue.unroute(tag)
        if self._held.pop(tag, None):
            del self._origins[tag]
            self._host.table.release(tag)


class _Searcher(Consumer):
    """Looks for the marker on a thread of its own, since a user's pattern may be slow."""

    def __init__(self, sink: Handshake) -> None:
        self._sink = sink

    def deliver(self, records: list[Record]) -> None:
        sink = self._sink
        for kind, tag, time, data in records:
            if kind == END:
                sink._host.loop.post(functools.partial(sink._release, tag))
            elif kind != MESSAGE and (origin := sink._origins.get(tag)):
                lines = Block(origin, kind, time, data, sink._host.engine.split_lines)
                if line := next(filter(self._has_marker, lines), None):
                    sink._host.loop.post(functools.partial(sink._latch, tag, line))

    def _has_marker(self, line: Line) -> bool:
        """For a string, the engine has let only lines with the marker through."""
        return isinstance(self._sink._marker, str) or self._sink._selection.wants_bytes(line.data)
