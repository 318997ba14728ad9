"""One stream's own small terminal. Its control sequences act in here, so they can reach no other rank's output.

Rows that may still change are live; the others come out as finished lines. Nested progress bars step down with LF
and come straight back up, so a bar's row is finished only when the cursor has stayed below it for a moment.
"""

import codecs
import re

from rankpump._terminal.colors import ColorState
from rankpump._util.escapes import COLOR, RESET, SEQUENCE, UNFINISHED_SEQUENCE, clip, width

_TOKENS = re.compile(f"({SEQUENCE})")
_UNFINISHED = re.compile(UNFINISHED_SEQUENCE)
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all controls but LF and tab
_MOVE = re.compile(r"\x1b\[(\d{0,9})([ABCEFGK])")

_SETTLE_TIME = 0.15
_PREVIEW_AFTER = 0.1
_MOST_ROWS = 256
_WIDEST_GAP = 256


class Row:
    __slots__ = ("began", "is_bar", "left_at", "text")

    def __init__(self) -> None:
        self.text = ""
        self.is_bar = False  # it was drawn after a CR
        self.began = self.left_at = 0.0

    def line(self) -> str:
        return self.text + RESET if "\x1b" in self.text else self.text


class Emulator:
    def __init__(self, encoding: str, max_line: int) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._max_line = max_line
        self._colors = ColorState()
        self._held = ""  # the start of a control sequence
        self._rows = [Row()]
        self._cursor = 0
        self._returned = False  # the next text replaces the cursor's row
        self._backed = 0  # how many characters the cursor is before the end of its row
        self._finished: list[str] = []

    def feed(self, data: bytes, now: float) -> list[str]:
        """Returns the lines that are finished, several to a string."""
        text, self._held = self._held + self._decoder.decode(data), ""
        if "\x1b" in text and (unfinished := _UNFINISHED.search(text, max(0, len(text) - 4200))):
            text, self._held = text[: unfinished.start()], unfinished[0]
        text = text.replace("\r\n", "\n")
        # The first line completes a row. After one with text, no row is left that a plain line could change.
        opening = len(text) - len(text.lstrip("\n"))
        first, newline, rest = text[opening:].partition("\n")
        self._interpret(text[:opening] + first + newline, now)
        if len(self._rows) == 1 and (end := len(rest.rstrip("\n").rpartition("\n")[0])) and not _ACTIVE.search(rest):
            self._finished.append(self._colors.contain(rest[:end]))
            rest = rest[end + 1 :]
        self._interpret(rest, now)
        return self._take_finished()

    def settle(self, now: float, at_once: bool = False) -> list[str]:
        """Finishes the rows that the cursor has left for good."""
        count = 0
        while count < self._cursor and (at_once or now >= self._rows[count].left_at + _SETTLE_TIME):
            count += 1
        self._finish(count)
        return self._take_finished()

    def wrap_prompt(self, room: int, now: float) -> list[str]:
        """Finishes the start of a question that is too long for its row, so that all of it can be read."""
        row = self._rows[self._cursor]
        if not row.is_bar and now >= row.began + _PREVIEW_AFTER and "\x1b" not in row.text:
            while width(row.text) > room > 1:
                self._finish(self._cursor)
                head = clip(row.text, room)
                head = head[: head.rstrip().rfind(" ") + 1] or head
                self._finished.append(head)
                row.text = row.text[len(head) :]
        return self._take_finished()

    def end(self) -> list[str]:
        self._write(self._decoder.decode(b"", True), 0.0)
        self._finish(self._cursor)
        self._finished += (row.line() for row in self._rows if row.text.strip(" ") or (row.text and not row.is_bar))
        return self._take_finished()

    def live_rows(self, now: float) -> list[Row]:
        return [row for row in self._rows if row.text.strip(" ") and (row.is_bar or now >= row.began + _PREVIEW_AFTER)]

    def next_change(self, now: float) -> float | None:
        """When `settle` or `live_rows` will have news, even if nothing comes."""
        times = [row.began + _PREVIEW_AFTER for row in self._rows if row.text and not row.is_bar]
        times = [time for time in times if time > now]
        return min([*times, self._rows[0].left_at + _SETTLE_TIME] if self._cursor else times, default=None)

    def has_rows(self) -> bool:
        return len(self._rows) > 1 or bool(self._rows[0].text)

    def _take_finished(self) -> list[str]:
        finished, self._finished = self._finished, []
        return finished

    def _interpret(self, text: str, now: float) -> None:
        for index, token in enumerate(_TOKENS.split(text)):
            if index % 2 == 0:
                self._write(token, now)
            elif token == "\n":
                self._line_feed(now)
            elif token == "\r":
                self._returned = True
            elif token == "\b":
                self._backed += 1
            elif COLOR.fullmatch(token):
                self._colors.update(token)
                if (row := self._rows[self._cursor]).text and not self._returned and len(row.text) < 2 * self._max_line:
                    row.text += token
            elif move := _MOVE.fullmatch(token):
                self._move(int(move[1] or 0), move[2], now)

    def _write(self, text: str, now: float) -> None:
        if not text:
            return
        row = self._rows[self._cursor]
        if self._returned or not row.text:
            row.text, row.is_bar, row.began = self._colors.sequence, self._returned, now
            self._returned, self._backed = False, 0
        # Only as far back as the last colour code, which must stay whole.
        plain_end = len(COLOR.split(row.text[-4096:])[-1]) if self._backed else 0
        at = len(row.text) - min(self._backed, plain_end)
        row.text, self._backed = (
            row.text[:at] + text + row.text[at + len(text) :],
            max(0, len(row.text) - at - len(text)),
        )
        if len(row.text) > self._max_line:
            self._finish(self._cursor)
            self._finished.append(row.line())
            row.text = ""

    def _line_feed(self, now: float) -> None:
        row = self._rows[self._cursor]
        row.left_at, self._returned, self._backed = now, False, 0
        self._cursor += 1
        if self._cursor == len(self._rows):
            self._rows.append(Row())
        # An empty row may be on the way to a bar further down.
        if row.text and not row.is_bar:
            self._finish(self._cursor)
        elif len(self._rows) > _MOST_ROWS:
            self._finish(1)

    def _move(self, number: int, command: str, now: float) -> None:
        if command in "AF":
            self._cursor, self._returned = max(0, self._cursor - (number or 1)), True
        elif command in "BE":
            for _ in range(min(number or 1, len(self._rows) - 1 - self._cursor)):
                self._rows[self._cursor].left_at = now
                self._cursor, self._returned = self._cursor + 1, True
        elif command == "C":
            row, gap = self._rows[self._cursor], min(number or 1, _WIDEST_GAP)
            gap, self._returned = max(1, gap - width(row.text)) if self._returned else gap, False
            self._write(" " * gap, now)
        elif command == "G":
            self._returned |= number <= 1
        elif number or self._returned:
            self._rows[self._cursor].text = ""

    def _finish(self, count: int) -> None:
        self._finished += (row.line() if row.text.strip(" ") or not row.is_bar else "" for row in self._rows[:count])
        del self._rows[:count]
        self._cursor -= count
