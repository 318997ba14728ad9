"""Thins out a progress bar's redraws for a sink that cannot redraw, and keeps all other text.

A frame is text that the rank may write over. It is held until the next text on its row, and dropped only if that has
the same letters, or if it was a redraw itself and is wiped.
"""

import time
from collections import defaultdict

from rankpump._text.escapes import visible
from rankpump._text.framer import Block
from rankpump._text.kinds import LINES, PIECE, REDRAW
from rankpump._text.letters import letters, replaces

_INTERVAL = 5.0
CURSOR_UP = b"\x1b[A"  # nested bars move down with LF and come back with this, so some of their frames end in LF
_HIGHEST_ROW = 32


class _Row:
    def __init__(self) -> None:
        self.letters: bytes | None = None  # of its last frame
        self.is_redraw = False  # the frame before that had them too


class Throttle:
    def __init__(self, shows_progress: bool = True) -> None:
        """Without `shows_progress`, only a bar's final state comes out."""
        self._shows_progress = shows_progress
        self._last_shown = -_INTERVAL
        self._rows: dict[int, _Row] = defaultdict(_Row)  # these two are by the height above the lowest row
        self._held: dict[int, bytes] = {}
        self._height = 0  # the cursor's
        self._is_in_long_line = False

    def push(self, block: bytes, kind: int) -> list[Block]:
        shown: list[Block] = []
        start = 0
        while start <= len(block):
            end = at if (at := block.find(b"\n", start)) >= 0 else len(block)
            is_busy = self._held or self._height or self._is_in_long_line
            if kind == LINES and not (is_busy or block.endswith(CURSOR_UP, start, end)):
                return [*shown, (block[start:], kind)]
            shown += self._push_line(block[start:end], kind)
            start = end + 1
        return shown

    def finish(self) -> list[Block]:
        return self._release(0, _HIGHEST_ROW)

    def _push_line(self, line: bytes, kind: int) -> list[Block]:
        was_in_long_line, self._is_in_long_line = self._is_in_long_line, kind == PIECE
        if was_in_long_line or kind == PIECE:
            return [*self.finish(), (line, kind)]
        end, height = len(line), self._height
        while line.endswith(CURSOR_UP, 0, end):
            end -= len(CURSOR_UP)
        ups = (len(line) - end) // len(CURSOR_UP)
        self._height = min(height + ups, _HIGHEST_ROW)
        moves_down = kind == LINES and self._height > 0
        self._height -= moves_down
        text, row = line[:end], self._rows[height]
        new = self._overwrite(height, text)
        if not (ups or moves_down or kind == REDRAW):
            return [*self.finish(), (line, kind)]
        if new is None:
            return []
        # A frame on the lowest row that does not move up has left the nested bars behind.
        shown = self._release(height, height if height or ups else _HIGHEST_ROW)
        row.letters, row.is_redraw, self._held[height] = new, new == row.letters, text
        if moves_down and not ups and not row.is_redraw:
            # It may be a message, which must not wait. The bars above it go first.
            shown += self._release(height, _HIGHEST_ROW)
        elif self._shows_progress and (now := time.monotonic()) - self._last_shown >= _INTERVAL:
            self._last_shown = now
            shown += self._release(height, height)
        return shown

    def _overwrite(self, height: int, text: bytes) -> bytes | None:
        """Drops the held frame if `text` makes it needless. Returns the text's letters, or None if it is blank."""
        row, seen = self._rows[height], visible(text)
        if seen.strip(b" "):
            new = letters(seen)
            is_needless = row.letters is not None and replaces(new, row.letters)
        else:
            new, is_needless = None, row.is_redraw and bool(seen or text.endswith(b"K"))  # spaces, or ESC [ K
        if is_needless:
            self._held.pop(height, None)
        return new

    def _release(self, lowest: int, highest: int) -> list[Block]:
        """The held frames of these rows, from the top."""
        heights = sorted((height for height in self._held if lowest <= height <= highest), reverse=True)
        return [(self._held.pop(height), REDRAW) for height in heights]
