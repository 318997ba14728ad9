"""`Console`: labelled whole lines on stdout and stderr."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from rankpump._console.destination import Destination, Options
from rankpump._console.prefix_colors import paint_prefix
from rankpump._engine.interface import Route
from rankpump._model.rank import Rank
from rankpump._sinks.base import SPILL_LIMIT, Overflow, QueuedSink
from rankpump._sinks.host import PumpAccess
from rankpump._sinks.queue import QueueSpec
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts, numbers_and_labels
from rankpump._sinks.template import Template
from rankpump._state.facts import STREAMS, StreamFacts
from rankpump._util import checks

if TYPE_CHECKING:
    from rankpump._console.painter import Painter

_DROPPED_BEFORE, _DROPPED_AFTER = b"rankpump: the console fell behind, and dropped ", b" bytes here"


class Console(QueuedSink):
    """Shows each line behind a prefix that names its rank. `Sink` describes the keywords that are not listed here.

    Args:
        prefix: A template with {rank}, {local_rank}, {host}, {label}, {stream}, {pid} and {time}, or a function that
            takes the `Rank` and returns a string.
        stdout: Any writable object. By default it is `sys.stdout`, as that is when the pump is made.
        stderr: The same for stderr.
        raw: Passes output on as it comes, with no prefix and no change.
        color: Whether prefixes are coloured. "auto" colours them on a terminal, unless NO_COLOR is set.
        fold: Shows a line only once if several ranks print it at about the same time.
        group: Shows each rank's output as one block, when the rank ends.
        stderr_ranks: Takes the place of `ranks` for stderr.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        prefix: str | Callable[[Rank], str] = "[{rank}] ",
        stdout: Any = None,
        stderr: Any = None,
        raw: bool = False,
        color: Literal["auto", "always", "never"] = "auto",
        *,
        fold: bool = False,
        group: bool = False,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
        stderr_ranks: Ranks = None,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        if stderr_ranks is not None:
            self._stderr_ranks = numbers_and_labels(stderr_ranks)
        if not isinstance(prefix, str) and not callable(prefix):
            raise TypeError(f"prefix must be a template or a function of the rank, not {prefix!r}")
        if raw + fold + group > 1:
            raise ValueError("choose at most one of raw, fold and group")
        selection = Selection(encoding, contains, exclude, raw)
        self._prefix = Template("prefix", prefix, with_time=True) if isinstance(prefix, str) else prefix
        self._options = Options(selection, checks.one_of("color", color, ("auto", "always", "never")), raw, fold, group)
        self._files = {"stdout": stdout, "stderr": stderr}
        self._destinations: list[Destination] = []
        self._channels: dict[str, Channel] = {}  # by stream; two that lead to one place share a channel

    def _open(self) -> None:
        files = {name: getattr(sys, name) if file is None else file for name, file in self._files.items()}
        # `sys.stdout` is None when its descriptor was closed, and under pythonw.
        names = [name for name in STREAMS if name in self._streams and files[name] is not None]
        self._destinations, self._channels = [Destination(name, files[name]) for name in names], {}
        by_identity: dict[str, Channel] = {}
        for name, destination in zip(names, self._destinations, strict=True):
            destination.flush()
            if destination.identity not in by_identity:
                by_identity[destination.identity] = Channel(self._host, self._spec, self._options, destination)
            self._channels[name] = by_identity[destination.identity]

    def _needs_low_latency(self) -> bool:
        is_interactive = (place.descriptor is None or os.isatty(place.descriptor) for place in self._destinations)
        return self._options.follows_prompts or any(is_interactive)

    def _selects(self, stream: StreamFacts) -> bool:
        return stream.name in self._streams if self._options.follows_prompts else super()._selects(stream)

    def _route(self, stream: StreamFacts) -> Route | None:
        channel = self._channels.get("stdout" if self._options.stderr_is_for_messages else stream.name)
        return channel.route(stream, self._prefix_parts(stream), super()._selects(stream)) if channel else None

    def _withdraw(self, stream: StreamFacts) -> None:
        if channel := self._channels.get(stream.name):
            channel.withdraw(stream)

    def _before_adding(self) -> None:
        # With a backlog the flush could block, and would put the launcher's text inside a rank's line.
        if not any(channel.queue.is_behind() for channel in self._channels.values()):
            for destination in self._destinations:
                destination.flush()

    def _prefix_parts(self, stream: StreamFacts) -> tuple[str, ...]:
        if self._options.raw:
            return ()
        if isinstance(self._prefix, Template):
            return self._prefix.fill(stream)
        if not isinstance(prefix := self._prefix(stream.rank.handle), str):
            raise TypeError(f"the prefix function must return a string, not {prefix!r}")
        return (prefix,)

    def _sample_prefix(self, stream: StreamFacts) -> str:
        return "00:00:00.000".join(self._prefix_parts(stream))

    def _terminals(self) -> list[int]:
        return [destination.terminal for destination in self._destinations if destination.terminal is not None]

    def _say(self, text: str, stream: str) -> None:
        if channel := self._channels.get(stream):
            channel.say(f"{text}\n")

    def _show_through_filters(self, rank: tuple[int, int] | None) -> None:
        for channel in set(self._channels.values()) if self._options.follows_prompts else ():
            channel.show_through_filters(rank)

    def _has_lost_its_reader(self) -> bool:
        """Whoever read its stdout has gone, as `head` does."""
        channel = self._channels.get("stdout")
        return channel is not None and isinstance(channel.queue.error, BrokenPipeError | ConnectionResetError)


