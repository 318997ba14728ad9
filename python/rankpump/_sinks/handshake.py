"""`Handshake`: waits for each rank to say that it is ready, and explains it when one does not."""

import functools
from collections.abc import Callable, Iterator

from rankpump._engine.interface import Record
from rankpump._model.rank import Rank
from rankpump._sinks.base import SPILL_LIMIT, Outlet, PulledSink
from rankpump._sinks.handshake_wait import HandshakeWait, Marker
from rankpump._sinks.line import Block, Line
from rankpump._sinks.queue import Consumer
from rankpump._sinks.selection import Ranks, Selection, Streams
from rankpump._state.arrivals import Arrivals
from rankpump._state.rank_state import StreamFacts
from rankpump._state.table import AttemptReplaced, RankAdded, RankForgotten
from rankpump._text.kinds import END, MESSAGE
from rankpump._util.waiting import Steps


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
        """Gives a rank's marked line, by its number or label, or None if it has not come. It never waits or raises."""
        if line := self._find(rank):
            attempt = self._pump.table.attempt
            return line if line.attempt == attempt.number and attempt.stage != "retired" else None
        return None

    def wait(self, timeout: float | None = None) -> dict[int, Line]:
        """Waits for every rank's marked line, and returns the lines by rank number.

        It waits for the ranks named in `ranks`, or else for those that the pump has now. In a job, numbers in `ranks`
        beyond the job's size are ignored. It raises `HandshakeError` as soon as a rank ends without its line, or at the
        timeout.
        """
        return self._pump.loop.run(self._new_wait(timeout).all_lines())

    async def wait_async(self, timeout: float | None = None) -> dict[int, Line]:
        """`wait` for asyncio."""
        return await self._pump.loop.run_async(self._new_wait(timeout).all_lines())

    def as_completed(self, timeout: float | None = None) -> Iterator[Line]:
        """Yields the lines that `wait` would return, each as it comes. It raises as `wait` does."""
        loop, wait = self._pump.loop, self._new_wait(timeout)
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
            return next(filter(None, map(self._lines.get, self._pump.table.attempt.numbers_of(str(rank)))), None)

        if isinstance(rank, Rank):
            return self._lines.get(rank.number) if self._lines and self._pump.table.attempt.has(rank) else None
        if isinstance(rank, str):
            return self._pump.loop.call(by_label) if self._lines else None
        return self._lines.get(rank)

    def _new_wait(self, timeout: float | None) -> HandshakeWait:
        return HandshakeWait(self._pump, lambda: self._lines, self._marker, self._choice.ranks, timeout)

    def _open(self) -> Outlet:
        self._pump.events.subscribe(RankAdded, self._hold_streams)
        self._pump.events.subscribe(RankForgotten, lambda event: self._lines.discard(event.rank.number))
        self._pump.events.subscribe(AttemptReplaced, self._begin_afresh)
        return self._open_queue(self._spec._replace(consumer=_Searcher(self._search), python_filter=None))

    def _hold_streams(self, event: RankAdded) -> None:
        for stream in filter(self._choice.has_stream, event.rank.stream_facts()):
            self._held[stream.key] = stream
            self._pump.table.hold(stream.key)

    def _begin_afresh(self, event: AttemptReplaced) -> None:
        self._lines = Arrivals()

    def _search(self, record: Record) -> None:
        """Looks for the marker. It runs on the sink's own thread, since a user's pattern may be slow."""
        kind, tag, time, data = record
        if kind == END:
            self._pump.loop.post(functools.partial(self._release, tag))
        elif kind != MESSAGE and (origin := self._origins.get(tag)):
            lines = Block(origin, kind, time, data, self._pump.engine.split_lines)
            if line := next(filter(self._has_marker, lines), None):
                self._pump.loop.post(functools.partial(self._latch, tag, line))

    def _has_marker(self, line: Line) -> bool:
        """Checks a line against a pattern. For a string, the engine has let only lines with the marker through."""
        return isinstance(self._marker, str) or self._selection.wants_bytes(line.data)

    def _latch(self, tag: int, line: Line) -> None:
        if stream := self._held.get(tag):
            self._lines.add(line.rank, line)
            self._release(tag)
            self._release(stream.sibling_key)

    def _release(self, tag: int) -> None:
        self._queue.unroute(tag)
        if self._held.pop(tag, None):
            del self._origins[tag]
            self._pump.table.release(tag)


class _Searcher(Consumer):
    def __init__(self, search: Callable[[Record], None]) -> None:
        self._search = search

    def deliver(self, records: list[Record]) -> None:
        for record in records:
            self._search(record)


def all_marked_lines(handshake: Handshake, timeout: float | None) -> Steps[dict[int, Line]]:
    """`Handshake.wait` as steps, for a job's driver, which runs on the loop."""
    return handshake._new_wait(timeout).all_lines()  # noqa: SLF001
