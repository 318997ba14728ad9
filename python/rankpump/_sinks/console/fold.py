"""Shows a line that several ranks print at about the same time once, and keeps each rank's order."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from rankpump._sinks.console.arrange import Arrangement, Speaker
from rankpump._util import ranges

_WINDOW = 0.4
_MOST_LINES = 50_000
_MOST_BYTES = 8 << 20
_DEEPEST = 32

_Key = tuple[str, str]  # stream and text


class _Waiting:
    __slots__ = ("due", "is_shown", "key", "speaker", "when")

    def __init__(self, key: _Key, speaker: Speaker, when: float, due: float) -> None:
        self.key, self.speaker, self.when, self.due = key, speaker, when, due
        self.is_shown = False


class Fold(Arrangement):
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
        due, own = time.monotonic() + _WINDOW, self._by_rank[speaker.rank]
        for text in block.split("\n"):
            line = _Waiting((speaker.stream, text), speaker, when, due)
            self._by_age.append(line)
            own.append(line)
            self._holders[line.key][speaker.rank] += 1
        self.held += len(block) + 1
        self.release(everything=False)

    def release(self, everything: bool) -> None:
        now = time.monotonic()
        while self._by_age:
            oldest = self._by_age[0]
            if not oldest.is_shown:
                if not (everything or now >= oldest.due or len(self._by_age) > _MOST_LINES or self.held > _MOST_BYTES):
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
        if not holders:
            del self._holders[key]
        self.held -= len(lines) * (len(key[1]) + 1)
        if len(lines) == 1:
            self._show(lines[0].speaker.label(key[1], lines[0].when))
        else:
            self._show(f"[{ranges.show(line.speaker.rank for line in lines)}] {key[1]}\n")
