"""The one file of a `JsonLog` or a `LogFile`: its opening, who writes it, and what happens when that fails."""

import os
import stat
import threading
from collections.abc import Callable

from rankpump._engine.interface import ABANDONED_LINE, NO_OPEN_LINE, Mishap, Record
from rankpump._engine.turns import LineGuard, turn_for
from rankpump._os import files
from rankpump._sinks.base import FileWork, PumpAccess
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.queue import Consumer, QueueSpec, SinkQueue
from rankpump._state.pump_loop import Drained
from rankpump._text.kinds import REDRAW

Render = Callable[[list[Record]], bytes]
"""Makes whole lines of a batch. Only the last may lack its ending."""


class AppendedFile:
    def __init__(self, name: str, descriptor: int, path: str | None, resumes_after_errors: bool) -> None:
        """It owns the descriptor. If it `resumes_after_errors`, a failed write is undone, and the next is tried."""
        self.name, self.path, self.descriptor, self.resumes_after_errors = name, path, descriptor, resumes_after_errors
        self.path_lock = threading.Lock()  # held while it is renamed, and while its path is checked
        self._destination = files.identify(descriptor)
        self._log = Log(path or "", descriptor, lambda: True, self._redirect, lambda: self.queue.position_done())
        self._is_written_by_engine = True
        self._ours: dict[str, int] = {}  # a dictionary, so that the loop and a helper cannot both close it
        self.guard = LineGuard(turn := turn_for(self._destination))
        if path and stat.S_ISREG(os.fstat(descriptor).st_mode):
            with turn:  # what the turn remembers is out of date if the file has been emptied, or its inode reused
                if not _ends_in_open_line(path):
                    turn.open_line = NO_OPEN_LINE
                elif turn.open_line == NO_OPEN_LINE:
                    turn.open_line = ABANDONED_LINE

    @classmethod
    def at(cls, path: str, name: str, what: str) -> "AppendedFile":
        """Opens a path. `name` is how the user wrote that, and `what` says in an error what it is for."""
        try:
            shared = files.copy_of_our_output(path)
            descriptor = shared or files.open_to_append(path)
        except OSError as error:
            raise files.explain(error, what, name) from None
        # A pipe that has failed will not recover. The launcher's stdout has other writers, so it must not be truncated.
        is_plain_file = (
            not shared and files.descriptor_named(path) is None and stat.S_ISREG(os.fstat(descriptor).st_mode)
        )
        return cls(name, descriptor, path, is_plain_file)

    def open_queue(self, pump: PumpAccess, spec: QueueSpec) -> FileWork | None:
        """The engine writes the file, unless `spec` has a consumer."""
        self._is_written_by_engine = spec.consumer is None
        if self._is_written_by_engine:
            # The engine gets a copy. We need ours to tell a file that was moved from one that was deleted.
            pump.events.subscribe(Drained, lambda _: files.close_all(self._ours))
            self._ours["log"] = self.descriptor
            spec = spec._replace(destination=self._destination, descriptor=os.dup(self.descriptor))
        self.queue: SinkQueue = pump.open_queue(
            spec._replace(on_mishap=self._on_mishap) if self.resumes_after_errors else spec
        )
        self._files = LogFiles(self.queue, pump.loop.warn)
        if not (self.path and self.resumes_after_errors):
            return None
        self._files.add(self._log)
        pump.events.subscribe(Drained, lambda _: self._files.close())
        return FileWork(self.check, lambda: self._files.lost)

    def write(self, lines: bytes, loss_if_refused: int) -> None:
        """Writes from Python, on the consumer's thread."""
        with self.guard.turn:
            unwritten = bytearray(self.guard.take_over(lines))
            size = len(unwritten)
            try:
                files.write_from(self.descriptor, unwritten)
            except OSError as error:
                if not self.resumes_after_errors:
                    raise
                files.take_back(self.descriptor, size - len(unwritten))  # half of a line would spoil the next
                self.guard.note_refused()
                self.queue.skip(0, 0, loss_if_refused, error.with_traceback(None))
            else:
                self.guard.note_written(lines)

    def is_at_its_path(self) -> bool:
        return self._log.is_at(self._log.path)

    def reopen(self) -> None:
        """Goes on in a new file at its path, after the old one has been renamed."""
        self._log.use(descriptor := files.open_to_append(self._log.path))
        self._redirect(descriptor)

    def check(self, is_final: bool) -> None:
        """Makes the file again if it has been deleted or moved."""
        with self.path_lock:
            self._files.check(is_final)

    def _on_mishap(self, mishap: Mishap) -> None:
        if error := mishap[-1]:
            self._files.warn_of_refusal(self.name, error)

    def _redirect(self, descriptor: int) -> None:
        if self._is_written_by_engine:
            self.queue.replace_file(0, os.dup(descriptor))
            files.close_all(self._ours)
            self._ours["log"] = descriptor
            return
        with self.guard.turn:
            old, self.descriptor = self.descriptor, descriptor
            os.close(old)


class FileWriter(Consumer):
    """Writes the file where the engine cannot: it knows no patterns, no transform, and no encoding but UTF-8."""

    def __init__(self, file: AppendedFile, render: Render) -> None:
        self._file, self._render = file, render

    def deliver(self, records: list[Record]) -> None:
        if lines := self._render(records):
            returns = sum(record[0] == REDRAW for record in records)
            self._file.write(lines, self.undelivered_bytes + returns)  # a redraw's record lacks its CR

    def close(self) -> None:
        os.close(self._file.descriptor)


def _ends_in_open_line(path: str) -> bool:
    """Says whether the file's last line lacks its ending, and so would swallow our first."""
    try:
        if not (size := os.stat(path).st_size):
            return False
        with open(path, "rb") as file:
            file.seek(-1, os.SEEK_END)
            # If it has grown, another node is in the middle of a write.
            return file.read(1) not in (b"\n", b"\r") and os.fstat(file.fileno()).st_size == size
    except OSError:
        return False
