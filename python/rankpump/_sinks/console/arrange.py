"""The orders in which a console can show lines: as they come, folded, or grouped by rank."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine import interface
from rankpump._engine.python.text.format import clock
from rankpump._sinks.console.blocks import Blocks

_WINDOW = 0.4


class Speaker(NamedTuple):
    """The stream that some lines came from."""

    rank: int
    stream: str
    attempt: int
    prefix_parts: tuple[str, ...]

    def prefix(self, when: float) -> str:
        return self.prefix_parts[0] if len(self.prefix_parts) == 1 else clock(when).join(self.prefix_parts)

    def label(self, block: str, when: float) -> str:
        prefix = self.prefix(when)
        return "".join((prefix, block.replace("\n", "\n" + prefix), "\n"))

    def has_labelled(self, text: str, line: str) -> bool:
        """Says whether `line` is `text` behind this stream's prefix, at any time of day."""
        is_as_long = len(line) == len(self.prefix(0)) + len(text)
        return is_as_long and line.startswith(self.prefix_parts[0]) and line.endswith(self.prefix_parts[-1] + text)


class Arrangement:
    """Shows lines as they come."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        self._show(speaker.label(block, when))

    def end_rank(self, speaker: Speaker) -> None:
        """The last of the rank's streams has ended."""

    def release(self, everything: bool) -> None:
        """Shows the lines whose time has come. With `everything`, it does not wait for their time."""

    def held(self) -> int:
        """About how many bytes it has been given and has not shown. Any thread may ask."""
        return 0

    def next_due(self) -> float | None:
        return None


class Fold(Arrangement):
    """Shows a line that several ranks print at about the same time once. The engine's `Fold` does the work."""

    def __init__(
        self, show: Callable[[str], None], new_fold: Callable[[], interface.Fold], count_ranks: Callable[[int], int]
    ) -> None:
        """`count_ranks` gives the number of an attempt's ranks, or 0 if that is not known yet."""
        super().__init__(show)
        self._fold, self._count_ranks = new_fold(), count_ranks
        self._attempt, self._status = 0, self._fold.status()

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        if speaker.attempt != self._attempt:
            self.release(everything=True)
            self._attempt = speaker.attempt
        self._release(read_before=when - _WINDOW)  # a backlog, or a log that is played back, comes faster than time
        prefix, due = _encode(speaker.prefix(when)), time.monotonic() + _WINDOW
        self._fold.add(speaker.rank, speaker.stream == "stderr", prefix, _encode(block), when, due)
        self.release(everything=False)

    def release(self, everything: bool) -> None:
        self._release(read_before=math.inf if everything else 0)

    def held(self) -> int:
        return self._status[0]

    def next_due(self) -> float | None:
        return self._status[1]

    def _release(self, read_before: float) -> None:
        now, all_ranks = time.monotonic(), self._count_ranks(self._attempt)
        while lines := self._fold.release(now, read_before, all_ranks):
            self._show(_decode(lines))
        self._status = self._fold.status()


class Group(Arrangement):
    """Shows each rank's lines as one block when it has ended."""

    def __init__(self, show: Callable[[str], None], disk_limit: int) -> None:
        super().__init__(show)
        self._blocks = Blocks(lambda lines: show(_decode(lines)), disk_limit)

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        self._blocks.add((speaker.attempt, speaker.rank), _encode(speaker.label(block, when)))

    def end_rank(self, speaker: Speaker) -> None:
        self._blocks.show((speaker.attempt, speaker.rank))

    def held(self) -> int:
        return self._blocks.held


def _encode(text: str) -> bytes:
    """The text may have surrogates, which stand for a rank's bad bytes."""
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
