"""A terminal: finished lines scroll, and live rows stay below them. All consoles on one terminal share it.

Between two draws the cursor rests on the first live row, so erasing never moves up. Whatever else prints, and however
the window is resized, no finished line can be erased. A prompt takes that row, so that the answer is typed behind it.
The one exception is `retract`, for a process that knows that nothing else prints.
"""

import contextlib
import os
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rankpump._console.row import Row
from rankpump._os.terminals import enable_sequences, is_in_background, may_share_stdout
from rankpump._sinks.writer import Writer
from rankpump._text.escapes import clip, width

# Erases from the cursor's row down. The second erasure starts one column in, because tmux takes one from a screen's
# first cell for a clear, and saves the screen to its history.
_ERASE = "\r\x1b[K\x1b[C\x1b[J\r"
_ECHO_TIME = 0.1  # longer than it takes from the terminal's echo of a line until we have read that line
_LOCK_PATIENCE = 0.2
_RECENT_LINES, _RECENT_SIZE = 256, 64 << 10
_UNSURE_WIDTH = re.compile("[\t\u200d\ufe0f\U00010000-\U0010ffff]")  # terminals differ on tabs and emoji


class LiveRow(NamedTuple):
    order: tuple[int, str]  # the rank and the stream
    prefix: str
    text: str
    row: Row
    is_prompt: bool
    has_stdin: bool


