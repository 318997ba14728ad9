"""Ranks that are played back from a log folder. One thread adds them, and feeds them bytes with their times."""

import time
from collections.abc import Callable, Iterable

from rankpump._engine.interface import Engine
from rankpump._model.rank import Rank
from rankpump._pump.intake import Intake
from rankpump._state.rank_state import RankFacts

_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 0.05  # for room in a sink


class Playback:
    def __init__(self, engine: Engine, intake: Intake) -> None:
        self._engine, self._intake = engine, intake

    def add(self, facts: Callable[[Rank], RankFacts], streams: Iterable[str]) -> dict[str, int]:
        """Returns the streams' keys. The pump gives the rank a number of its own, since attempts repeat theirs."""
        rank, names = self._intake.reserve(None, None), list(streams)
        rank.recorded = facts(rank.handle)
        self._intake.admit(rank, names, lambda: dict.fromkeys(names, (None, b"")))
        return {name: rank.stream_key(name) for name in names}

    def feed(self, stream: int, data: bytes, when: float, is_cut_short: Callable[[], bool]) -> None:
        """It returns when the sinks have room for more."""
        wait = _SHORTEST_WAIT
        while not self._engine.feed(stream, data, False, when) and not is_cut_short():
            time.sleep(wait)
            data, wait = b"", min(wait * 1.2, _LONGEST_WAIT)

    def break_line(self, stream: int, when: float) -> None:
        self._engine.feed(stream, b"", True, when)

    def end(self, streams: list[int]) -> None:
        self._engine.end_streams(streams, "eof", 0, 0)
