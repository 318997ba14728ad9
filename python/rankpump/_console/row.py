"""One row of a stream's own terminal: cells that can be overwritten, each with its colours."""

import itertools

from rankpump._text.escapes import RESET, columns_of

MOST_COLUMNS = 1024
"""Only a row's last cells, at most this many, can be changed. That bounds what any one sequence can cost."""

_KEPT_COLUMNS = 256  # what stays changeable when a row outgrows that
_LONGEST_CELL = 32  # a character and its combining marks
_TAB_SIZE = 8

_narrow = set(map(chr, range(32, 127)))  # and all other characters that have been found to take one column


class Row:
    """A wide character or a tab is one cell with the text, followed by cells that are empty strings."""

    def __init__(self) -> None:
        self.is_bar = False  # it was drawn after a CR or a move
        self.is_answered = False  # it was a prompt, and the terminal has echoed it as a line; any thread may set this
        self.height = 1  # how many rows of a real terminal its text was wrapped over
        self.began = self.left_at = 0.0
        self.clear()

    def clear(self) -> None:
        self._start: list[str] = []  # of a long row: what has left the cells, with its colour codes
        self._start_size = 0
        self._cells: list[str] = []
        self._styles: list[str] = []  # for each cell, the sequence that switches its colours on
        self._shown: str | None = None

    def size(self) -> int:
        """About the number of its characters."""
        return self._start_size + len(self._cells)

    def has_text(self) -> bool:
        """Says whether it has anything but spaces."""
        return bool(self._start) or self._cells.count(" ") < len(self._cells)

    def has_colors(self) -> bool:
        return any(self._styles)

    def line(self) -> str:
        return "".join(self._start) + self.end_of_line()

    def end_of_line(self) -> str:
        """Renders its cells, which are all of a row that a terminal has room for."""
        if self._shown is None:
            self._shown = _render(self._cells, self._styles)
        return self._shown

    def write(self, column: int, text: str, style: str) -> int:
        """Returns the column after the text. A return to the start of a long row begins it anew."""
        if self._start and not column:
            self.clear()
        if len(text) > _KEPT_COLUMNS and column + len(text) > MOST_COLUMNS:
            self.erase(column, None)
            self._freeze(len(self._cells))
            self._start.append(_render([text[:-_KEPT_COLUMNS]], [style]))
            self._start_size += len(text) - _KEPT_COLUMNS
            column, text = 0, text[-_KEPT_COLUMNS:]
        if column > len(self._cells):
            self.insert_blanks(len(self._cells), column - len(self._cells))
        cells = list(text) if _narrow.issuperset(text) else self._cells_for(text, column)
        end = column + len(cells)
        if column < len(self._cells):
            self._split_at(column)
            self._split_at(end)
        self._cells[column:end], self._styles[column:end], self._shown = cells, [style] * len(cells), None
        return end - self._freeze(end - _KEPT_COLUMNS) if end > MOST_COLUMNS else end

    def erase(self, start: int, stop: int | None) -> None:
        """Blanks these columns. With no `stop`, it erases to the row's end."""
        if not start:
            self._start, self._start_size = [], 0
        stop = len(self._cells) if stop is None else min(stop, len(self._cells))
        self.delete(start, stop - start)
        if start < len(self._cells):
            self.insert_blanks(start, stop - start)

    def delete(self, column: int, count: int) -> None:
        if count > 0:
            self._split_at(column)
            self._split_at(column + count)
            del self._cells[column : column + count], self._styles[column : column + count]
            self._shown = None

    def insert_blanks(self, column: int, count: int) -> None:
        if column <= len(self._cells):
            self._split_at(column)
            self._cells[column:column], self._styles[column:column] = " " * count, [""] * count
            del self._cells[2 * MOST_COLUMNS :], self._styles[2 * MOST_COLUMNS :]
            self._shown = None

    def _cells_for(self, text: str, column: int) -> list[str]:
        cells: list[str] = []
        for character in text:
            count = columns_of(character)
            if character == "\t":
                cells += ["\t"] + [""] * (_TAB_SIZE - 1 - (column + len(cells)) % _TAB_SIZE)
            elif count == 2:
                cells += (character, "")
            elif count == 1 or not _attach(character, *((cells, len(cells)) if cells else (self._cells, column))):
                cells.append(character)
                _narrow.update(character * count)
        return cells

    def _split_at(self, column: int) -> None:
        """If a wide character or a tab lies across the start of this column, it becomes spaces."""
        if column < len(self._cells) and not self._cells[column]:
            first = last = column
            while first and not self._cells[first]:
                first -= 1
            while last < len(self._cells) and not self._cells[last]:
                last += 1
            self._cells[first:last] = " " * (last - first)

    def _freeze(self, count: int) -> int:
        """Moves the first cells out of reach, and says how many."""
        while count < len(self._cells) and not self._cells[count]:
            count += 1
        self._start.append(_render(self._cells[:count], self._styles[:count]))
        self._start_size += count
        del self._cells[:count], self._styles[:count]
        return count


def _attach(mark: str, cells: list[str], column: int) -> bool:
    """Adds a combining mark to the character before the column, if there is one."""
    at = next((at for at in range(column - 1, -1, -1) if cells[at]), None)
    if at is None or len(cells[at]) >= _LONGEST_CELL:
        return False
    cells[at] += mark
    return True


def _render(cells: list[str], styles: list[str]) -> str:
    if not any(styles):
        return "".join(cells)
    parts, start = [], 0
    for style, run in itertools.groupby(styles):
        text = "".join(cells[start : (start := start + len(list(run)))])
        parts.append(f"{style}{text}{RESET}" if style else text)
    return "".join(parts)