class Screen:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.RLock()
        self._rows: dict[Writer, list[LiveRow]] = {}  # of each console
        self._drawn = ""  # what put the live rows there, if there are any
        self._recent: deque[str] = deque(maxlen=_RECENT_LINES)  # the lines that are known to lie just above the cursor
        self._recent_size = (0, 0)  # the terminal's, when they were written
        self._prompt: LiveRow | None = None
        self._prompt_draws = 0
        self._drawn_at = 0.0
        # In a pipeline, as with tee, others write here too. An empty first row takes their line cleanly.
        self._is_shared = may_share_stdout()
        self._restore_mode: Callable[[], object] = lambda: None

    def attach(self, writer: Writer) -> None:
        with self._lock:
            if not self._rows:
                self._restore_mode = enable_sequences(self._descriptor)
            self._rows[writer] = []

    def detach(self, writer: Writer) -> None:
        with self._lock:
            try:
                self.draw(writer, "", [])
            finally:
                del self._rows[writer]
                if not self._rows:
                    self._restore_mode()

    def draw(self, writer: Writer, lines: str, rows: list[LiveRow]) -> None:
        with self._lock:
            self._rows[writer] = rows
            live = self._render()
            if lines or live != self._drawn:
                erase, self._drawn = _ERASE if self._drawn else "", live
                self._prompt_draws, self._drawn_at = self._prompt_draws + 1, time.monotonic()
                self._remember(lines)
                writer.write(erase + lines + live)

    def write_flood(self, writer: Writer, lines: str, flood: bytes) -> None:
        """Writes finished lines, and then many that are encoded already. A `draw` must follow, for the live rows."""
        with self._lock:
            erase, self._drawn = _ERASE if self._drawn else "", ""
            self._recent.clear()
            writer.write_flood(erase + lines, flood)

    def retract(self, writer: Writer, tests: list[Callable[[str], bool]]) -> None:
        """Erases the last finished lines that pass these tests, in order, if they are still on the screen.

        It goes up and writes the other lines again. So if the count of rows is too low, as after the user has pressed
        Enter, a line shows twice, and none of a rank's is lost.
        """
        with self._lock:
            self._remember("")
            (columns, height), tests = self._recent_size, list(tests)
            kept: list[str] = []
            rows = rows_erased = lines_erased = lines_kept = 0
            for count, line in enumerate(reversed(self._recent), 1):
                rows += max(1, -(-width(line) // columns))
                if not tests or rows >= height or (width(line) > columns and _UNSURE_WIDTH.search(line)):
                    break
                if tests[-1](line):
                    tests.pop()
                    rows_erased, lines_erased, lines_kept = rows, count, len(kept)
                else:
                    kept.append(line)
            if rows_erased:
                for _ in range(lines_erased):
                    self._recent.pop()
                self._drawn = ""
                self._remember(again := "".join(f"{line}\n" for line in reversed(kept[:lines_kept])))
                writer.write(f"\x1b[{rows_erased}A{_ERASE}{again}")

    def _remember(self, lines: str) -> None:
        last, size = lines[-_RECENT_SIZE:].rsplit("\n", _RECENT_LINES + 1), self.size()
        is_cut = len(lines) > _RECENT_SIZE or len(last) > _RECENT_LINES + 1
        if is_cut or self._recent_size != size or self._is_shared or is_in_background(self._descriptor):
            self._recent.clear()
        self._recent_size = size
        self._recent.extend(last[is_cut:-1])

    def note_echo(self, typed: str) -> None:
        """The terminal has echoed a line behind the prompt, and so moved the cursor down."""
        with self._if_free() as writer:
            if writer and (prompt := self._prompt):
                prompt.row.is_answered = True
                for rows in self._rows.values():
                    rows[:] = [row for row in rows if row.row is not prompt.row]
                self.draw(writer, self._mended_answer(prompt, typed), self._rows[writer])
            if writer:
                self._recent.clear()

    def _mended_answer(self, prompt: LiveRow, typed: str) -> str:
        """The prompt and its answer again, if a draw has wiped the answer's start while it was being typed."""
        line = f"{prompt.prefix}{prompt.text}{typed}"
        if self._prompt_draws <= 1:
            return ""
        # Only if nothing was drawn since the echo is the row above certain to be the prompt's.
        is_above = time.monotonic() - self._drawn_at > _ECHO_TIME and width(line) < self.size()[0]
        return f"\x1b[A\r\x1b[K{line}\n" if is_above else f"{line}\n"

    def clear(self) -> None:
        """Takes the live rows away until the next draw."""
        with self._if_free() as writer:
            if writer:
                self._recent.clear()
            if writer and self._drawn:
                self._drawn = ""
                writer.write_if_ready(_ERASE)

    @contextlib.contextmanager
    def _if_free(self) -> Iterator[Writer | None]:
        """Takes the lock and gives a writer, or gives None if a write to a paused terminal is holding the lock."""
        if not self._lock.acquire(timeout=_LOCK_PATIENCE):
            yield None
            return
        try:
            with contextlib.suppress(OSError):
                yield next(iter(self._rows), None)
        finally:
            self._lock.release()

    def _render(self) -> str:
        rows = sorted((row for rows in self._rows.values() for row in rows), key=lambda row: row.order)
        if not rows or is_in_background(self._descriptor):  # the rows would be drawn over the shell's prompt
            self._prompt = None
            return ""
        columns, height = self.size()
        unfinished = (row for row in rows if row.is_prompt)
        prompt = max(unfinished, key=lambda row: (row.has_stdin, -row.order[0], row.row.began, row.order), default=None)
        if not (prompt and self._prompt and prompt.row is self._prompt.row and prompt.text == self._prompt.text):
            self._prompt_draws = 0
        self._prompt = prompt
        rows.sort(key=lambda row: row is not prompt)
        # When they cannot all show anyway, the scrolling lines get half of the screen.
        room = len(rows) if len(rows) <= height - 2 else max(1, height // 2 - 1)
        texts = [_fit(row, columns - 1) for row in rows[:room]]
        if len(rows) > room and height > 2:
            texts.append(clip(f"... and {len(rows) - room} more", columns - 1))
        if self._is_shared and not prompt:
            texts.insert(0, "")
        up = f"\x1b[{len(texts) - 1}A" if len(texts) > 1 else ""
        return "\n".join(texts) + up + "\r" + (f"\x1b[{width(texts[0])}C" if prompt else "")

    def size(self) -> tuple[int, int]:
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(self._descriptor)):
                return size.columns, size.lines
        return 80, 24


def _fit(row: LiveRow, columns: int) -> str:
    prefix = clip(row.prefix, columns)
    room = columns - width(prefix)
    if not row.is_prompt or width(row.text) <= room or room < 3:
        return prefix + clip(row.text, room)
    return f"{prefix}...{clip(row.text, room - 3, keep_end=True)}"


_screens: weakref.WeakValueDictionary[str, Screen] = weakref.WeakValueDictionary()


def screen_of(identity: str, descriptor: int) -> Screen:
    """Gives the screen that this terminal has already, or else a new one."""
    return _screens.setdefault(identity, Screen(descriptor))


def note_echo(typed: str) -> None:
    for screen in list(_screens.values()):
        screen.note_echo(typed)


def clear_screens() -> None:
    for screen in list(_screens.values()):
        screen.clear()
