"""A console's way to one destination. It decides who writes there: the engine, or a painter in Python."""

import os
from typing import TYPE_CHECKING

from rankpump._engine.interface import Route
from rankpump._sinks.console.destination import Destination
from rankpump._sinks.console.options import Options
from rankpump._sinks.facts import StreamFacts
from rankpump._sinks.host import Host
from rankpump._sinks.queue import QueueSpec

if TYPE_CHECKING:
    from rankpump._sinks.console.painter import Painter

_DROPPED_BEFORE, _DROPPED_AFTER = b"rankpump: the console fell behind, and dropped ", b" bytes here"


class Channel:
    def __init__(self, host: Host, spec: QueueSpec, options: Options, destination: Destination) -> None:
        self.destination, self._options = destination, options
        self._painter: Painter | None = None
        is_drawn = destination.terminal is not None and not options.raw
        may_color = options.color == "auto" and is_drawn and not os.environ.get("NO_COLOR")
        has_color = options.color == "always" or may_color
        is_plain = options.raw or not (is_drawn or has_color or options.fold or options.group)
        if (
            is_plain
            and destination.descriptor is not None
            and destination.encoding in (None, options.selection.encoding)
        ):
            spec = spec._replace(destination=destination.identity, descriptor=destination.duplicate())
        else:
            # Deferred: a console that the engine writes needs none of the terminal's code.
            from rankpump._sinks.console.painter import new_painter

            self._painter = new_painter(destination, options, has_color, host.max_line, spec.spill_limit)
        notice = _DROPPED_BEFORE, _DROPPED_AFTER + self._encode_message("\n")
        self.queue = host.open_queue(spec._replace(consumer=self._painter, drop_notice=notice))

    def route(self, stream: StreamFacts, prefix: tuple[str, ...]) -> Route:
        selection, destination, queue = self._options.selection, self.destination, self.queue.number
        if self._painter:
            self._painter.admit(stream, prefix)
        tag = stream.key if self._painter else 0
        if self._options.raw or destination.terminal is not None:
            return Route(queue, tag, "shown")
        if self._painter:
            return selection.route(queue, tag, "lines", throttle=True)
        form = "text" if destination.encoding == "utf-8" else "labelled"
        parts = tuple(self._encode(part) for part in prefix)
        return selection.route(queue, tag, form, parts, destination.newline.encode(), throttle=True)

    def withdraw(self, stream: StreamFacts) -> None:
        if self._painter:
            self._painter.withdraw(stream.key)

    def say(self, text: str) -> None:
        self.queue.put(self._encode_message(text))

    def _encode_message(self, text: str) -> bytes:
        """A painter takes messages in UTF-8. The engine writes them as they are."""
        return text.encode() if self._painter else self._encode(text)

    def _encode(self, text: str) -> bytes:
        text = text.replace("\n", self.destination.newline)
        return text.encode(self._options.selection.encoding.removesuffix("-sig"), "replace")
