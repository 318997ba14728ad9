"""The command's sinks, and its own words for when no pump is there to put them between the ranks' lines."""

import argparse
import contextlib
import os
from collections.abc import Callable

from rankpump._console.channel import Channel
from rankpump._console.sink import Console
from rankpump._model.errors import OptionError
from rankpump._model.sink import Sink
from rankpump._os import stdio, threads
from rankpump._sinks.base import Outlet
from rankpump._sinks.selection import StreamChoice
from rankpump._state.rank_state import StreamFacts

SINK_FAILED, READER_LEFT = 74, 141

_STUCK_AFTER = 1.0


class CommandConsole(Console):
    """The command's console. Nothing else prints there, so it may erase lines that a rank redraws."""

    is_stderr_for_messages = False  # both of each rank's streams then go to stdout

    @property
    def choice(self) -> StreamChoice:
        return self._choice

    def say(self, text: str) -> None:
        """Shows a message of the command's own. Any thread may call it."""
        self._say(f"rankpump: {text}", "stderr")

    def has_lost_its_reader(self) -> bool:
        """Says whether the program that read its stdout has gone, as `head` does."""
        channel = self._channels.get("stdout")
        return channel is not None and isinstance(channel.queue.error, BrokenPipeError | ConnectionResetError)

    def _open(self) -> Outlet:
        self._options.is_only_writer = True
        return super()._open()

    def _channel_for(self, stream: StreamFacts) -> Channel | None:
        return self._channels.get("stdout" if self.is_stderr_for_messages else stream.name)


def sinks_for(options: argparse.Namespace) -> tuple[CommandConsole, list[Sink]]:
    """Makes the console, and the list of all sinks, which begins with it."""
    if options.fold and options.group:
        raise ValueError("--fold and --group cannot be used together")
    if options.log_limit is not None and options.log_dir is None:
        raise ValueError("--log-limit limits the logs of --log-dir, so give that too")
    stdio.use_utf8_on_windows()
    shown = {name: getattr(options, name) for name in ("color", "fold", "group", "stderr_ranks", "contains", "exclude")}
    console = CommandConsole(options.prefix, ranks=options.ranks, overflow=options.overflow, **shown)
    sinks: list[Sink] = [console]
    if options.log_dir is not None:
        from rankpump._logdir.writing.sink import LogDir  # deferred, like the JSON log: they take 10 ms to import

        sinks.append(LogDir(options.log_dir, max_bytes=options.log_limit))
    if options.json is not None:
        from rankpump._sinks.jsonlog import JsonLog

        sinks.append(JsonLog(options.json))
    return console, sinks


def print_all(text: str) -> int:
    """Prints the text. Returns the exit status that a failure calls for, or 0."""
    try:
        stdio.write_stdout(text)
    except BrokenPipeError:
        return READER_LEFT
    except OSError as error:
        say(f"cannot write to stdout: {describe(error)}")
        return SINK_FAILED
    return 0


def describe(error: Exception) -> str:
    if not isinstance(error, OSError):
        return error.with_flags() if isinstance(error, OptionError) else str(error)
    cause = error.strerror or str(error)
    return f"{os.fsdecode(error.filename)}: {cause}" if isinstance(error.filename, str | bytes) else cause


def say(text: str, is_urgent: Callable[[], bool] = lambda: False) -> None:
    """Writes a message to stderr. Once `is_urgent` is true, it returns even if nobody reads that."""

    def write() -> None:
        threads.block_io_signals()
        with contextlib.suppress(OSError, AttributeError):
            stdio.write_stderr(f"rankpump: {text}\n")

    writer = threads.start("say", write)
    while writer.is_alive():
        writer.join(_STUCK_AFTER)
        if is_urgent():
            return
