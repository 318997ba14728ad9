"""Tells how long a rank has shown no sign of life. Any output is one, or with `progress` only a line that matches."""

import re
import time
from collections import defaultdict
from typing import NamedTuple

from rankpump._model.sink import Sink
from rankpump._sinks.callback import Callback
from rankpump._sinks.line import Chunk
from rankpump._state.attempt import Attempt
from rankpump._state.rank_state import RankState
from rankpump._text.plain import as_text

_LONGEST_LINE = 1 << 16  # of a line that comes in pieces, so many of its last bytes are searched


class Activity(NamedTuple):
    counter: int  # it rises with each sign of life
    idle: float  # the seconds since the last, or since the rank's start


def output_of(rank: RankState) -> Activity:
    receipts = [stream.inspect(0) for stream in rank.streams.values()]
    return Activity(sum(receipt[0] for receipt in receipts), min(receipt[1] for receipt in receipts))


class SignsOfLife:
    def __init__(self, progress: re.Pattern[str] | None) -> None:
        self.pattern = progress.pattern if progress else ""
        self._progress = _Progress(progress) if progress else None
        self.sinks: list[Sink] = [Callback(self._progress.read, raw=True)] if self._progress else []

    def of(self, rank: RankState) -> Activity:
        return self._progress.of(rank) if self._progress else output_of(rank)

    def of_all(self, attempt: Attempt) -> Activity:
        each = list(map(self.of, attempt.ranks.values()))
        return Activity(sum(one.counter for one in each), min((one.idle for one in each), default=0))


class _Progress:
    """Searches the output as it was read, so that a progress bar counts before its line has ended."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._last: dict[int, tuple[int, int, float]] = {}  # by rank: the attempt, a count of matches, and their time
        self._unended: dict[tuple[int, str], bytes] = defaultdict(bytes)  # by rank and stream
        self._attempt = self._matches = 0

    def read(self, chunk: Chunk) -> None:
        """Runs on the sink's own thread, since a user's pattern may be slow."""
        if chunk.attempt > self._attempt:
            self._attempt = chunk.attempt
            self._unended.clear()
        data = self._unended[chunk.rank, chunk.stream] + chunk.data
        unended = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :][-_LONGEST_LINE:]
        if any(map(self._pattern.search, filter(None, as_text(data).split("\n")))):
            self._matches += 1
            self._last[chunk.rank] = chunk.attempt, self._matches, time.monotonic()
            if self._pattern.search(as_text(unended)):  # drop it, or each later piece of that line would match again
                unended = b""
        self._unended[chunk.rank, chunk.stream] = unended

    def of(self, rank: RankState) -> Activity:
        attempt, count, when = self._last.get(rank.number, (-1, 0, 0.0))
        if attempt != rank.attempt:
            count, when = 0, rank.reserved_at
        return Activity(count, time.monotonic() - when)
