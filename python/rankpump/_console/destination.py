"""Where a console writes, and how it is to show its lines there."""

import codecs
import contextlib
import io
import os
import stat
import sys
from typing import Any

from rankpump._os import slurm_step
from rankpump._os.files import identify, plain_descriptor
from rankpump._sinks.selection import Selection, is_ascii_compatible
from rankpump._util import checks

if sys.platform == "win32":
    from rankpump._os.windows import console_mode

_PTMX = 5 << 8 | 2  # the device number of /dev/ptmx on Linux


class Destination:
    def __init__(self, name: str, file: Any) -> None:
        if not callable(getattr(file, "write", None)):
            raise TypeError(f"{name} must be an object with a write() method, not {file!r}")
        checks.runs_when_called(f"{name}.write", file.write, "give a plain file")
        if getattr(file, "closed", False) is True or (isinstance(file, io.IOBase) and _is_read_only(file)):
            raise ValueError(f"{name} is not open for writing: {file!r}")
        self.file = file
        self.encoding: str | None = None  # None for a binary file, and for an object that keeps text, such as StringIO
        self.is_text = not isinstance(file, io.RawIOBase | io.BufferedIOBase)
        if not isinstance(file, io.TextIOBase) and "b" in str(getattr(file, "mode", "")):
            self.is_text = self.is_text and isinstance(file, codecs.StreamWriter | codecs.StreamReaderWriter)
        if self.is_text:
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                self.encoding = codecs.lookup(file.encoding).name
        self.descriptor = plain_descriptor(file)
        if self.encoding and (self.encoding == "utf-8-sig" or not is_ascii_compatible(self.encoding)):
            self.descriptor = None  # its encoder has a state, which only the object knows
        self.terminal = _terminal_descriptor(file)
        shared = self.terminal if self.descriptor is None else self.descriptor
        self.identity = f"{os.getpid()}:object:{id(file)}" if shared is None else identify(shared)
        if sys.platform == "win32" and self.terminal is not None:
            self.identity = "console"
        self.newline = os.linesep if self.is_text and self.descriptor is not None else "\n"

    def flush(self) -> None:
        """Puts what the launcher has printed before the ranks' output. If that fails, our next write will say so."""
        if self.descriptor is not None:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                self.file.flush()

    def duplicate(self) -> int:
        """A descriptor of our own for the same place.

        For a pipe or a terminal on Linux it is opened anew, and so can be non-blocking without changing the launcher's.
        Then no thread gets stuck in a write, and what was written before a close is known to the byte.
        """
        assert self.descriptor is not None
        status = os.fstat(self.descriptor)
        # A pseudo-terminal's master, opened anew, would be another terminal.
        is_terminal = self.terminal is not None and getattr(status, "st_rdev", 0) != _PTMX
        if sys.platform == "linux" and (is_terminal or stat.S_ISFIFO(status.st_mode)):
            with contextlib.suppress(OSError):
                return os.open(f"/proc/self/fd/{self.descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        return os.dup(self.descriptor)


def _is_read_only(file: io.IOBase) -> bool:
    return file.readable() and not file.writable()


def _may_end_in_a_file(descriptor: int) -> bool:
    """`srun --unbuffered` gives a task a pseudo-terminal, wherever the output goes."""
    if not slurm_step.is_task() or slurm_step.has_user_at_terminal():
        return False
    return not slurm_step.is_terminal_of_another_program(descriptor)


def _terminal_descriptor(file: Any) -> int | None:
    """None unless the file is a terminal that can be drawn on."""
    try:
        if os.environ.get("TERM") == "dumb" or not file.isatty():
            return None
        descriptor = file.fileno()
    except (AttributeError, OSError, ValueError):
        return None
    if sys.platform == "win32":
        return None if console_mode(descriptor) is None else int(descriptor)
    else:
        return int(descriptor) if os.isatty(descriptor) and not _may_end_in_a_file(descriptor) else None


class ConsoleOptions:
    def __init__(self, selection: Selection, color: str, raw: bool, fold: bool, group: bool) -> None:
        self.selection, self.color, self.raw, self.fold, self.group = selection, color, raw, fold, group
        self.is_only_writer = False  # nothing else in this process prints, as in the command
        self.follows_prompts = False  # it gets all output and filters that itself, so that it can lift the filters
