"""An object of the user's that a sink writes to, such as `sys.stdout`."""

import codecs
import contextlib
import io
import os
from typing import Any

from rankpump._os.files import identify, plain_descriptor
from rankpump._os.terminals import drawable_descriptor, identify_terminal, reopen_to_write
from rankpump._sinks.selection import is_ascii_compatible
from rankpump._util import checks


class Destination:
    def __init__(self, name: str, file: Any) -> None:
        if not callable(getattr(file, "write", None)):
            raise TypeError(f"{name} must be an object with a write() method, not {file!r}")
        checks.runs_when_called(f"{name}.write", file.write, "give a plain file")
        is_closed = getattr(file, "closed", False) is True
        if is_closed or (isinstance(file, io.IOBase) and file.readable() and not file.writable()):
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
        self.terminal = drawable_descriptor(file)
        if self.terminal is not None:
            self.identity = identify_terminal(self.terminal)
        else:
            self.identity = f"{os.getpid()}:object:{id(file)}" if self.descriptor is None else identify(self.descriptor)
        self.newline = os.linesep if self.is_text and self.descriptor is not None else "\n"

    def flush(self) -> None:
        """Puts what the launcher has printed before the ranks' output. If that fails, our next write will say so."""
        if self.descriptor is not None:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                self.file.flush()

    def duplicate(self) -> int:
        assert self.descriptor is not None
        return reopen_to_write(self.descriptor, is_terminal=self.terminal is not None)
