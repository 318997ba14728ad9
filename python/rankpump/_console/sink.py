"""`Console`: labelled whole lines on stdout and stderr."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal

from rankpump._console.channel import Channel
from rankpump._console.options import ConsoleOptions
from rankpump._engine.interface import Route
from rankpump._model.rank import Rank
from rankpump._sinks.base import (
    SPILL_LIMIT,
    AddingRanks,
    InputMoved,
    Outlet,
    Overflow,
    QueuedSink,
    Said,
    Size,
    TerminalsWanted,
)
from rankpump._sinks.destination import Destination
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.selection import Ranks, Selection, StreamChoice, Streams, Texts, numbers_and_labels
from rankpump._sinks.template import DEFAULT_PREFIX, Prefix
from rankpump._sinks.transform import Transform
from rankpump._state.rank_state import STREAMS, StreamFacts, StreamState
from rankpump._text.escapes import width
from rankpump._text.format import fill_times
from rankpump._util import checks


class Console(QueuedSink):
    """Shows each line behind a prefix that names its rank. `Sink` describes the keywords that are not listed here.

    Args:
        prefix: A template with {rank}, {local_rank}, {host}, {label}, {stream}, {pid} and {time}, or a function that
            takes the `Rank` and returns a string. The time takes a format, as in {time:%Y-%m-%d %H:%M:%S}.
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
        prefix: str | Callable[[Rank], str] = DEFAULT_PREFIX,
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
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
        stderr_ranks: Ranks = None,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit, needs_disk=group)
        if stderr_ranks is not None:
            self._choice = self._choice._replace(stderr_ranks=numbers_and_labels(stderr_ranks))
        if raw + fold + group > 1:
            raise ValueError("choose at most one of raw, fold and group")
        selection = Selection(encoding, contains, exclude, transform, raw)
        self._prefix = Prefix(prefix)
        self._options = ConsoleOptions(
            selection, checks.one_of("color", color, ("auto", "always", "never")), raw, fold, group
        )
        self._files = {"stdout": stdout, "stderr": stderr}
        if raw and (prefix not in (DEFAULT_PREFIX, "") or color == "always"):
            raise ValueError("raw=True shows no prefix, so prefix and color cannot be used with it")
        if stderr_ranks is not None and "stderr" not in self._choice.streams:
            raise ValueError("stderr_ranks cannot be used when streams leaves stderr out")
        given = {name for name, file in self._files.items() if file is not None}
        if given and given.isdisjoint(self._choice.streams):
            raise ValueError(f"nothing would be written to the file given as {min(given)}: streams leaves that out")
        self._destinations: list[Destination] = []
        self._channels: dict[str, Channel] = {}  # by stream; two that lead to one place share a channel

    def __repr__(self) -> str:
        return "Console()"

    def _open(self) -> Outlet:
        options = self._options
        options.follows_prompts = self._pump.follows_prompts and not (options.raw or options.selection.has_transform)
        files = {name: getattr(sys, name) if file is None else file for name, file in self._files.items()}
        # `sys.stdout` is None when its descriptor was closed, and under pythonw.
        names = [name for name in STREAMS if name in self._choice.streams and files[name] is not None]
        self._destinations, self._channels = [Destination(name, files[name]) for name in names], {}
        by_identity: dict[str, Channel] = {}
        for name, destination in zip(names, self._destinations, strict=True):
            destination.flush()
            if destination.identity not in by_identity:
                by_identity[destination.identity] = Channel(self._pump, self._spec, self._options, destination)
            self._channels[name] = by_identity[destination.identity]
        self._queues = [channel.queue for channel in by_identity.values()]
        events = self._pump.events
        events.subscribe(AddingRanks, self._flush_destinations)
        events.subscribe(Said, lambda event: self._say(event.text, event.stream))
        events.subscribe(TerminalsWanted, self._tell_of_terminals)
        if self._options.follows_prompts:
            events.subscribe(InputMoved, self._show_through_filters)
            return Outlet(StreamChoice(streams=self._choice.streams), self._route, self._withdraw)
        is_watched = any(place.descriptor is None or os.isatty(place.descriptor) for place in self._destinations)
        return Outlet(self._choice, self._route, self._withdraw, is_watched, routes_at_once=self._prefix.is_template)

    def _route(self, state: StreamState) -> Route | None:
        channel = self._channel_for(stream := state.facts)
        return channel.route(stream, self._prefix_parts(stream), self._choice.has_stream(stream)) if channel else None

    def _channel_for(self, stream: StreamFacts) -> Channel | None:
        return self._channels.get(stream.name)

    def _withdraw(self, stream: StreamFacts) -> None:
        if channel := self._channel_for(stream):
            channel.withdraw(stream)

    def _flush_destinations(self, event: AddingRanks) -> None:
        # With a backlog the flush could block, and would put the launcher's text inside a rank's line.
        if not any(map(SinkQueue.is_behind, self._queues)):
            for destination in self._destinations:
                destination.flush()

    def _prefix_parts(self, stream: StreamFacts) -> tuple[str, ...]:
        return () if self._options.raw else self._prefix.fill(stream)

    def _tell_of_terminals(self, question: TerminalsWanted) -> None:
        question.terminals.extend(place.terminal for place in self._destinations if place.terminal is not None)
        if self._options.follows_prompts or self._choice.has_stream(question.stream):
            question.margins.append(width(fill_times(self._prefix_parts(question.stream) or ("",), time.time())))

    def _say(self, text: str, stream: str) -> None:
        if channel := self._channels.get(stream):
            channel.say(f"{text}\n")

    def _show_through_filters(self, event: InputMoved) -> None:
        for channel in set(self._channels.values()):
            channel.show_through_filters(event.attempt_and_rank)
