"""Writers with one destination take turns, whichever pump and engine they serve, or they would tear lines."""

import itertools
import os
import threading
import weakref
from contextlib import AbstractContextManager

from rankpump._engine.interface import ABANDONED_LINE, NO_OPEN_LINE, Turn, load_extension
from rankpump._model.errors import Error

_turns: weakref.WeakValueDictionary[str, Turn] = weakref.WeakValueDictionary()
_guards: dict[int, AbstractContextManager[object]] = {}  # by pid: another thread may have held the parent's at a fork

# This is loaded now, on the importing thread. If a writer's thread were loading it during a fork, it would be
# unusable in the child.
try:
    _extension = load_extension()
except Error:  # the Python engine must work beside a broken extension
    _extension = None


class _PythonTurn:
    def __init__(self) -> None:
        self.open_line, self._lock = NO_OPEN_LINE, threading.Lock()
        self._writer_ids = itertools.count(ABANDONED_LINE + 1)

    def new_writer_id(self) -> int:
        return next(self._writer_ids)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        self._lock.release()


def turn_for(destination: str) -> Turn:
    """The lock to hold while writing there. Where Rust's writers can run, it is the very lock that they take."""
    if _extension:
        return _extension.Turn(destination)
    with _guards.setdefault(os.getpid(), threading.Lock()):
        return _turns.setdefault(destination, _PythonTurn())


class LineGuard:
    """Keeps one writer's lines from joining a line that was left open at their destination. Use it inside the turn."""

    def __init__(self, turn: Turn) -> None:
        self.turn, self._id = turn, turn.new_writer_id()
        self._has_left_line_open = False

    def take_over(self, lines: bytes) -> bytes:
        """Gives what to write for these lines, so that a line which was left open gets exactly one newline."""
        if self._has_left_line_open and self.turn.open_line != self._id:  # another writer has ended it
            lines = lines.removeprefix(b"\n")
        self._has_left_line_open = False
        if self.turn.open_line in (NO_OPEN_LINE, self._id):
            return lines
        self.turn.open_line = self._id
        return b"\n" + lines

    def note_written(self, lines: bytes) -> None:
        self._has_left_line_open = not lines.endswith((b"\n", b"\r"))
        self.turn.open_line = self._id if self._has_left_line_open else NO_OPEN_LINE

    def note_refused(self) -> None:
        if self.turn.open_line != NO_OPEN_LINE:  # its ending may have been in the write that was refused
            self.turn.open_line = ABANDONED_LINE
