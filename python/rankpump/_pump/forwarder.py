"""Forwards the launcher's own input to its ranks."""

import io
import os
import stat
from collections.abc import Callable
from typing import IO, Any

from rankpump._console.screen import note_echo
from rankpump._os import buffers
from rankpump._os.interruptible import CancellableReader, readable_descriptor
from rankpump._os.threads import Reply
from rankpump._pump.feeder import Feeder
from rankpump._state.rank_input import PIECE_SIZE, RankInput
from rankpump._util.waiting import Steps, Until

ChooseReader = Callable[[bytes, bool], RankInput | None]
"""Waits until it knows who gets the line. It is also told whether that was typed. None ends the forwarding."""


class Forwarder:
    """Copies the launcher's input to its ranks, as fast as the fastest of them reads."""

    def __init__(self, file: IO[Any] | int | None, feeder: Feeder, choose_reader: ChooseReader | None) -> None:
        """None, which `sys.stdin` is when descriptor 0 is closed, counts as an empty file."""
        self._loop, self._feeder, self._choose_reader = feeder.loop, feeder, choose_reader
        self._amid_line: RankInput | None = None  # the chosen rank, while it has only a part of its line
        self._reader: CancellableReader | None = None
        self._read: Callable[[], bytes | str] = bytes
        self._head = b""  # what the file object had buffered
        self.is_terminal = self._is_held = self._is_cancelled = False
        self.start: int | None = None  # where it began to read, in a regular file
        self.ended: Reply[None] = Reply()
        if file is None or getattr(file, "closed", False):
            return
        if (descriptor := file if isinstance(file, int) else readable_descriptor(file)) is not None:
            self.is_terminal = os.isatty(descriptor)
            self._reader = CancellableReader(os.dup(descriptor))  # a copy, since the caller may close the file
            self._head, self._read = buffers.unread(file), self._reader.read
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                self.start = os.lseek(descriptor, 0, os.SEEK_CUR) - len(self._head)
        elif not isinstance(file, int) and hasattr(file, "read"):
            self._read = lambda: getattr(file, "read1", file.read)(PIECE_SIZE)
        else:
            raise TypeError(f"forward_stdin() takes a file object or a descriptor, not {file!r}")

    def hold(self, is_held: bool) -> None:
        """Pauses or resumes the forwarding. It runs on the stdin thread."""
        self._is_held = is_held

    def cancel(self) -> None:
        self._is_cancelled = True
        self._loop.wake()
        if self._reader:
            self._reader.cancel()

    def release(self) -> None:
        if self._reader:
            self._reader.close()

    def run(self) -> None:
        """The work of its own thread."""
        try:
            while self._loop.run(self._until_wanted()) and (data := self._head or self._read()):
                self._head = b""
                if self.is_terminal and isinstance(data, bytes) and data.endswith(b"\n"):
                    note_echo(data.decode(errors="replace").rstrip("\r\n"))
                self._pass_on(data.encode() if isinstance(data, str) else bytes(data))
        except (OSError, ValueError) as error:
            self._feeder.pump_loop.warn(f"stopped forwarding the input, which cannot be read: {error}")
        finally:
            self.release()
        if not self._is_cancelled:
            self._loop.post(lambda: self._feeder.end(later_ranks_too=True))
        self.ended.set(None)

    def _pass_on(self, data: bytes) -> None:
        if not self._choose_reader:
            self._loop.run(self._send(data, None))
            return
        for line in io.BytesIO(data):
            if not (to := self._amid_line or self._choose_reader(line, self.is_terminal)):
                self._is_cancelled = True
                return
            self._amid_line = None if line.endswith(b"\n") else to
            self._loop.run(self._send(line, to))

    def _until_wanted(self) -> Steps[bool]:
        """Waits until a rank wants more. False once it is cancelled, or the stdin thread has ended."""
        is_wanted = yield Until(lambda: self._is_cancelled or (not self._is_held and self._feeder.has_hungry_rank()))
        return is_wanted and not self._is_cancelled

    def _send(self, data: bytes, to: RankInput | None) -> Steps[None]:
        # The ranks that wanted more may have gone during the read.
        if (yield from self._until_wanted()):
            self._feeder.send(data, to)
