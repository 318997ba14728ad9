"""Writes the command's own text to its stdout and stderr."""

import io
import sys

from rankpump._os import files


def use_utf8_on_windows() -> None:
    """Sets both streams to UTF-8, or a pipe or a file would get the ANSI code page."""
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")


def write_stdout(text: str) -> None:
    encoding = "utf-8" if sys.platform == "win32" or not sys.stdout else sys.stdout.encoding
    if sys.platform == "win32" and sys.stdout.isatty():
        print(text, end="", flush=True)
    else:
        files.write_from(1, bytearray(text, encoding, "backslashreplace"))


def write_stderr(text: str) -> None:
    if sys.platform == "win32":
        print(text, end="", file=sys.stderr, flush=True)
    else:
        # Not through sys.stderr: the interpreter cannot exit while a stuck thread has its buffer.
        files.write_from(2, bytearray(text, sys.stderr.encoding, "backslashreplace"))
