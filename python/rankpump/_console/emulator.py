"""One stream's own small terminal. Its control sequences act in here, so they can reach no other rank's output.

Rows that may still change are live; the others come out as finished lines. A real terminal never has to choose, and
we must guess. A plain line is finished at once. A row of a display stays live for as long as its program seems likely
to move up to it again. If the guess was wrong, the line is recalled, and the screen erases it where that is safe.
"""

import codecs
import math
import re

from rankpump._console.grid import MOST_ROWS, Grid
from rankpump._console.row import MOST_COLUMNS, Row
from rankpump._text.colors import ColorState
from rankpump._text.escapes import COLOR, SEQUENCE, UNFINISHED_SEQUENCE, clip, width

_TOKENS = re.compile(f"({SEQUENCE})")
_UNFINISHED = re.compile(UNFINISHED_SEQUENCE)
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f](?!(?<=\x1b)\[[0-9;:]*m)")  # all controls but LF, tab and colour
_COMMAND = re.compile(r"\x1b\[(\d{0,9})([@A-GJ-MPX`aesu])")
_SHORT_COMMANDS = {"\b": "D", "\x1bM": "A", "\x1bD": "B", "\x1bE": "E", "\x1b7": "s", "\x1b8": "u"}
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"

_SETTLE_TIME = 0.15  # nested bars step down with LF and come straight back up
_FRAME_PATIENCE = 1.0  # for rows that may be a display's first frame, or new rows of it
_TALLEST_FIRST_FRAME = 16
_PREVIEW_AFTER = 0.1


class Piece(str):
    """A part of a line that is longer than `max_line`. The next finished line continues it."""

    __slots__ = ()


class Emulator:
    def __init__(self, encoding: str, max_line: int, holds_first_frames: bool = False, is_pty: bool = False) -> None:
        """`holds_first_frames` keeps more rows live. It is for a screen on which a recalled line would stay."""
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._max_line, self._holds_first_frames, self._is_pty = max_line, holds_first_frames, is_pty
        self._colors = ColorState()
        self._held = ""  # the start of a control sequence
        self._grid = Grid()
        self._is_known_at_rest = False  # the last read was whole lines, which saves checking again
        self._is_cursor_hidden = False  # as rich and most other displays have it while they last
        self._may_be_frame = False  # the last read was a few lines and then text without a newline
        self._is_after_cr = False  # the row is being drawn after a CR, with no move to another row since
        self._has_wiped = False  # the last text was spaces that left their row blank
        self._display_height = 0  # how many rows above the last the present display has redrawn; 0 if there is none
        self._has_recalled = False  # so this display is a slow one
        self._risen_at = 0.0  # when the cursor last went up
        self._grown_at = math.inf  # when rows were first added since the cursor last went up

    def feed(self, data: bytes, now: float, columns: int = 0, is_plain: bool = False) -> list[str]:
        """Returns the lines that are finished, several to a string. They replace those of `take_recalled`.

        `is_plain` says that the data has no control character but LF and tab, which saves searching it.
        """
        self._grid.width, self._is_known_at_rest = columns, False
        has_leftover = self._has_leftover()
        text, self._held = self._held + self._decoder.decode(data), ""
        if not (is_plain := is_plain and not has_leftover):
            if "\x1b" in text and (unfinished := _UNFINISHED.search(text, max(0, len(text) - 4200))):
                text, self._held = text[: unfinished.start()], unfinished[0]
            text = text.replace("\r\n", "\n")
        self._drop_answered_prompt()
        self._may_be_frame = (
            self._holds_first_frames
            and text[-1:] != "\n"
            and len(text.split("\n", _TALLEST_FIRST_FRAME)) <= _TALLEST_FIRST_FRAME
        )
        # The first line completes a row. Plain lines after it need not become rows, which is far quicker.
        start = text.find("\n", len(text) - len(text.lstrip("\n"))) + 1 or len(text)
        self._interpret(text[:start], now)
        end = text.rfind("\n", start, len(text.rstrip("\n")))
        if end > start and self._can_pass(text, start, is_plain):
            self._finish(self._grid.cursor)
            self._grid.add_finished(self._colors.confine(text[start:end]))
            start = end + 1
        self._interpret(text[start:], now)
        return self._take_finished()

    def feed_whole_lines(self, data: bytes) -> str | None:
        """A short cut for the usual read: plain whole lines while no row is live. None if the data needs `feed`."""
        # An empty line at either end may belong to a display.
        are_lines = data[-1:] == b"\n" and data[:1] != b"\n" and data[-2:-1] != b"\n"
        if not (are_lines and len(data) <= self._max_line and (self._is_known_at_rest or self._is_at_rest())):
            return None
        self._is_known_at_rest, block = True, self._decoder.decode(data)[:-1]
        self._grid.remember(block)
        return block

    def begin_bypass(self) -> bool:
        """Says whether plain whole lines would come out as they are. If so, the caller must show them itself."""
        if may_skip := self._is_at_rest():
            self._grid.forget_finished()
        return may_skip

    def take_recalled(self) -> list[str]:
        """Lines that had been finished, and that the stream has since changed or moved above."""
        recalled, self._grid.recalled = self._grid.recalled, []
        return recalled

    def settle(self, now: float, at_once: bool = False) -> list[str]:
        """Finishes the rows that the cursor has left for good, or `at_once` all that no display is redrawing."""
        count = 0
        while count < self._grid.cursor and ((due := self._due(count)) <= now or (at_once and due < math.inf)):
            count += 1
        self._finish(count)
        return self._take_finished()

    def wrap_prompt(self, room: int, now: float) -> list[str]:
        """Finishes the start of a question that is too long for its row, so that all of it can be read."""
        grid = self._grid
        row = grid.rows[-1]
        is_question = grid.cursor == len(grid.rows) - 1 and not (row.is_bar or row.is_answered or row.has_colors())
        if is_question and now >= row.began + _PREVIEW_AFTER and room > 1 and row.size() > room:
            self._finish(grid.cursor)
            text, start = COLOR.sub("", row.line()), 0
            while width(piece := text[start : start + 2 * room]) > room:
                head = clip(piece, room)
                head = head[: head.rstrip().rfind(" ") + 1] or head
                grid.add_finished(head)
                start += len(head)
            row.clear()
            grid.column = row.write(0, text[start:], "")
        return self._take_finished()

    def end(self) -> list[str]:
        self._drop_answered_prompt()
        self._write(self._decoder.decode(b"", True), 0.0)
        rows = self._grid.rows
        used = [index for index, row in enumerate(rows) if row.has_text() or (row.size() and not row.is_bar)]
        self._grid.finish(max(self._grid.cursor, used[-1] + 1 if used else 0))
        return self._take_finished()

    def live_rows(self, now: float) -> list[Row]:
        """Gives the rows from the first that has something to show to the last that has."""
        rows = [row for row in self._grid.rows if not row.is_answered]
        shown = [
            at for at, row in enumerate(rows) if row.has_text() and (row.is_bar or now >= row.began + _PREVIEW_AFTER)
        ]
        return rows[shown[0] : shown[-1] + 1] if shown else []

    def prompt(self) -> Row | None:
        """The row that an answer would be typed behind."""
        rows = self._grid.rows
        return rows[0] if len(rows) == 1 and not rows[0].is_bar else None

    def next_change(self, now: float) -> float | None:
        """When `settle` or `live_rows` will have news, even if nothing comes."""
        times = [row.began + _PREVIEW_AFTER for row in self._grid.rows if row.size() and not row.is_bar]
        times = [time for time in times if time > now]
        due = min([*times, self._due(0)] if self._grid.cursor > 0 else times, default=math.inf)
        return None if due == math.inf else due

    def held(self) -> int:
        """About how many characters its rows have."""
        return sum(row.size() for row in self._grid.rows)

    def has_rows(self) -> bool:
        return len(self._grid.rows) > 1 or bool(self._grid.rows[0].size())

    def _due(self, index: int) -> float:
        """When a row above the cursor is to be finished."""
        rows = self._grid.rows
        height = len(rows) - 1 - index
        if height <= self._display_height:
            if self._is_cursor_hidden:
                return math.inf
            if self._has_recalled or rows[self._grid.cursor].has_text():
                return self._grown_at + _FRAME_PATIENCE
        is_frame = (
            self._is_cursor_hidden or self._may_be_frame
        ) and height <= self._display_height + _TALLEST_FIRST_FRAME
        was_passed_over = rows[index].left_at < self._risen_at  # a later frame has been drawn without it
        return rows[index].left_at + (_FRAME_PATIENCE if is_frame and not was_passed_over else _SETTLE_TIME)

    def _is_holding_lines(self) -> bool:
        return self._is_cursor_hidden or self._may_be_frame or self._display_height > 0

    def _is_on_fresh_row(self) -> bool:
        grid = self._grid
        return grid.cursor == len(grid.rows) - 1 and not (grid.rows[-1].size() or grid.column)

    def _has_leftover(self) -> bool:
        return bool(self._held or self._decoder.getstate()[0])

    def _is_at_rest(self) -> bool:
        """Says whether no row is live, and nothing from earlier reads would change a plain line."""
        is_busy = self._grid.cursor or self._grid.has_moved or self._is_holding_lines() or self._has_leftover()
        return self._is_on_fresh_row() and not (is_busy or self._colors.sequence)

    def _can_pass(self, text: str, start: int, is_plain: bool) -> bool:
        if not self._is_on_fresh_row() or (not is_plain and _ACTIVE.search(text, start)):
            return False
        return not (self._grid.cursor or self._is_holding_lines()) or text.count("\n", start) > MOST_ROWS

    def _finish(self, count: int) -> None:
        if count > 0 and len(self._grid.rows) - count <= self._display_height:
            self._display_height, self._has_recalled = 0, False  # the display is over
        self._grid.finish(count)

    def _take_finished(self) -> list[str]:
        finished, self._grid.finished = self._grid.finished, []
        return finished

    def _drop_answered_prompt(self) -> None:
        if self._grid.rows[0].is_answered:
            self._grid.rows[0], self._grid.column = Row(), 0

    def _interpret(self, text: str, now: float) -> None:
        grid = self._grid
        for index, token in enumerate(_TOKENS.split(text)):
            if index % 2 == 0:
                self._write(token, now)
            elif token == "\n":
                self._line_feed(now)
            elif token == "\r":
                grid.column, grid.has_moved, self._is_after_cr = 0, True, True
            elif COLOR.fullmatch(token):
                self._colors.update(token)
            elif command := _COMMAND.fullmatch(token):
                self._obey(command[2], int(command[1] or 0), now)
            elif token in _SHORT_COMMANDS:
                self._obey(_SHORT_COMMANDS[token], 1, now)
            elif token in (_HIDE_CURSOR, _SHOW_CURSOR):
                self._is_cursor_hidden = token == _HIDE_CURSOR
        self._has_recalled |= bool(grid.recalled)

    def _obey(self, command: str, number: int, now: float) -> None:
        grid, before = self._grid, len(self._grid.rows) - self._grid.cursor
        grid.obey(command, number, now)
        self._has_wiped &= command == "A"
        self._is_after_cr &= command not in "ABEF"
        if command in "AFu" and len(grid.rows) - grid.cursor > before:
            self._display_height = max(self._display_height, len(grid.rows) - 1 - grid.cursor)
            self._risen_at, self._grown_at = now, math.inf

    def _write(self, text: str, now: float) -> None:
        if not text:
            return
        grid = self._grid
        row = grid.row()
        if self._has_wiped and not row.size():
            # tqdm wipes a bar with spaces and goes up with no CR. A terminal then wraps the next text to a row's start.
            grid.column = 0
        if grid.has_moved or not row.size():
            row.is_bar, grid.has_moved = grid.has_moved, False
            row.began = -math.inf if self._display_height else now  # a display's row must not blink at each redraw
        grid.column = row.write(grid.column, text, self._colors.sequence)
        # A bar on a pipe, such as tqdm's, knows no width, and counts itself as one row however long it is.
        row.height = 1 if self._is_after_cr and not self._is_pty else grid.height_of(row.size())
        grid.depth = row.height - 1 if grid.column > grid.width or row.size() > MOST_COLUMNS else 0
        self._has_wiped = text.isspace() and not row.has_text()
        if row.size() > self._max_line:
            grid.rows.insert(grid.cursor + 1, Row())
            grid.cursor, grid.column = grid.cursor + 1, 0
            self._finish(grid.cursor)
            grid.finished[-1] = Piece(grid.finished[-1])

    def _line_feed(self, now: float) -> None:
        grid = self._grid
        row = grid.rows[max(0, grid.cursor)]
        if grid.cursor == len(grid.rows) - 1:
            self._grown_at = min(self._grown_at, now)
        grid.column, grid.has_moved, self._has_wiped, self._is_after_cr = 0, False, False, False
        grid.next_row(now)
        # An empty row may be on the way to a bar further down.
        if row.size() and not row.is_bar and not self._is_holding_lines():
            self._finish(max(0, grid.cursor))
