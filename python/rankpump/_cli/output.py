"""The command's sinks, and how long it waits for them once it has been told to end."""

from __future__ import annotations

import argparse
import io
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._cli import messages
from rankpump._pump import waiting
from rankpump._sinks.console.sink import Console

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._results.result import Result
    from rankpump._results.sink import Sink
    from rankpump._sinks.queue import SinkQueue

SINK_FAILED, READER_LEFT = 74, 141

CONSOLE_TIME = 2.0
"""What a console gets for its backlog after a signal."""
_STUCK_AFTER = 10.0
_CHECK = 0.1


class Output:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.fold and options.group:
            raise ValueError("--fold and --group cannot be used together")
        for stream in (sys.stdout, sys.stderr):
            if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8")  # a pipe or a file would get the ANSI code page
        shown = {name: getattr(options, name) for name in ("color", "fold", "group", "ranks", "contains", "exclude")}
        self._console = Console(options.prefix, overflow=options.overflow, **shown)
        self.sinks: list[Sink] = [self._console]
        if options.log_dir is not None:
            from rankpump._sinks.logdir import LogDir

            self.sinks.append(LogDir(options.log_dir))
        if options.json is not None:
            from rankpump._sinks.jsonlog import JsonLog

            self.sinks.append(JsonLog(options.json))
        self.reader_left = False
        self.is_hurried = False
        self._console_time: float | None = None
        self._ranks_gone_at: float | None = None
        self._progress: dict[SinkQueue, tuple[int, float]] = {}  # each one's position, and since when

    def attach(self, core: Core, on_reader_left: Callable[[], object]) -> None:
        def on_failure() -> None:
            if self._console._has_lost_its_reader() and not self.reader_left:
                self.reader_left = True
                on_reader_left()

        self._core = core
        core.notices.divert, core.on_sink_failure = self._console._say, on_failure

    def hurry(self, console_time: float | None) -> None:
        """Once the ranks are gone, gives up on any sink that is stuck, and on the console after `console_time`."""
        with self._core.monitor.lock:
            if console_time is not None:
                self._console_time = min(
                    console_time, console_time if self._console_time is None else self._console_time
                )
            if not self.is_hurried:
                self.is_hurried = True
                self._core.supervisor.call_later(_CHECK, self._check)

    def _check(self) -> None:
        core, now = self._core, time.monotonic()
        core.supervisor.call_later(_CHECK, self._check)
        if any(member.control and member.is_running for member in core.attempt.members.values()):
            return
        self._ranks_gone_at = self._ranks_gone_at or now
        console_is_late = self._console_time is not None and now >= self._ranks_gone_at + self._console_time
        for outlet, sink in core.outlets.items():
            position, since = self._progress.get(outlet, (-1, now))
            if not outlet.is_behind() or outlet.settled() != position:
                self._progress[outlet], since = (outlet.settled(), now), now
            if outlet.is_behind() and (now >= since + _STUCK_AFTER or (console_is_late and sink is self._console)):
                outlet.abandon()

    def last_words(self, result: Result, words: list[str]) -> int:
        """Says the words and the sinks' errors, after the close. Returns the status that the sinks call for."""
        if self.reader_left:
            return READER_LEFT
        error = waiting.sink_error(self._core, result)
        for text in [*words, str(error)] if error else words:
            messages.say(text, self.is_hurried)
        return SINK_FAILED if error else 0

    def unexplained_loss(self, result: Result) -> bool:
        """A sink that failed says so itself."""
        failed = {sink for outlet, sink in self._core.outlets.items() if outlet.error}
        return any(sink not in failed for sink in result.lost)
