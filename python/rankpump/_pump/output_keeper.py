"""Decides how much of each rank's output is kept to find its error in, and notes which part of that is old."""

from collections import deque

from rankpump._model.evidence import TAIL_SIZE
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState, StreamState
from rankpump._state.table import AttemptReplaced, RankAdded, RankEnded, RankForgotten, RankTable
from rankpump._util.waiting import Steps, Until, pause

# The budgets keep 1,000 ranks under 32 MiB, in a job and in a pump.
_MOST_FOR_A_RANK, _MOST_FOR_A_JOB = 272 << 10, 31 << 20
_MOST_FOR_STDOUT = 16 << 10  # if it is apart from stderr; it is small since most bytes go there, and keeping is a copy
# A pump cannot know how many ranks will come. Its first few get the most, and the next thousand a smaller share.
_FEW_RANKS, _MANY_RANKS, _SMALLER_SHARE = 16, 1000, 28 << 10

_COUNT_EVERY, _COUNTS_UNTIL_OLD = 60.0, 5


class OutputKeeper:
    def __init__(self, loop: PumpLoop, table: RankTable) -> None:
        self._table = table
        self._keeping: set[int] = set()  # the keys of the ranks that have a share; one that succeeds needs it no more
        loop.subscribe(RankAdded, lambda event: self._keeping.add(event.rank.key))
        loop.subscribe(RankForgotten, lambda event: self._keeping.discard(event.rank.key))
        loop.subscribe(AttemptReplaced, lambda _: self._keeping.clear())
        loop.subscribe(RankEnded, self._on_ended)
        loop.run_in_background(self._note_old_output())

    def allot(self, rank: RankState) -> None:
        """Sets how much of a new rank's streams is kept. Errors go to stdout too, if a wrapper has `2>&1`."""
        if rank.recorded:
            return
        if planned := self._table.attempt.planned_size:
            share = min(_MOST_FOR_A_RANK, _MOST_FOR_A_JOB // planned)
        else:
            count = len(self._keeping)
            share = _MOST_FOR_A_RANK if count < _FEW_RANKS else _SMALLER_SHARE * (count < _MANY_RANKS)
        for_stdout = min(share // 3, _MOST_FOR_STDOUT) if "stderr" in rank.streams else share
        for name, stream in rank.streams.items():
            stream.kept_for_errors = max(for_stdout if name == "stdout" else share - for_stdout, TAIL_SIZE)

    def _on_ended(self, event: RankEnded) -> None:
        if event.rank.returncode == 0 and not event.rank.stopped:
            self._keeping.discard(event.rank.key)
            for stream in event.rank.streams.values():
                stream.release_evidence()

    def _note_old_output(self) -> Steps[None]:
        """Counts each stream's bytes once a minute, to tell which are old. The engines keep no times of bytes."""
        counts: deque[list[tuple[StreamState, int]]] = deque()
        while (yield Until(lambda: self._table.open_streams)):
            yield from pause(_COUNT_EVERY)
            counts.append([(stream, stream.inspect(0)[0]) for _, stream in self._table.open_streams.values()])
            for stream, count in counts.popleft() if len(counts) > _COUNTS_UNTIL_OLD else ():
                if stream.reason is None and stream.stop_began_at is None:
                    stream.old_bytes = count
