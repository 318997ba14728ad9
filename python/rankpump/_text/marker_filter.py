"""Takes a stream's first line with a marker out of its bytes, and leaves all others as they came."""

from rankpump._text.escapes import visible
from rankpump._text.framer import Block, Framer


class MarkerFilter:
    def __init__(self, marker: bytes, max_line: int) -> None:
        self.done = False
        self.found: Block | None = None
        self._marker = marker
        self._framer = Framer(max_line)
        self._held = bytearray()  # the unfinished line, which may yet turn out to have the marker
        self._limit = max_line + (1 << 16)

    def push(self, data: bytes, last: bool) -> bytes:
        """Returns what may be shown."""
        shown, start = bytearray(), 0
        while not self.done and start < len(data):
            stop = self._framer.step(data, start)
            self._held += data[start:stop]
            shown += self._inspect(self._framer.push(data[start:stop]))
            start = stop
        if last and not self.done:
            shown += self._inspect(self._framer.finish())
        if self.done:
            shown += self._held + data[start:]
        return bytes(shown)

    def _inspect(self, lines: list[Block]) -> bytes:
        self.found = next((line for line in lines if self._marker in visible(line[0])), None)
        self.done = self.found is not None
        unfinished = self._framer.unfinished()
        if unfinished is None and len(self._held) <= self._limit:
            return b""
        size = max(0, len(self._held) - (unfinished or 0))
        line = bytes(self._held[:size])
        del self._held[:size]
        return b"" if self.found else line