class Channel:
    """A console's way to one destination. It decides what the engine does, and what is left for a painter in Python."""

    def __init__(self, host: PumpAccess, spec: QueueSpec, options: Options, destination: Destination) -> None:
        self.destination, self._options = destination, options
        self._painter: Painter | None = None
        is_drawn = destination.terminal is not None and not options.raw
        may_color = options.color == "auto" and is_drawn and not os.environ.get("NO_COLOR")
        self._has_color = options.color == "always" or may_color
        python_filter = None if options.follows_prompts else options.selection.python_filter
        is_direct = destination.descriptor is not None and destination.encoding in (None, options.selection.encoding)
        self._engine_labels = is_direct and not (is_drawn or options.follows_prompts or python_filter)
        # The painters are imported late, because a console that the engine writes needs none.
        if self._engine_labels and not (options.group or options.fold):
            spec = spec._replace(destination=destination.identity, descriptor=destination.duplicate())
        elif self._engine_labels and options.fold:
            from rankpump._console.fold_painter import FoldPainter

            self._painter = FoldPainter(destination, options.selection.encoding, host)
        elif self._engine_labels:
            from rankpump._console.painter import GroupPainter

            self._painter = GroupPainter(destination, options.selection.encoding, host, spec.spill_limit)
        elif options.raw:
            from rankpump._console.painter import RawPainter

            self._painter = RawPainter(destination, options.selection.encoding, host)
        else:
            from rankpump._console.line_painter import LinePainter

            self._painter = LinePainter(destination, options, self._has_color, host, spec.spill_limit)
        notice = _DROPPED_BEFORE, _DROPPED_AFTER + self._encode_message("\n")
        self.queue = host.open_queue(
            spec._replace(consumer=self._painter, drop_notice=notice, python_filter=python_filter)
        )

    def route(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> Route:
        selection, destination, queue = self._options.selection, self.destination, self.queue.number
        if self._has_color and prefix:
            prefix = paint_prefix(prefix, stream.rank.number)
        if self._painter:
            self._painter.admit(stream, prefix, is_selected)
        tag = stream.key if self._painter else 0
        if self._options.raw or destination.terminal is not None:
            return Route(queue, tag, "shown")
        if self._options.follows_prompts:
            return Route(queue, tag, "lines", throttle=True)
        if not self._engine_labels:
            return selection.route(queue, tag, "lines", throttle=True)
        form = "text" if destination.encoding == "utf-8" else "labelled"
        parts = () if prefix == ("",) else tuple(map(self._encode, prefix))
        newline = destination.newline.encode()
        if self._options.fold:  # the painter labels a line when it knows which ranks have printed it
            parts, newline = (b"",), b"\n"
        return selection.route(queue, tag, form, parts, newline, True, self._has_color)

    def withdraw(self, stream: StreamFacts) -> None:
        if self._painter:
            self._painter.withdraw(stream.key)

    def show_through_filters(self, rank: tuple[int, int] | None) -> None:
        assert self._painter
        self._painter.rank_with_input = rank
        self.queue.put(b"")  # so that it draws

    def say(self, text: str) -> None:
        self.queue.put(self._encode_message(text), self._encode_message("\n") if self._options.raw else b"")

    def _encode_message(self, text: str) -> bytes:
        """A painter takes messages in UTF-8. The engine writes them as they are."""
        return text.encode(errors="replace") if self._painter else self._encode(text)

    def _encode(self, text: str) -> bytes:
        text = text.replace("\n", self.destination.newline)
        return text.encode(self._options.selection.encoding.removesuffix("-sig"), "replace")
