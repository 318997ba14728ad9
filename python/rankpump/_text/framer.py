"""Cuts a stream's bytes into lines. It does no I/O, and its lines depend on the bytes alone."""

import re

from rankpump._text.kinds import LINES, PIECE, REDRAW, UNFINISHED

Block = tuple[bytes, int]
"""One line, or for LINES several joined by LF, without the last ending; and its kind."""

_CR, _LF = b"\r\n"
_ENDING = re.compile(rb"[\r\n]")
_LONE_RETURN = re.compile(rb"\r(?=[^\r\n])")


def weight(text: bytes, kind: int) -> int:
    return len(text) + (kind in (LINES, REDRAW))


class Framer:
    def __init__(self, max_line: int, keeps_returns: bool = False) -> None:
        """If it `keeps_returns`, a CR that does not end a line by itself stays in the text. Redraws may be empty."""
        self._max_line, self._keeps_returns = max_line, keeps_returns
        self._held = bytearray()  # the unfinished line: no LF, and at most max_line bytes
        self._returned = False  # CRs came after it

    def push(self, data: bytes) -> list[Block]:
        blocks: list[Block] = []
        if not self._returned and _CR not in data:
            self._push_plain(data, blocks)
            return blocks
        if self._keeps_returns:
            *redraws, last = _LONE_RETURN.split(b"\r" * self._returned + data)
            for plain in redraws:
                self._push_plain(plain, blocks)
                self._release(REDRAW, blocks)
            self._returned = last.endswith(b"\r")
            self._push_plain(last.removesuffix(b"\r"), blocks)
            return blocks
        # Output with CRLF endings stays one block.
        for index, plain in enumerate(data.replace(b"\r\n", b"\n").split(b"\r")):
            self._returned |= index > 0
            if not plain:
                continue
            if self._returned:
                self._returned = False
                if plain[0] != _LF and self._held:
                    self._release(REDRAW, blocks)
            self._push_plain(plain, blocks)
        return blocks

    def finish(self) -> list[Block]:
        blocks: list[Block] = []
        if self._held or self.cr_line() is not None:
            self._release(REDRAW if self._returned else UNFINISHED, blocks)
        self._returned = False
        return blocks

    def cr_line(self) -> bytearray | None:
        """The line that is held only until the next byte shows whether its CR is half of a CRLF."""
        return self._held if self._returned and (self._held or self._keeps_returns) else None

    def step(self, data: bytes, start: int) -> int:
        """How far from `start` the data can be pushed while at most one line comes out."""
        stop = min(len(data), start + (1 if self._returned else self._max_line - len(self._held) + 1))
        ending = _ENDING.search(data, start, stop)
        return ending.end() if ending else stop

    def unfinished(self) -> int | None:
        return None if self._returned else len(self._held)

    def _push_plain(self, data: bytes, blocks: list[Block]) -> None:
        held, start = self._held, 0
        while start < len(data):
            stop = start + self._max_line - len(held) + 1  # every line that ends before here is short enough
            at = data.rfind(_LF, start, stop)
            if at < 0:
                held += data[start:stop]
                start = stop
                if len(held) > self._max_line:
                    self._cut(blocks)
            else:
                blocks.append((b"".join((held, memoryview(data)[start:at])), LINES))
                held.clear()
                start = at + 1

    def _cut(self, blocks: list[Block]) -> None:
        nearby = range(self._max_line, self._max_line - 4, -1)
        cut = next((at for at in nearby if self._held[at] & 0xC0 != 0x80), self._max_line)
        blocks.append((bytes(self._held[:cut]), PIECE))
        del self._held[:cut]

    def _release(self, kind: int, blocks: list[Block]) -> None:
        blocks.append((bytes(self._held), kind))
        self._held.clear()
