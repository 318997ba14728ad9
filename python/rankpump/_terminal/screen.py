"""A terminal: finished lines scroll, and live rows stay below them. All consoles on one terminal share it.

Between two draws the cursor rests on the first live row, so erasing never moves up. Whatever else prints, and however
the window is resized, no finished line can be erased. A prompt takes that row, so that the answer is typed behind it.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rankpump._terminal.escapes import clip, width

if TYPE_CHECKING:
    from rankpump._sinks.destination import Destination
    from rankpump._sinks.writer import Writer
    from rankpump._terminal.pane import Row

_ERASE = "\r\x1b[J"
_LOCK_PATIENCE = 0.2


class LiveRow(NamedTuple):
    order: tuple[int, str]  # the rank and the stream
    prefix: str
    text: str
    row: Row


class Screen:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.RLock()
        self._rows: dict[Writer, list[LiveRow]] = {}  # of each console
        self._drawn = ""  # what put the live rows there, if there are any
        self._prompt: LiveRow | None = None
        self._prompt_draws = 0
        self._restore_mode: int | None = None

    def attach(self, writer: Writer) -> None:
        with self._lock:
            if sys.platform == "win32" and not self._rows:
                from rankpump import _windows

                self._restore_mode = mode = _windows.console_mode(self._descriptor) or 0
                _windows.set_console_mode(self._descriptor, mode | _windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
            self._rows[writer] = []

    def detach(self, writer: Writer) -> None:
        with self._lock:
            try:
                self.draw(writer, "", [])
            finally:
                del self._rows[writer]
                if sys.platform == "win32" and not self._rows and self._restore_mode is not None:
                    from rankpump import _windows

                    _windows.set_console_mode(self._descriptor, self._restore_mode)

    def draw(self, writer: Writer, lines: str, rows: list[LiveRow]) -> None:
        with self._lock:
            self._rows[writer] = rows
            live = self._render()
            if lines or live != self._drawn:
                erase, self._drawn = _ERASE if self._drawn else "", live
                self._prompt_draws += 1
                writer.write(erase + lines + live)

    def note_echo(self, typed: str) -> None:
        """The terminal has echoed a line behind the prompt, and so moved the cursor down."""
        with self._if_free() as writer:
            if writer and (prompt := self._prompt):
                prompt.row.text = ""
                for rows in self._rows.values():
                    rows[:] = [row for row in rows if row.row is not prompt.row]
                # A draw while the answer was being typed has wiped its start.
                answered = f"{prompt.prefix}{prompt.text}{typed}\n" if self._prompt_draws > 1 else ""
                self.draw(writer, answered, self._rows[writer])

    def clear(self) -> None:
        """Takes the live rows away until the next draw."""
        with self._if_free() as writer:
            if writer and self._drawn:
                self._drawn = ""
                writer.write_if_ready(_ERASE)

    @contextlib.contextmanager
    def _if_free(self) -> Iterator[Writer | None]:
        """For callers who must not wait for a terminal that is paused."""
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
        if not rows or not self._is_ours():
            self._prompt = None
            return ""
        columns, height = self._size()
        prompt = next((row for row in rows if not row.row.is_bar), None)
        if not (prompt and self._prompt and prompt.row is self._prompt.row and prompt.text == self._prompt.text):
            self._prompt_draws = 0
        self._prompt = prompt
        rows.sort(key=lambda row: row is not prompt)
        # When they cannot all show anyway, the scrolling lines get half of the screen.
        room = len(rows) if len(rows) <= height - 2 else max(1, height // 2 - 1)
        texts = [_fit(row, columns - 1) for row in rows[:room]]
        if len(rows) > room and height > 2:
            texts.append(clip(f"... and {len(rows) - room} more", columns - 1))
        up = f"\x1b[{len(texts) - 1}A" if len(texts) > 1 else ""
        return "\n".join(texts) + up + "\r" + (f"\x1b[{width(texts[0])}C" if prompt else "")

    def _size(self) -> tuple[int, int]:
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(self._descriptor)):
                return size.columns, size.lines
        return 80, 24

    def _is_ours(self) -> bool:
        """In the background, live rows would be drawn over the shell's prompt."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                return os.tcgetpgrp(self._descriptor) in (os.getpgrp(), 0)
        return True


def _fit(row: LiveRow, columns: int) -> str:
    prefix = clip(row.prefix, columns)
    return prefix + clip(row.text, columns - width(prefix), keep_end=not row.row.is_bar)


_screens: weakref.WeakValueDictionary[str, Screen] = weakref.WeakValueDictionary()


def screen_for(destination: Destination) -> Screen | None:
    if destination.terminal is None:
        return None
    return _screens.setdefault(destination.identity, Screen(destination.terminal))


def note_echo(typed: str) -> None:
    for screen in list(_screens.values()):
        screen.note_echo(typed)


def clear_all() -> None:
    for screen in list(_screens.values()):
        screen.clear()
