"""The command's sinks, and what it says about them at the end."""

import argparse
import io
import sys

from rankpump._cli import messages
from rankpump._job.controls import Controls
from rankpump._results.result import Result
from rankpump._results.sink import Sink
from rankpump._sinks.console.sink import Console
from rankpump._sinks.jsonlog import JsonLog
from rankpump._sinks.logdir import LogDir

SINK_FAILED, READER_LEFT = 74, 141

CONSOLE_TIME = 2.0
"""What a console gets for its backlog after a signal."""


def sinks_for(options: argparse.Namespace) -> tuple[Console, list[Sink]]:
    """The console, and all the sinks with it."""
    if options.fold and options.group:
        raise ValueError("--fold and --group cannot be used together")
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")  # a pipe or a file would get the ANSI code page
    shown = {name: getattr(options, name) for name in ("color", "fold", "group", "ranks", "contains", "exclude")}
    console = Console(options.prefix, overflow=options.overflow, **shown)
    sinks: list[Sink] = [console]
    if options.log_dir is not None:
        sinks.append(LogDir(options.log_dir))
    if options.json is not None:
        sinks.append(JsonLog(options.json))
    return console, sinks


def has_unexplained_loss(controls: Controls, result: Result) -> bool:
    """A sink that has failed explains its own loss, in its error."""
    return not controls.failed_sinks().issuperset(result.lost)


def say_last_words(controls: Controls, words: list[str]) -> int:
    """Says the words and the sinks' errors, after the close. Returns the exit status that the sinks call for."""
    if controls.has_reader_left():
        return READER_LEFT
    error = controls.sink_error()
    for text in [*words, str(error)] if error else words:
        messages.say(text, is_urgent=controls.is_hurried)
    return SINK_FAILED if error else 0
