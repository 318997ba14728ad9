"""The orders in which a console can show lines: as they come, folded, or grouped by rank."""

import math
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from rankpump._console.blocks import Blocks
from rankpump._engine import interface
from rankpump._state.table import RankTable
from rankpump._text.format import fill_times
from rankpump._util.clock import CLOCK

_WINDOW = 0.4
_STRAIGHT_OUT = "destination"  # the place of the lines that are not held in a rank's block


class Speaker(NamedTuple):
    """The stream that some lines came from."""

    rank: int
    stream: str
    attempt: int
    prefix_parts: tuple[str, ...]

    def prefix(self, when: float) -> str:
        return fill_times(self.prefix_parts, when)

    def label(self, block: str, when: float) -> str:
        prefix = self.prefix(when)
        return "".join((prefix, block.replace("\n", "\n" + prefix), "\n"))

    def has_labelled(self, text: str, line: str) -> bool:
        """Says whether `line` is `text` behind this stream's prefix, at any time of day."""
        is_as_long = len(line) == len(self.prefix(time.time())) + len(text)
        return is_as_long and line.startswith(self.prefix_parts[0]) and line.endswith(self.prefix_parts[-1] + text)


class Arrangement:
    """Shows lines as they come."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.next_due: float | None = None  # when `release` will have lines to show
        self._show, self._held = show, 0
        # By place: whose long line waits there for its next piece. Any other output must end that line first.
        self._open_lines: dict[Hashable, Speaker] = {}

    def add(self, speaker: Speaker, block: str, when: float, is_piece: bool = False) -> None:
        self._show(self._label(speaker, block, when, is_piece, _STRAIGHT_OUT))

    def say(self, message: str) -> None:
        self.release(everything=True)
        if message and _STRAIGHT_OUT in self._open_lines:
            del self._open_lines[_STRAIGHT_OUT]
            self._show("\n")
        self._show(message)

    def end_rank(self, speaker: Speaker) -> None:
        """The last of the rank's streams has ended."""

    def release(self, everything: bool) -> None:
        """Shows the lines whose time has come. With `everything`, it does not wait for their time."""

    def held(self) -> int:
        """Estimates how many bytes it has been given and has not shown. Any thread may ask."""
        return self._held

    def _label(self, speaker: Speaker, block: str, when: float, is_piece: bool, place: Hashable) -> str:
        """Adds the prefix. If there is none, a long line's pieces get no newline, since nothing would join them."""
        line_break = "" if self._open_lines.pop(place, speaker) is speaker else "\n"
        if is_piece and speaker.prefix_parts == ("",):
            self._open_lines[place] = speaker
            return line_break + block
        return line_break + speaker.label(block, when)


class Folded(Arrangement):
    """Shows a line that several ranks print at about the same time once. The engine's `Fold` does the work."""

    def __init__(self, show: Callable[[str], None], fold: interface.Fold, count_ranks: Callable[[int], int]) -> None:
        """`count_ranks` gives the number of an attempt's ranks, or 0 if that is not known yet."""
        super().__init__(show)
        self.show_encoded: Callable[[bytes], None] = lambda lines: show(_decode(lines))
        self._fold, self._count_ranks, self._attempt = fold, count_ranks, 0

    def add(self, speaker: Speaker, block: str, when: float, is_piece: bool = False) -> None:
        self.add_encoded(speaker, _encode(speaker.prefix(when)), _encode(block), when)

    def add_encoded(self, speaker: Speaker, prefix: bytes, block: bytes, when: float) -> None:
        if speaker.attempt != self._attempt:
            self.release(everything=True)
            self._attempt = speaker.attempt
        window = CLOCK.real_seconds(_WINDOW)
        self._release(read_before=when - window)  # in a backlog or a replay, the lines' own times count
        self._fold.add(speaker.rank, speaker.stream == "stderr", prefix, block, when, time.monotonic() + window)
        self.release(everything=False)

    def release(self, everything: bool) -> None:
        self._release(read_before=math.inf if everything else 0)

    def _release(self, read_before: float) -> None:
        now, all_ranks = time.monotonic(), self._count_ranks(self._attempt)
        while lines := self._fold.release(now, read_before, all_ranks):
            self.show_encoded(lines)
        self._held, self.next_due = self._fold.status()


class RankCount:
    """Counts the ranks that one console shows. A line that all of them have printed need wait no longer."""

    def __init__(self, table: RankTable) -> None:
        self._table = table
        self._latest = (0, 0)  # an attempt, and its count

    def add(self, attempt: int) -> None:
        self._latest = attempt, self._latest[1] + 1 if attempt == self._latest[0] else 1

    def of(self, attempt: int) -> int:
        """Gives an attempt's count, or 0 while more ranks may come."""
        present, (latest, count) = self._table.attempt, self._latest
        return count if present.stage == "full" and present.number == latest == attempt else 0


class Group(Arrangement):
    """Shows each rank's lines as one block when it has ended."""

    def __init__(self, show: Callable[[str], None], disk_limit: int) -> None:
        super().__init__(show)
        self._blocks = Blocks(lambda lines: show(_decode(lines)), disk_limit)

    def add(self, speaker: Speaker, block: str, when: float, is_piece: bool = False) -> None:
        place = speaker.attempt, speaker.rank
        self._blocks.add(place, _encode(self._label(speaker, block, when, is_piece, place)))

    def end_rank(self, speaker: Speaker) -> None:
        place = speaker.attempt, speaker.rank
        if self._open_lines.pop(place, None):  # its last piece was dropped
            self._blocks.add(place, b"\n")
        self._blocks.show(place)

    def held(self) -> int:
        return self._blocks.held


def _encode(text: str) -> bytes:
    """The text may have surrogates, which stand for a rank's bad bytes."""
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
