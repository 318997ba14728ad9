"""Chooses a stream's lines by the text that a person sees in them."""

import re
from collections.abc import Sequence

from rankpump._text.escapes import visible
from rankpump._text.kinds import PIECE

_OVERLAP = 4096  # so much of a long line is searched again with its next piece, for a text that lies across the cut


class Matcher:
    """Looks for any of some texts or patterns. Only the facade gives patterns, with the encoding to read lines in."""

    def __init__(self, texts: tuple[bytes, ...], patterns: Sequence[re.Pattern[str]] = (), encoding: str = "") -> None:
        self.texts, self.patterns, self._encoding = texts, patterns, encoding
        self.is_empty = not (texts or patterns)

    def is_in(self, line: bytes, is_line_start: bool) -> bool:
        text = self._as_text(line) if self.patterns else ""
        start = 0 if is_line_start else 1  # `^` matches only at 0
        return any(map(line.__contains__, self.texts)) or any(pattern.search(text, start) for pattern in self.patterns)

    def matching_lines(self, block: bytes) -> set[int]:
        """Gives the indexes of the lines that have a match."""
        present = list(filter(block.__contains__, self.texts))
        lines = block.split(b"\n") if present or self.patterns else []
        found = {index for text in present for index, line in enumerate(lines) if text in line}
        decoded = list(map(self._as_text, lines)) if self.patterns else []
        return found.union(at for pattern in self.patterns for at, line in enumerate(decoded) if pattern.search(line))

    def _as_text(self, line: bytes) -> str:
        return line.rstrip(b"\r").decode(self._encoding, "replace")  # for `$`: a log file's lines keep their CRs


class _LongLine:
    """What is known of a line that comes in pieces. Memory is bounded, so a match counts only from its own piece on."""

    def __init__(self) -> None:
        self.tail = b""
        self.is_contained = self.is_excluded = self.was_shown = False


class LineFilter:
    def __init__(self, contains: Matcher, exclude: Matcher) -> None:
        self._contains, self._exclude = contains, exclude
        self._long_line: _LongLine | None = None

    def push(self, block: bytes, kind: int) -> bytes | None:
        """Returns the block's lines that are wanted, or None if none is."""
        if kind != PIECE and not self._long_line:
            return self._choose_lines(block)
        piece, newline, lines = block.partition(b"\n")
        kept = self._push_piece(piece, kind), self._choose_lines(lines) if newline else None
        return None if kept == (None, None) else b"\n".join(text for text in kept if text is not None)

    def wants(self, line: bytes) -> bool:
        """Says whether the line would be shown if it came next."""
        is_contained, is_excluded = self._search(self._long_line or _LongLine(), line)
        return is_contained and not is_excluded

    def _choose_lines(self, block: bytes) -> bytes | None:
        seen = visible(block)
        if self._contains.is_empty:
            if not (excluded := self._exclude.matching_lines(seen)):
                return block
            kept = [line for index, line in enumerate(block.split(b"\n")) if index not in excluded]
        elif contained := self._contains.matching_lines(seen):
            lines = block.split(b"\n")
            kept = [lines[index] for index in sorted(contained - self._exclude.matching_lines(seen))]
        else:
            return None
        return b"\n".join(kept) if kept else None

    def _push_piece(self, piece: bytes, kind: int) -> bytes | None:
        line = self._long_line or _LongLine()
        self._long_line = line if kind == PIECE else None
        line.is_contained, line.is_excluded = self._search(line, piece)
        line.tail = (line.tail + piece[-_OVERLAP:])[-_OVERLAP:]
        if line.is_contained and not line.is_excluded:
            line.was_shown = True
            return piece
        return b"" if line.was_shown and kind != PIECE else None  # the pieces that were shown still need their ending

    def _search(self, line: _LongLine, piece: bytes) -> tuple[bool, bool]:
        """Says whether the line, with this piece, matches `contains`, and whether it matches `exclude`."""
        seen, is_line_start = visible(line.tail + piece), len(line.tail) < _OVERLAP
        is_contained = line.is_contained or self._contains.is_empty or self._contains.is_in(seen, is_line_start)
        return is_contained, line.is_excluded or self._exclude.is_in(seen, is_line_start)
