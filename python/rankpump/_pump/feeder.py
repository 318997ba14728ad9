"""What feeds the ranks' stdin: the thread that writes their backlogs, and the forwarder of our own input."""

import io
import os
import stat
import sys
from collections.abc import Callable
from typing import IO, Any

from rankpump._console import screens
from rankpump._os import buffers
from rankpump._os.files import plain_descriptor
from rankpump._os.host import temporary_folder
from rankpump._os.interruptible import CancellableReader, PipeWriters
from rankpump._state.loop import Loop
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_input import PIECE_SIZE, RankInput
from rankpump._util import threads
from rankpump._util.spool import Spool, SpooledBytes
from rankpump._util.threads import Reply
from rankpump._util.waiting import Steps, Until

LIMIT = 1 << 30
IN_MEMORY = 1 << 20


ChooseReader = Callable[[bytes, bool], RankInput | None]
"""Waits until it knows who gets the line. It is also told whether that was typed. None ends the forwarding."""


class Feeder:
    """It runs on the stdin thread. A rank that does not read holds no other up."""

    def __init__(self, pump_loop: PumpLoop) -> None:
        self._writers, self._pump_loop = PipeWriters(), pump_loop
        self.loop = Loop(self.handle_finished_writes, self._writers.wake)
        self.ranks: dict[io.FileIO, RankInput] = {}  # those whose pipe is open
        self._writing: set[RankInput] = set()  # those with a write under way
        self._spool = Spool(temporary_folder(), LIMIT)
        self._is_at_eof = False  # a rank that comes now gets EOF at once
        self._start_thread("stdin", self._serve, self._writers.close)

    def forward(self, file: IO[Any] | int | None, choose_reader: ChooseReader | None) -> "Forwarder":
        """On the starter."""
        forwarder = Forwarder(file, self, self._pump_loop.warn, choose_reader)
        self._start_thread("forward", forwarder.run, forwarder.release)
        return forwarder

    def _start_thread(self, name: str, work: Callable[[], None], undo: Callable[[], None]) -> None:
        try:
            self._pump_loop.start_helper(name, work)
        except RuntimeError:  # no thread could start
            undo()
            raise

    def _serve(self) -> None:
        threads.block_io_signals()
        self.loop.serve()
        self.close()
        self._writers.close()
        self.loop.check()

    def submit(self, command: "Callable[[Feeder], object]", done: Reply[None]) -> None:
        def run() -> None:
            try:
                command(self)
            finally:
                done.set(None)

        self.loop.post(run)

    def open(self, rank: RankInput, head: bytes) -> None:
        self.ranks[rank.pipe] = rank
        rank.backlog.add(head)
        rank.is_ending = self._is_at_eof
        self._write_next(rank)

    def send(self, data: bytes, to: RankInput | None = None) -> None:
        """Without `to`, to every rank."""
        for start in range(0, len(data), PIECE_SIZE):
            piece = data[start : start + PIECE_SIZE]
            stored: dict[bytes, SpooledBytes] = {}  # ranks that are behind share one copy on disk
            for rank in self._chosen(to):
                if not rank.is_ending:
                    self._queue(rank, piece, stored)
            for place in stored.values():
                place.release()
            if start + PIECE_SIZE < len(data):  # ranks that read are served meanwhile, so less goes to disk
                self.handle_finished_writes(0)

    def end(self, only: RankInput | None = None, later_ranks_too: bool = False) -> None:
        self._is_at_eof |= later_ranks_too
        if only:
            only.is_ending = True
        for rank in self._chosen(only):
            rank.is_ending = True
            self._write_next(rank)

    def withdraw_eof(self) -> None:
        self._is_at_eof = False

    def close(self, only: RankInput | None = None) -> None:
        """Closes the pipe now, and drops the backlog."""
        for rank in self._chosen(only):
            del self.ranks[rank.pipe]
            self._writing.discard(rank)
            self._writers.cancel(rank.pipe)
            rank.backlog.clear()
            rank.pipe.close()
            self._pump_loop.wake()

    def has_hungry_rank(self) -> bool:
        return any(not rank.is_ending and rank.backlog.size < IN_MEMORY // 2 for rank in self.ranks.values())

    def handle_finished_writes(self, timeout: float | None) -> None:
        for pipe, is_still_read in self._writers.wait(timeout):
            if rank := self.ranks.get(pipe):
                self._writing.discard(rank)
                if is_still_read:
                    self._write_next(rank)
                else:
                    self.close(rank)

    def _chosen(self, only: RankInput | None) -> list[RankInput]:
        if only:
            return [] if only.pipe.closed else [only]
        return list(self.ranks.values())

    def _queue(self, rank: RankInput, data: bytes, stored: dict[bytes, SpooledBytes]) -> None:
        piece = rank.backlog.add(data)
        if piece and (older := rank.backlog.size - len(piece)) > IN_MEMORY:
            try:
                if older > LIMIT:
                    raise OSError(f"it has left {older:,} bytes unread")
                if piece not in stored:
                    stored[piece] = self._spool.store(piece)
            except OSError as error:
                self._pump_loop.warn(f"closed the stdin of rank {rank.number}, and dropped its backlog: {error}")
                self.close(rank)
                return
            rank.backlog.replace_newest(stored[piece].copy())
        self._write_next(rank)

    def _write_next(self, rank: RankInput) -> None:
        if rank in self._writing:
            return
        try:
            piece = rank.backlog.pop()
        except OSError as error:
            self._pump_loop.warn(f"closed the stdin of rank {rank.number}, whose backlog cannot be read: {error}")
            self.close(rank)
            return
        if piece:
            self._writing.add(rank)
            self._writers.begin(rank.pipe, piece)
        elif rank.is_ending:
            self.close(rank)


class Forwarder:
    """Copies the launcher's input to its ranks, as fast as the fastest of them reads."""

    def __init__(
        self,
        file: IO[Any] | int | None,
        feeder: Feeder,
        warn: Callable[[str], None],
        choose_reader: ChooseReader | None,
    ) -> None:
        """None, which `sys.stdin` is when descriptor 0 is closed, counts as an empty file."""
        self._loop, self._feeder, self._warn = feeder.loop, feeder, warn
        self._choose_reader = choose_reader
        self._amid_line: RankInput | None = None  # the chosen rank, while it has only a part of its line
        self._reader: CancellableReader | None = None
        self._read: Callable[[], bytes | str] = bytes
        self._head = b""  # what the file object had buffered
        self.is_terminal = self._is_held = self._is_cancelled = False
        self.start: int | None = None  # where it began to read, in a regular file
        self.ended: Reply[None] = Reply()
        if file is None or getattr(file, "closed", False):
            return
        if (descriptor := file if isinstance(file, int) else _descriptor_of(file)) is not None:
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
        """On the stdin thread."""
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
                    screens.note_echo(data.decode(errors="replace").rstrip("\r\n"))
                self._pass_on(data.encode() if isinstance(data, str) else bytes(data))
        except (OSError, ValueError) as error:
            self._warn(f"stopped forwarding the input, which cannot be read: {error}")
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
        """False once it is cancelled, or the stdin thread has ended."""
        is_wanted = yield Until(lambda: self._is_cancelled or (not self._is_held and self._feeder.has_hungry_rank()))
        return is_wanted and not self._is_cancelled

    def _send(self, data: bytes, to: RankInput | None) -> Steps[None]:
        # The ranks that wanted more may have gone during the read.
        if (yield from self._until_wanted()):
            self._feeder.send(data, to)


def _descriptor_of(file: IO[Any]) -> int | None:
    if sys.platform == "win32" and file is sys.__stdin__:
        return file.fileno()  # a console's is not a plain file, but the reader knows how to read it
    return plain_descriptor(file)
