"""A console's way to one destination."""

import os
from typing import TYPE_CHECKING, Any

from rankpump._console.options import ConsoleOptions
from rankpump._engine.interface import Route
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.destination import Destination
from rankpump._sinks.queue import QueueSpec
from rankpump._state.rank_state import StreamFacts

if TYPE_CHECKING:
    from rankpump._console.painters import Painter

_DROPPED_BEFORE, _DROPPED_AFTER = b"rankpump: the console fell behind, and dropped ", b" bytes here"


class Channel:
    """Decides what the engine does for one destination, and what is left for a painter in Python."""

    def __init__(self, pump: PumpAccess, spec: QueueSpec, options: ConsoleOptions, destination: Destination) -> None:
        self.destination, self._options = destination, options
        self._encoding = options.selection.encoding.removesuffix("-sig")
        self._painter: Painter[Any] | None = None
        is_drawn = destination.terminal is not None and not options.raw
        may_color = options.color == "auto" and is_drawn and not os.environ.get("NO_COLOR")
        self._has_color = options.color == "always" or may_color
        selection = options.selection
        # A transform needs whole lines. Without one, a terminal's emulator gets the bytes as they come.
        self._painter_filters = options.follows_prompts or (is_drawn and not selection.has_transform)
        is_direct = destination.descriptor is not None and destination.encoding in (None, selection.encoding)
        self._engine_labels = is_direct and not (is_drawn or options.follows_prompts or selection.needs_python)
        if self._engine_labels and not (options.group or options.fold):
            spec = spec._replace(destination=destination.identity, descriptor=destination.duplicate())
        else:
            self._painter = self._new_painter(pump, spec.spill_limit)
        notice = _DROPPED_BEFORE, _DROPPED_AFTER + self._encode_message("\n")
        if not self._painter_filters:
            spec = selection.applied_to(spec)
        self.queue = pump.open_queue(spec._replace(consumer=self._painter, drop_notice=notice))

    def route(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> Route:
        selection, destination, queue = self._options.selection, self.destination, self.queue.number
        if self._has_color and prefix:
            prefix = _paint_prefix(prefix, stream.rank.number)
        if self._painter:
            self._painter.admit(stream, prefix, is_selected)
        tag = stream.key if self._painter else 0
        if destination.terminal is not None and selection.has_transform:
            return selection.route(queue, stream, "lines")._replace(returns="kept")
        if self._options.raw or destination.terminal is not None:
            return Route(queue, tag, "shown")
        if self._options.follows_prompts:
            return Route(queue, tag, "lines", throttle=True)
        if not self._engine_labels:
            return selection.route(queue, stream, "lines")._replace(throttle=True)
        form = "text" if destination.encoding == "utf-8" else "labelled"
        parts = () if prefix == ("",) else tuple([self._encode(part) for part in prefix])
        newline = destination.newline.encode()
        if self._options.fold:  # the painter labels a line when it knows which ranks have printed it
            parts, newline = (b"",), b"\n"
        contains, exclude = selection.texts_for_engine
        return Route(
            queue, tag, form, parts, newline, contains, exclude, throttle=True, confines_colors=self._has_color
        )

    def withdraw(self, stream: StreamFacts) -> None:
        if self._painter:
            self._painter.withdraw(stream.key)

    def show_through_filters(self, rank: tuple[int, int] | None) -> None:
        assert self._painter
        self._painter.rank_with_input = rank
        self.queue.put(b"")  # so that it draws

    def say(self, text: str) -> None:
        self.queue.put(self._encode_message(text), self._encode_message("\n") if self._options.raw else b"")

    def _new_painter(self, pump: PumpAccess, disk_limit: int) -> "Painter[Any]":
        from rankpump._console import line_painter, painters  # deferred: with the emulator, they take 8 ms

        destination, options, encoding = self.destination, self._options, self._options.selection.encoding
        if self._engine_labels and options.fold:
            return painters.FoldPainter(destination, encoding, pump)
        if self._engine_labels:
            return painters.GroupPainter(destination, encoding, pump, disk_limit)
        if options.raw:
            return painters.RawPainter(destination, encoding, pump)
        return line_painter.LinePainter(destination, options, self._has_color, self._painter_filters, pump, disk_limit)

    def _encode_message(self, text: str) -> bytes:
        """A painter takes messages in UTF-8. The engine writes them as they are."""
        return text.encode(errors="replace") if self._painter else self._encode(text)

    def _encode(self, text: str) -> bytes:
        text = text.replace("\n", self.destination.newline)
        return text.encode(self._encoding, "replace")


# No red, which says "error", and no black or white, one of which is the background.
_PREFIX_COLORS = (36, 33, 32, 35, 34, 96, 93, 92, 95, 94)


def _paint_prefix(parts: tuple[str, ...], rank: int) -> tuple[str, ...]:
    if parts == ("",):
        return parts
    painted = list(parts)
    painted[0] = f"\x1b[{_PREFIX_COLORS[rank % len(_PREFIX_COLORS)]}m{painted[0]}"
    painted[-1] += "\x1b[0m"
    return tuple(painted)
