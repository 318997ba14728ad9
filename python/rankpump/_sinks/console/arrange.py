"""The orders in which a console can show lines: as they come, folded, or grouped by rank."""

import contextlib
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.python.text.format import clock
from rankpump._os.host import temporary_folder
from rankpump._util import ranges
from rankpump._util.spool import Place, Spool

_WINDOW = 0.4
_MOST_LINES = 50_000
_MOST_BYTES = 8 << 20
_DEEPEST = 32
_IN_MEMORY = 8 << 20
_PIECE_SIZE = 64 << 10  # small, because a piece is copied several times on its way out

_Key = tuple[str, str]  # stream and text
_Block = tuple[int, int]  # attempt and rank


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
        return prefix + block.replace("\n", "\n" + prefix) + "\n"

    def has_labelled(self, text: str, line: str) -> bool:
        """Says whether `line` is `text` behind this stream's prefix, at any time of day."""
        is_as_long = len(line) == len(self.prefix(0)) + len(text)
        return is_as_long and line.startswith(self.prefix_parts[0]) and line.endswith(self.prefix_parts[-1] + text)


class Arrangement:
    """Shows lines as they come."""

    held = 0
    """About how many bytes it has been given and has not shown."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        self._show(speaker.label(block, when))

    def end_rank(self, speaker: Speaker) -> None:
        """The last of the rank's streams has ended."""

    def release(self, everything: bool) -> None:
        """Shows the lines whose time has come. With `everything`, it does not wait for their time."""

    def next_due(self) -> float | None:
        return None


class _Waiting:
    __slots__ = ("due", "is_shown", "key", "speaker", "when")

    def __init__(self, key: _Key, speaker: Speaker, when: float, due: float) -> None:
        self.key, self.speaker, self.when, self.due = key, speaker, when, due
        self.is_shown = False


class Fold(Arrangement):
    """Shows a line that several ranks print at about the same time once, and keeps each rank's order."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(show)
        self._by_age: deque[_Waiting] = deque()
        self._by_rank: dict[int, deque[_Waiting]] = defaultdict(deque)
        self._holders: dict[_Key, Counter[int]] = defaultdict(Counter)  # how often each rank has the line waiting
        self._attempt = 0

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        if speaker.attempt != self._attempt:
            self.release(everything=True)
            self._attempt = speaker.attempt
        self._release(read_before=when - _WINDOW)  # a backlog, or a log that is played back, comes faster than time
        due, own = time.monotonic() + _WINDOW, self._by_rank[speaker.rank]
        for text in block.split("\n"):
            line = _Waiting((speaker.stream, text), speaker, when, due)
            self._by_age.append(line)
            own.append(line)
            self._holders[line.key][speaker.rank] += 1
        self.held += len(block) + 1
        self.release(everything=False)

    def release(self, everything: bool) -> None:
        self._release(read_before=math.inf if everything else 0)

    def _release(self, read_before: float) -> None:
        now = time.monotonic()
        while self._by_age:
            oldest = self._by_age[0]
            if not oldest.is_shown:
                is_due = oldest.when < read_before or now >= oldest.due
                if not (is_due or len(self._by_age) > _MOST_LINES or self.held > _MOST_BYTES):
                    return
                self._gather_and_show(oldest.key, set())
            self._by_age.popleft()

    def next_due(self) -> float | None:
        return self._by_age[0].due if self._by_age else None

    def _gather_and_show(self, key: _Key, waiting_on_us: set[_Key]) -> None:
        """Shows a line that is the oldest of some rank, folded with as many other ranks as possible.

        A rank that has the same line further back first shows its earlier lines. `waiting_on_us` has the lines that
        are being gathered already, so that two ranks with lines in opposite orders do not wait for each other.
        """
        holders = self._holders[key]
        if len(holders) > 1 and len(waiting_on_us) < _DEEPEST:
            waiting_on_us = waiting_on_us | {key}
            for rank in list(holders):
                own = self._by_rank[rank]
                while own[0].key not in waiting_on_us:
                    self._gather_and_show(own[0].key, waiting_on_us)
        lines = [self._by_rank[rank].popleft() for rank in holders if self._by_rank[rank][0].key == key]
        for line in lines:
            line.is_shown, rank = True, line.speaker.rank
            holders[rank] -= 1
            if not holders[rank]:
                del holders[rank]
            if not self._by_rank[rank]:
                del self._by_rank[rank]
        if not holders:
            del self._holders[key]
        self.held -= len(lines) * (len(key[1]) + 1)
        if len(lines) == 1:
            self._show(lines[0].speaker.label(key[1], lines[0].when))
        else:
            self._show(f"[{ranges.show(line.speaker.rank for line in lines)}] {key[1]}\n")


class Group(Arrangement):
    """Holds each rank's lines, on disk if need be, and shows them as one block when it has ended."""

    def __init__(self, show: Callable[[str], None], disk_limit: int) -> None:
        super().__init__(show)
        self._disk_limit = disk_limit
        self._spool = Spool(temporary_folder(), disk_limit)
        self._recent: dict[_Block, deque[bytearray]] = defaultdict(deque)  # pieces of whole lines
        self._stored: dict[_Block, list[Place]] = defaultdict(list)  # older than the recent
        self._in_memory = 0

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        data = speaker.label(block, when).encode(errors="surrogatepass")
        pieces = self._recent[speaker.attempt, speaker.rank]
        if pieces and len(pieces[-1]) + len(data) <= _PIECE_SIZE:
            pieces[-1] += data
        else:
            pieces.append(bytearray(data))
        self._in_memory += len(data)
        self.held += len(data)
        if self._in_memory > _IN_MEMORY:
            for key in sorted(self._recent, key=lambda key: -sum(map(len, self._recent[key]))):
                if self._in_memory > _IN_MEMORY // 2:
                    self._store(key)

    def end_rank(self, speaker: Speaker) -> None:
        self._show_block((speaker.attempt, speaker.rank))

    def _store(self, key: _Block) -> None:
        """With no room on disk, the rank's block so far is shown early rather than lost."""
        pieces = self._recent[key]
        with contextlib.suppress(OSError):
            while pieces and self.held - self._in_memory < self._disk_limit:
                self._stored[key].append(self._spool.store(bytes(pieces[0])))
                self._in_memory -= len(pieces.popleft())
        if pieces:
            self._show_block(key)

    def _show_block(self, key: _Block) -> None:
        recent = self._recent.pop(key, ())
        self._in_memory -= sum(map(len, recent))
        pieces: list[Place | bytearray] = [*self._stored.pop(key, ()), *recent]
        for piece in pieces:
            self._show((piece.take() if isinstance(piece, Place) else piece).decode(errors="surrogatepass"))
            self.held -= len(piece)
