"""Thins out a progress bar's redraws for a console that cannot redraw."""

import time

from rankpump._engine.interface import LINES, REDRAW
from rankpump._engine.python.text.framer import Block

_INTERVAL = 5.0
CURSOR_UP = b"\x1b[A"


class Throttle:
    def __init__(self, shows_progress: bool = True) -> None:
        """Without `shows_progress`, only a bar's final state comes out."""
        self._shows_progress = shows_progress
        self._last_shown = -_INTERVAL
        self._pending = b""  # the newest redraw, if it was not shown
        self._pending_stays = False  # it ended in LF, so it is a bar's final state unless an inner bar follows
        self._rows_up = 0  # how many coming LFs only move the cursor back down

    def push(self, block: bytes, kind: int) -> list[Block]:
        if kind == LINES and not (self._pending or self._rows_up or block.endswith(CURSOR_UP)):
            return [(block, kind)]
        shown: list[Block] = []
        while self._rows_up and b"\n" in block:
            first, _, block = block.partition(b"\n")
            shown += self.push(first, LINES)
        end = len(block)
        while block.endswith(CURSOR_UP, 0, end):
            end -= len(CURSOR_UP)
        ups = (len(block) - end) // len(CURSOR_UP)
        if ups and b"\n" in block:
            ups = 0
        if not ups and self._pending_stays and not self._rows_up:
            shown += self.finish()
        self._rows_up += ups
        moves_down = kind == LINES and self._rows_up > 0
        self._rows_up -= moves_down
        if not ups and not moves_down and kind != REDRAW:
            self._pending = b""
            shown.append((block, kind))
        elif block[:end].strip(b" "):
            self._pending, self._pending_stays = block[:end], moves_down and not ups
            if self._shows_progress and (now := time.monotonic()) - self._last_shown >= _INTERVAL:
                self._last_shown = now
                shown += self.finish()
        return shown

    def finish(self) -> list[Block]:
        pending, self._pending, self._pending_stays = self._pending, b"", False
        return [(pending, REDRAW)] if pending else []
