"""`Handshake`: waits for each rank to say that it is ready."""

import functools
from collections.abc import Iterator, Sequence

from rankpump._engine.interface import END, MESSAGE, Record
from rankpump._sinks.base import SPILL_LIMIT, Ranks
from rankpump._sinks.facts import AttemptView, RankFacts, StreamFacts
from rankpump._sinks.handshake.explain import Marker
from rankpump._sinks.handshake.wait import Wait
from rankpump._sinks.line import Block, Line
from rankpump._sinks.pulled import PulledSink
from rankpump._sinks.queue import Consumer
from rankpump._sinks.selection import Selection, Texts
from rankpump._util import awaiting
from rankpump._util.callers import Caller, this_thread


class Handshake(PulledSink):
    """Latches each rank's first line that contains `marker`, or in which a compiled pattern is found.

    `hide` keeps that line from consoles and other line sinks. It needs a string.
    """

    __module__ = "rankpump"

    def __init__(
        self, marker: Marker, hide: bool = False, *, ranks: Ranks = None, streams: Texts = None, encoding: str = "utf-8"
    ) -> None:
        if not isinstance(getattr(marker, "pattern", marker), str):
            raise TypeError(f"marker must be a string or a compiled pattern for text, not {marker!r}")
        if hide and not isinstance(marker, str):
            raise ValueError("hide=True needs a string marker, not a pattern")
        if isinstance(marker, str) and ("\n" in marker or "\r" in marker):
            raise ValueError(f"a marker is looked for within a line, so it cannot have a line ending: {marker!r}")
        selection = Selection(encoding, marker if isinstance(marker, str) else None, None)
        super().__init__(ranks, streams, selection, "spill", SPILL_LIMIT)
        self._marker = marker
        self._form = "hidden" if hide else "lines"
        self._lines: dict[int, Line] = {}  # the present attempt's, by rank, in the order of their coming
        self._held: dict[int, StreamFacts] = {}  # by tag: the streams that may yet bring their rank's line

    def __repr__(self) -> str:
        return f"Handshake({self._marker!r})"

    def get(self, rank: int) -> Line | None:
        """The rank's line, if it has come."""
        if line := self._lines.get(rank):
            attempt = self._host.attempt
            return line if line.attempt == attempt.number and attempt.stage != "retired" else None
        return None

    def wait(self, timeout: float | None = None) -> dict[int, Line]:
        """Waits for the line of each rank that is selected, or else present.

        Raises `HandshakeError` as soon as one of them ends without it, or at the timeout.
        """
        return self._host.loop.run(self._new_wait(timeout, this_thread()).all_lines())

    async def wait_async(self, timeout: float | None = None) -> dict[int, Line]:
        """`wait` for asyncio."""
        return await self._host.loop.run_async(self._new_wait(timeout, awaiting.this_task()).all_lines())

    def as_completed(self, timeout: float | None = None) -> Iterator[Line]:
        """Yields the same lines as they come, and raises as `wait` does."""
        loop, wait = self._host.loop, self._new_wait(timeout, this_thread())
        loop.call(wait.begin)

        def lines() -> Iterator[Line]:
            is_last = False
            while not is_last:
                fresh, is_last = loop.run(wait.next_lines())
                yield from fresh
            loop.call(wait.outcome)

        return lines()

    def _new_wait(self, timeout: float | None, caller: Caller) -> Wait:
        return Wait(self._host, lambda: self._lines, self._marker, self._ranks, timeout, caller)

    def _open(self) -> None:
        self._queue = self._host.open_queue(self._spec._replace(consumer=_Searcher(self)))

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        for stream in filter(self._selects, streams):
            self._held[stream.key] = stream
            self._host.hold(stream.key)

    def _attempt_replaced(self, earlier: AttemptView) -> None:
        self._lines = {}

    def _latch(self, tag: int, line: Line) -> None:
        if stream := self._held.get(tag):
            self._lines[line.rank] = line
            self._release(tag)
            self._release(stream.sibling_key)

    def _release(self, tag: int) -> None:
        self._queue.unroute(tag)
        if self._held.pop(tag, None):
            del self._origins[tag]
            self._host.release(tag)


class _Searcher(Consumer):
    """Looks for the marker on a thread of its own, since a user's pattern may be slow."""

    def __init__(self, sink: Handshake) -> None:
        self._sink = sink

    def deliver(self, records: list[Record]) -> None:
        sink, marker = self._sink, self._sink._marker
        for kind, tag, time, data in records:
            if kind == END:
                sink._host.loop.post(functools.partial(sink._release, tag))
            elif kind != MESSAGE and (origin := sink._origins.get(tag)):
                # For a string, the engine has let only lines with the marker through.
                lines = Block(origin, kind, time, data)
                if line := next((line for line in lines if isinstance(marker, str) or marker.search(line.text)), None):
                    sink._host.loop.post(functools.partial(sink._latch, tag, line))
