"""The base of the sinks whose records Python turns into `Line`s."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rankpump._engine.interface import Route
from rankpump._sinks.base import Overflow, QueuedSink, Ranks, Selection, Texts
from rankpump._sinks.line import Origin

if TYPE_CHECKING:
    from rankpump._pump.table import Stream
    from rankpump._sinks.queue import SinkQueue


class PulledSink(QueuedSink):
    _outlet: SinkQueue
    _form = "lines"

    def __init__(
        self, ranks: Ranks, streams: Texts, selection: Selection, overflow: Overflow, spill_limit: int
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection = selection
        self._origins: dict[int, Origin] = {}  # by tag, until the stream's end has been taken

    def _route(self, stream: Stream) -> Route:
        member = stream.member
        self._origins[stream.key] = Origin(member.number, stream.name, member.attempt.number, self._selection.encoding)
        return self._selection.route(self._outlet, stream.key, self._form)

    def _withdraw(self, stream: Stream) -> None:
        self._origins.pop(stream.key, None)
