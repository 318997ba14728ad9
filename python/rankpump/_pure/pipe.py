"""Where one descriptor stands with the reader."""

from __future__ import annotations

from rankpump._pure.stream import Stream
from rankpump._pure.sys import Source


class Pipe:
    def __init__(self, source: Source, stream: Stream) -> None:
        self.source = source
        self.stream = stream
        self.is_paused = False
        self.allowance = 0  # in a countdown: until this many more bytes are read, a slow sink cannot make it miss any
        self.overdue = ""  # the reason, once its countdown has run out: it ends as soon as it is found empty

    def stops_clock(self) -> bool:
        return self.is_paused and self.allowance > 0

    def is_spent(self) -> bool:
        """It is to end now, whatever is in it."""
        return bool(self.overdue) and self.allowance <= 0

    def pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self.source.listen(not is_paused)
