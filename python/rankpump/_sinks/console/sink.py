"""`Console`: labelled whole lines on stdout and stderr. It decides who writes them: the engine, or Python."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from rankpump._engine.interface import Route
from rankpump._sinks.base import SPILL_LIMIT, STREAMS, Overflow, QueuedSink, Ranks, Selection, Texts
from rankpump._sinks.console.destination import Destination
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.template import Template
from rankpump._util import checks

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState, Stream
    from rankpump._results.rank import Rank
    from rankpump._sinks.console.painter import Painter, RawPainter

_DROP_NOTICE = b"rankpump: the console fell behind, and dropped ", b" bytes here"


class Console(QueuedSink):
    """Shows each line behind its prefix, on `sys.stdout` and `sys.stderr` or on any writable objects.

    `prefix` is a template with {rank}, {local_rank}, {host}, {label}, {stream}, {pid} and {time}, or a function of the
    `Rank`. `raw` passes output on as it comes. `fold` shows identical lines of several ranks once; `group` shows each
    rank's output as one block when it ends.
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
        streams: Texts = None,
        contains: Texts = None,
        exclude: Texts = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        if not isinstance(prefix, str) and not callable(prefix):
            raise TypeError(f"prefix must be a template or a function of the rank, not {prefix!r}")
        if raw + fold + group > 1:
            raise ValueError("choose at most one of raw, fold and group")
        self._selection = Selection(encoding, contains, exclude, raw)
        self._prefix = Template("prefix", prefix, with_time=True) if isinstance(prefix, str) else prefix
        self._color = checks.one_of("color", color, ("auto", "always", "never"))
        self._raw, self._fold, self._group = raw, fold, group
        self._files = {"stdout": stdout, "stderr": stderr}
        self._destinations: list[Destination] = []
        self._ways: dict[str, _Way] = {}  # by stream

    def _open(self, core: Core) -> None:
        files = {name: getattr(sys, name) if file is None else file for name, file in self._files.items()}
        # `sys.stdout` is None when its descriptor was closed, and under pythonw.
        found = {
            name: Destination(name, files[name])
            for name in STREAMS
            if name in self._streams and files[name] is not None
        }
        self._destinations, self._ways = list(found.values()), {}
        for name, destination in found.items():
            destination.flush()
            shared = (way for way in self._ways.values() if way.destination.identity == destination.identity)
            self._ways[name] = next(shared, None) or _Way(core, self, destination)

    def _route(self, stream: Stream) -> Route | None:
        if not (way := self._ways.get(stream.name)):
            return None
        return way.route(stream, () if self._raw else self._prefix_parts(stream.member, stream.name))

    def _withdraw(self, stream: Stream) -> None:
        if (way := self._ways.get(stream.name)) and way.painter:
            way.painter.withdraw(stream.key)

    def _before_adding(self) -> None:
        # With a backlog the flush could block, and would put the launcher's text inside a rank's line.
        if not any(way.outlet.is_behind() for way in self._ways.values()):
            for destination in self._destinations:
                destination.flush()

    def _prefix_parts(self, member: RankState, stream: str) -> tuple[str, ...]:
        if isinstance(self._prefix, Template):
            return self._prefix.fill(member, stream)
        if not isinstance(prefix := self._prefix(member.rank), str):
            raise TypeError(f"the prefix function must return a string, not {prefix!r}")
        return (prefix,)

    def _margin(self, member: RankState, stream: str) -> int:
        from rankpump._util.escapes import width

        if self._raw or not self._selects(member.number, stream):
            return 0
        return width("00:00:00.000".join(self._prefix_parts(member, stream)))

    def _terminals(self) -> list[int]:
        return [destination.terminal for destination in self._destinations if destination.terminal is not None]

    def _say(self, text: str) -> None:
        """Puts the launcher's own words on stderr, between the ranks' lines."""
        if way := self._ways.get("stderr"):
            lines = f"rankpump: {text}\n"
            way.core.engine.put(way.outlet.queue, lines.encode() if way.painter else way.encode(lines))


class _Way:
    """A console's way to one destination."""

    def __init__(self, core: Core, console: Console, destination: Destination) -> None:
        self.core, self.destination, self._console = core, destination, console
        self.painter: Painter | RawPainter | None = None
        encoding, is_drawn = console._selection.encoding, destination.terminal is not None and not console._raw
        has_color = console._color == "always" or (
            console._color == "auto" and is_drawn and not os.environ.get("NO_COLOR")
        )
        is_plain = console._raw or not (is_drawn or has_color or console._fold or console._group)
        if is_plain and destination.descriptor is not None and destination.encoding in (None, encoding):
            notice = _DROP_NOTICE[0], _DROP_NOTICE[1] + destination.newline.encode()
            self.outlet = SinkQueue(
                core, console, destination=destination.identity, descriptor=destination.duplicate(), drop_notice=notice
            )
            return
        from rankpump._sinks.console.painter import Painter, RawPainter

        if console._raw:
            self.painter = RawPainter(destination, encoding)
        else:
            self.painter = Painter(destination, console, has_color, core.max_line)
        self.outlet = SinkQueue(
            core, console, consumer=self.painter, drop_notice=(_DROP_NOTICE[0], _DROP_NOTICE[1] + b"\n")
        )

    def route(self, stream: Stream, prefix: tuple[str, ...]) -> Route:
        selection, destination = self._console._selection, self.destination
        if self.painter:
            self.painter.admit(stream, prefix)
        tag = stream.key if self.painter else 0
        if self._console._raw or destination.terminal is not None:
            return Route(self.outlet.queue, tag, "shown")
        if self.painter:
            return selection.route(self.outlet, tag, "lines", throttle=True)
        form = "text" if destination.encoding == "utf-8" else "labelled"
        parts = tuple(self.encode(part) for part in prefix)
        return selection.route(self.outlet, tag, form, parts, destination.newline.encode(), throttle=True)

    def encode(self, text: str) -> bytes:
        text = text.replace("\n", self.destination.newline)
        return text.encode(self._console._selection.encoding.removesuffix("-sig"), "replace")
