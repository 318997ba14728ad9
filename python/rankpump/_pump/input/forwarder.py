"""Copies the launcher's input to its ranks, as fast as the fastest of them reads."""

import os
import sys
from collections.abc import Callable
from typing import IO, Any

from rankpump._os import buffers
from rankpump._os.cancellable_reader import CancellableReader
from rankpump._os.descriptors import plain_descriptor
from rankpump._pump.input.backlog import PIECE_SIZE
from rankpump._pump.input.feeder import Feeder
from rankpump._pump.loop import Loop
from rankpump._pump.notices import Warn
from rankpump._terminal import screens
from rankpump._util.steps import Steps, Until


class Forwarder:
    def __init__(self, file: IO[Any] | int | None, stdin_loop: Loop, feeder: Feeder, warn: Warn) -> None:
        """None, which `sys.stdin` is when descriptor 0 is closed, counts as an empty file."""
        self._loop, self._feeder, self._warn = stdin_loop, feeder, warn
        self._reader: CancellableReader | None = None
        self._read: Callable[[], bytes | str] = bytes
        self._head = b""  # what the file object had buffered
        self._is_terminal = self._is_held = self._is_cancelled = False
        if file is None or getattr(file, "closed", False):
            return
        if (descriptor := file if isinstance(file, int) else _descriptor_of(file)) is not None:
            self._is_terminal = os.isatty(descriptor)
            self._reader = CancellableReader(os.dup(descriptor))  # a copy, since the caller may close the file
            self._head, self._read = buffers.unread(file), self._reader.read
        elif not isinstance(file, int) and hasattr(file, "read"):
            self._read = lambda: getattr(file, "read1", file.read)(PIECE_SIZE)
        else:
            raise TypeError(f"forward_stdin() takes a file object or a descriptor, not {file!r}")

    def hold(self, is_held: bool) -> None:
        """On the stdin thread."""
        self._is_held = is_held

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._reader:
            self._reader.cancel()

    def run(self) -> None:
        """The work of its own thread."""
        try:
            while self._loop.run(self._until_wanted()) and (data := self._head or self._read()):
                self._head = b""
                if self._is_terminal and isinstance(data, bytes) and data.endswith(b"\n"):
                    screens.note_echo(data.decode(errors="replace").rstrip("\r\n"))
                self._loop.run(self._send(data.encode() if isinstance(data, str) else bytes(data)))
        except (OSError, ValueError) as error:
            self._warn(f"stopped forwarding the input, which cannot be read: {error}")
        finally:
            if self._reader:
                self._reader.close()
        if not self._is_cancelled:
            self._loop.post(lambda: self._feeder.end(later_ranks_too=True))

    def _until_wanted(self) -> Steps[bool]:
        """False once it is cancelled, or the stdin thread has ended."""
        is_wanted = yield Until(lambda: not self._is_held and self._feeder.has_hungry_rank())
        return is_wanted and not self._is_cancelled

    def _send(self, data: bytes) -> Steps[None]:
        # The ranks that wanted more may have gone during the read.
        if (yield from self._until_wanted()):
            self._feeder.send(data)


def _descriptor_of(file: IO[Any]) -> int | None:
    if sys.platform == "win32" and file is sys.__stdin__:
        return file.fileno()  # a console's is not a plain file, but the reader knows how to read it
    return plain_descriptor(file)
