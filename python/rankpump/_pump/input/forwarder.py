"""Copies the launcher's input to its ranks, as fast as the fastest of them reads."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from rankpump._os import buffers
from rankpump._os.cancellable_reader import CancellableReader
from rankpump._os.descriptors import plain_descriptor
from rankpump._pump.input.backlog import IN_MEMORY, PIECE_SIZE
from rankpump._util import threads

if TYPE_CHECKING:
    from rankpump._pump.input.feeder import Feeder

_STUCK_AFTER = 0.25


class Forwarder:
    def __init__(self, feeder: Feeder, file: IO[Any] | int | None) -> None:
        """None, which `sys.stdin` is when descriptor 0 is closed, counts as empty."""
        self._feeder = feeder
        self._reader: CancellableReader | None = None
        self._is_terminal = False
        head = b""
        read: Callable[[], bytes | str] = bytes
        if file is not None and not getattr(file, "closed", False):
            descriptor = file if isinstance(file, int) else _descriptor_of(file)
            if descriptor is not None:
                self._is_terminal = os.isatty(descriptor)
                self._reader = CancellableReader(os.dup(descriptor))  # the caller may close the file
                head, read = buffers.unread(file), self._reader.read
            elif not isinstance(file, int) and hasattr(file, "read"):
                read = lambda: getattr(file, "read1", file.read)(PIECE_SIZE)  # noqa: E731
            else:
                raise TypeError(f"forward_stdin() takes a file object or a descriptor, not {file!r}")
        self._thread = threads.start("forward", lambda: self._copy(head, read))

    def close(self) -> None:
        if self._reader:
            self._reader.cancel()
        self._thread.join(_STUCK_AFTER)

    def _copy(self, head: bytes, read: Callable[[], bytes | str]) -> None:
        feeder = self._feeder
        try:
            while self._wait_for_room() and (data := head or read()):
                head = b""
                # The ranks that there was room for may have gone during the read.
                if self._wait_for_room():
                    self._tell_screen(data)
                    feeder.send(feeder.inlets(), data)
        except (OSError, ValueError) as error:
            feeder.notices.warn(f"stopped forwarding the input, which cannot be read: {error}")
        finally:
            if self._reader:
                self._reader.close()
            with feeder.lock:
                feeder.has_forwarded_all = True
            feeder.end_all()

    def _wait_for_room(self) -> bool:
        feeder = self._feeder
        with feeder.lock:
            while not feeder.closed and (
                feeder.is_held or all(i.backlog.size >= IN_MEMORY // 2 for i in feeder.inlets())
            ):
                feeder.changed.wait()
            return not feeder.closed

    def _tell_screen(self, typed: bytes | str) -> None:
        if self._is_terminal and isinstance(typed, bytes) and typed.endswith(b"\n"):
            from rankpump._terminal.screen import note_echo

            note_echo(typed.decode(errors="replace").rstrip("\r\n"))


def _descriptor_of(file: IO[Any]) -> int | None:
    if sys.platform == "win32" and file is sys.__stdin__:
        return file.fileno()  # a console's is not plain
    return plain_descriptor(file)
