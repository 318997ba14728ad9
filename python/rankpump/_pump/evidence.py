"""Decides how much of each rank's output is kept to find its error in, and notes which part of that is old."""

from collections import deque

from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.table import RankAdded, RankEnded, RankState, RankTable, StreamState
from rankpump._results.rank_result import TAIL_SIZE
from rankpump._util.waiting import Steps, Until, pause

# With the tails of stdout, 1,000 ranks keep less than 32 MiB either way.
_MOST_FOR_A_RANK, _MOST_FOR_A_JOB = 256 << 10, 27 << 20
_FIRST_RANKS, _LATER_RANKS, _FOR_A_LATER_RANK = 16, 1000, 24 << 10  # in a pump, which cannot know how many will come

_COUNT_EVERY, _COUNTS_UNTIL_OLD = 60.0, 5


class Evidence:
    def __init__(self, loop: PumpLoop, table: RankTable) -> None:
        self._table = table
        self._keeping = 0  # how many ranks have not given their share back by succeeding
        loop.subscribe(RankAdded, self._on_added)
        loop.subscribe(RankEnded, self._on_ended)
        loop.run_in_background(self._note_old_output())

    def allot(self, rank: RankState) -> None:
        """On the starter. Stdout gets a share only if errors go there too, since each kept byte costs a copy."""
        if planned := self._table.attempt.planned_size:
            share = min(_MOST_FOR_A_RANK, _MOST_FOR_A_JOB // planned)
        elif self._keeping < _LATER_RANKS:
            share = _MOST_FOR_A_RANK if self._keeping < _FIRST_RANKS else _FOR_A_LATER_RANK
        else:
            share = 0
        if stream := rank.streams.get("stderr") or rank.streams.get("stdout"):
            stream.for_errors = max(share, TAIL_SIZE)

    def _on_added(self, event: RankAdded) -> None:
        self._keeping += 1

    def _on_ended(self, event: RankEnded) -> None:
        if event.rank.returncode == 0 and not event.rank.stopped:
            self._keeping -= 1
            for stream in event.rank.streams.values():
                stream.forget_errors()

    def _note_old_output(self) -> Steps[None]:
        """The engines keep no times of bytes. Counting each stream's bytes once a minute is enough to tell old ones."""
        counts: deque[list[tuple[StreamState, int]]] = deque()
        while (yield Until(lambda: self._table.open_streams)):
            yield from pause(_COUNT_EVERY)
            counts.append([(stream, stream.inspect(0)[0]) for _, stream in self._table.open_streams.values()])
            for stream, count in counts.popleft() if len(counts) > _COUNTS_UNTIL_OLD else ():
                if stream.reason is None and stream.stop_began_at is None:
                    stream.old = count
