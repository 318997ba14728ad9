"""A stream's own rows and its cursor, and what each move or erasure does to them.

The top rows leave as finished lines, when the emulator says so. The last of those are remembered, and come back if
the stream changes one.
"""

from collections import deque

from rankpump._console.row import MOST_COLUMNS, Row
from rankpump._text.colors import ColorState
from rankpump._text.escapes import COLOR, width

MOST_ROWS = 256
_MOST_REMEMBERED = 64  # finished lines
_REMEMBERED_SIZE = 32 << 10  # of one block of them
_OUT_OF_REACH = 1 << 20  # added to `_top` for lines that were not counted, so a saved cursor cannot return
_FARTHEST_DOWN = 99  # a longer move only looks for the screen's edge


class Grid:
    def __init__(self) -> None:
        self.rows = [Row()]
        self.cursor = 0  # an index into `rows`; below zero, it is on a finished line
        self.column = 0
        self.width = 0  # the columns after which a real terminal would wrap; 0 if that is not known
        self.depth = 0  # on which of its row's wrapped parts the cursor is
        self.has_moved = False  # since the last text or LF, so the next text is a redraw
        self.finished: list[str] = []  # blocks of lines that have not been handed out
        self.recalled: list[str] = []  # lines that had been handed out, and are rows again; the oldest first
        self._remembered: deque[str] = deque(maxlen=_MOST_REMEMBERED)
        self._top = 0  # how many lines lie above `rows`
        self._saved = (0, 0)

    def row(self) -> Row:
        """Gives the cursor's row, to be changed. If that was finished already, it is recalled."""
        while self.cursor < 0:
            self._recall()
        return self.rows[self.cursor]

    def finish(self, count: int) -> None:
        lines = [row.line() if row.has_text() or not row.is_bar else "" for row in self.rows[:count]]
        del self.rows[:count]
        self.cursor -= count
        for line in lines:
            self.add_finished(line)

    def add_finished(self, block: str) -> None:
        """Hands out lines that belong just above the rows."""
        self.finished.append(block)
        self.remember(block)

    def remember(self, block: str) -> None:
        """Keeps finished lines, so that they can be recalled."""
        lines = block[-_REMEMBERED_SIZE:].rsplit("\n", _MOST_REMEMBERED)
        if len(lines) > _MOST_REMEMBERED or len(block) > _REMEMBERED_SIZE:
            self.forget_finished()
            self._remembered.extend(lines[1:])
        else:
            self._remembered.extend(lines)
            self._top += len(lines)

    def forget_finished(self) -> None:
        """Puts the finished lines out of the cursor's reach, as after many lines have passed."""
        self._remembered.clear()
        self._top += _OUT_OF_REACH

    def height_of(self, columns: int) -> int:
        return max(1, -(-columns // self.width)) if self.width > 0 else 1

    def next_row(self, now: float) -> None:
        if self.cursor >= 0:
            self.rows[self.cursor].left_at = now
        self.cursor, self.depth = self.cursor + 1, 0
        if self.cursor == len(self.rows):
            self.rows.append(Row())
        if len(self.rows) > MOST_ROWS and self.cursor > 0:
            self.finish(min(self.cursor, len(self.rows) - MOST_ROWS))

    def obey(self, command: str, number: int, now: float) -> None:
        """`command` is the last character of a CSI sequence."""
        count = min(number or 1, MOST_COLUMNS)
        if command in "AF":
            self._go_up(count)
        elif command in "BEe":
            for _ in range(count if count <= _FARTHEST_DOWN else len(self.rows) - 1 - self.cursor):
                if self.depth + 1 < self._height():
                    self.depth += 1
                else:
                    self.next_row(now)
        elif command in "Ca":
            self.column = min(self.column + count, MOST_COLUMNS)
        elif command == "D":
            self.column = max(self.column - count, 0)
        elif command in "G`":
            self.column = count - 1
        elif command == "s":
            self._saved = self._top + self.cursor, self.column
        elif command == "u":
            self.cursor = min(max(self._saved[0] - self._top, -len(self._remembered)), len(self.rows) - 1)
            self.column, self.depth = self._saved[1], 0
        else:
            self._edit(command, number, count)
        if command in "EF":
            self.column = 0
        self.has_moved |= command in "ABEFGu`e"

    def _go_up(self, count: int) -> None:
        while count > self.depth and self.cursor > -len(self._remembered):
            count -= self.depth + 1
            self.cursor -= 1
            self.depth = self._height() - 1
        self.depth = max(0, self.depth - count)

    def _height(self) -> int:
        """Counts the terminal's rows that the cursor's row is wrapped over."""
        return (
            self.rows[self.cursor].height if self.cursor >= 0 else self.height_of(width(self._remembered[self.cursor]))
        )

    def _edit(self, command: str, number: int, count: int) -> None:
        column = self.column
        if command == "K" and number <= 2:
            self.row().erase(0 if number else column, column + 1 if number == 1 else None)
        elif command == "J" and not number:  # its other forms clear the whole screen, which is not the stream's
            self.row().erase(column, None)
            del self.rows[self.cursor + 1 :]
        elif command == "X":
            self.row().erase(column, column + count)
        elif command == "P":
            self.row().delete(column, count)
        elif command == "@":
            self.row().insert_blanks(column, count)
        elif command in "LM":
            self.row()
            blanks = [Row() for _ in range(min(count, MOST_ROWS - len(self.rows)) if command == "L" else 0)]
            self.rows[self.cursor : self.cursor + (count if command == "M" else 0)] = blanks
            self.rows += [Row()] * (self.cursor == len(self.rows))
            self.column = 0

    def _recall(self) -> None:
        line, row, colors, column = self._remembered.pop(), Row(), ColorState(), 0
        if not self.finished:
            self.recalled.insert(0, line)
        elif len(block := self.finished.pop()) > len(line):
            self.finished.append(block[: -len(line) - 1])
        for index, token in enumerate(COLOR.split(line)):
            if index % 2:
                colors.update(token)
            elif token:
                column = row.write(column, token, colors.sequence)
        row.is_bar, row.height = True, self.height_of(row.size())
        self.rows.insert(0, row)
        self.cursor += 1
        self._top -= 1
