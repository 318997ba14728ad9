"""The command's sinks, and its own words for when no pump is there to put them between the ranks' lines."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable

from rankpump._cli.console import CommandConsole
from rankpump._cli.controls import Controls
from rankpump._model.errors import KeywordError
from rankpump._model.sink import Sink
from rankpump._os import files
from rankpump._results.result import Result
from rankpump._util import threads

SINK_FAILED, READER_LEFT = 74, 141

_STUCK_AFTER = 1.0


def sinks_for(options: argparse.Namespace) -> tuple[CommandConsole, list[Sink]]:
    """The console, and all the sinks with it."""
    if options.fold and options.group:
        raise ValueError("--fold and --group cannot be used together")
    if options.log_limit is not None and options.log_dir is None:
        raise ValueError("--log-limit limits the logs of --log-dir, so give that too")
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")  # a pipe or a file would get the ANSI code page
    shown = {name: getattr(options, name) for name in ("color", "fold", "group", "stderr_ranks", "contains", "exclude")}
    console = CommandConsole(options.prefix, ranks=options.ranks, overflow=options.overflow, **shown)
    sinks: list[Sink] = [console]
    if options.log_dir is not None:
        from rankpump._logdir.writing.sink import LogDir  # deferred, like the JSON log: both import json

        sinks.append(LogDir(options.log_dir, max_bytes=options.log_limit))
    if options.json is not None:
        from rankpump._sinks.jsonlog import JsonLog

        sinks.append(JsonLog(options.json))
    return console, sinks


def say_last_words(controls: Controls, result: Result, words: list[str]) -> int:
    """Says the words and the sinks' errors, after the close. Returns the exit status that the sinks call for."""
    if controls.has_reader_left():
        return READER_LEFT
    error, words = controls.sink_error(result), [*controls.late_warnings, *words]
    for text in [*words, str(error)] if error else words:
        say(text, is_urgent=lambda: controls.is_hurried)
    return SINK_FAILED if error else 0


def print_all(text: str) -> int:
    """On stdout. Returns the exit status that a failure calls for, or 0."""
    encoding = "utf-8" if sys.platform == "win32" or not sys.stdout else sys.stdout.encoding
    try:
        if sys.platform == "win32" and sys.stdout.isatty():
            print(text, end="", flush=True)
        else:
            files.write_all(1, text.encode(encoding, "backslashreplace"))
    except BrokenPipeError:
        return READER_LEFT
    except OSError as error:
        say(f"cannot write to stdout: {describe(error)}")
        return SINK_FAILED
    return 0


def describe(error: Exception) -> str:
    if not isinstance(error, OSError):
        return error.with_flags() if isinstance(error, KeywordError) else str(error)
    cause = error.strerror or str(error)
    return f"{os.fsdecode(error.filename)}: {cause}" if isinstance(error.filename, str | bytes) else cause


def say(text: str, is_urgent: Callable[[], bool] = lambda: False) -> None:
    """Once `is_urgent` is true, the command must end even if nobody reads its stderr."""

    def write() -> None:
        threads.block_io_signals()
        with contextlib.suppress(OSError, AttributeError):
            if sys.platform == "win32":
                print(f"rankpump: {text}", file=sys.stderr, flush=True)
            else:
                # Not through sys.stderr: the interpreter cannot exit while a stuck thread has its buffer.
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(f"rankpump: {text}\n".encode(sys.stderr.encoding, "backslashreplace"))

    writer = threads.start("say", write)
    while writer.is_alive():
        writer.join(_STUCK_AFTER)
        if is_urgent():
            return
