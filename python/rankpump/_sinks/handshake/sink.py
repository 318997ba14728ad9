"""`Handshake`: waits for each rank to say that it is ready."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankpump._engine.interface import END, MESSAGE, Record
from rankpump._pump import waiting
from rankpump._sinks.base import SPILL_LIMIT, Ranks, Selection, Texts
from rankpump._sinks.handshake.wait import Wait
from rankpump._sinks.line import Block, Line
from rankpump._sinks.pulled import PulledSink
from rankpump._sinks.queue import Consumer, SinkQueue

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState, Stream

Marker = str | re.Pattern[str]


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
        self._lines: dict[int, Line] = {}  # in the order of their coming
        self._holding: dict[int, Stream] = {}  # by tag: streams whose rank cannot end until we have seen them

    def __repr__(self) -> str:
        return f"Handshake({self._marker!r})"

    def get(self, rank: int) -> Line | None:
        """The rank's line, if it has come."""
        return None if self._core and self._core.attempt.is_retired else self._lines.get(rank)

    def wait(self, timeout: float | None = None) -> dict[int, Line]:
        """Waits for the line of each rank that is selected, or else present.

        Raises `HandshakeError` as soon as one of them ends without it, or at the timeout.
        """
        wait = Wait(self, timeout, waiting.this_thread())
        wait.core.monitor.wait(wait.is_decided, wait.deadline)
        return wait.outcome()

    async def wait_async(self, timeout: float | None = None) -> dict[int, Line]:
        """`wait` for asyncio."""
        wait = Wait(self, timeout, waiting.this_task())
        await wait.core.monitor.wait_async(wait.is_decided, wait.deadline)
        return wait.outcome()

    def as_completed(self, timeout: float | None = None) -> Iterator[Line]:
        """Yields the same lines as they come, and raises as `wait` does."""
        return Wait(self, timeout, waiting.this_thread()).as_completed()

    def _open(self, core: Core) -> None:
        self._outlet = SinkQueue(core, self, consumer=_Latch(self, core))

    def _added(self, member: RankState) -> None:
        for stream in member.streams.values():
            if stream.key in self._origins:
                self._holding[stream.key] = stream
                member.holds += 1

    def _begin_attempt(self) -> None:
        self._lines = {}


class _Latch(Consumer):
    def __init__(self, sink: Handshake, core: Core) -> None:
        self._sink, self._core = sink, core

    def deliver(self, records: list[Record]) -> None:
        sink, marker = self._sink, self._sink._marker
        for kind, tag, time, data in records:
            if kind == END:
                self._release([tag])
            elif kind != MESSAGE and (origin := sink._origins.get(tag)):
                lines = Block(origin, kind, time, data)
                if line := next((line for line in lines if isinstance(marker, str) or marker.search(line.text)), None):
                    with self._core.monitor.lock:
                        sink._lines[line.rank] = line
                        self._release([tag, tag ^ 1])
        self._core.monitor.notify()

    def _release(self, tags: list[int]) -> None:
        sink, core = self._sink, self._core
        with core.monitor.lock:
            for tag in tags:
                core.engine.unroute(tag, sink._outlet.queue)
                if stream := sink._holding.pop(tag, None):
                    del sink._origins[tag]
                    stream.member.holds -= 1
                    core.check_ended(stream.member)
