"""One set of ranks, and the evidence of how they have ended."""

from collections.abc import Collection
from typing import Literal

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._model.outcome import Cause, LauncherFacts, Silence, Tally
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._state.arrivals import Arrivals
from rankpump._state.evidence_cache import EvidenceCache
from rankpump._state.rank_state import RankState

Stage = Literal["open", "filling", "full", "retired"]
"""A plain pump's one attempt is always open to new ranks. A job's is filling until all its ranks have started, and
is retired when the job begins to replace it."""


class Attempt:
    """One set of ranks. A pump has one; a job has a new one for each start."""

    def __init__(self, number: int, stage: Stage) -> None:
        self.number = number
        self.stage = stage
        self.ranks: dict[int, RankState] = {}
        self.exited: Arrivals[RankState] = Arrivals()  # one with no process exits when it is finished, or ends
        self.ended: Arrivals[RankState] = Arrivals()
        self.unended: dict[int, RankState] = {}
        self.last_key = 0  # the highest of any rank that has been added
        self.last_added_at = 0.0  # on the monotonic clock
        self._by_label: dict[str, set[int]] = {}
        self._cache = EvidenceCache()
        self._uncached: dict[int, RankState] = {}
        self._forgotten = Tally()
        self.running_processes = 0
        self.launcher = LauncherFacts()
        self.is_settled = False  # its last result has been stored, so a signal that comes now has stopped nothing
        self.timed_out = False
        self.is_suspended = False  # by Slurm, while the launcher runs on
        self.has_dead_rank = False  # one has raised an uncaught exception and not exited
        self.silence: Silence | None = None
        self.earlier_causes: tuple[Cause, ...] = ()
        self.has_other_nodes = False  # other launchers have the rest of the job's ranks
        self.planned_size: int | None = None  # how many ranks a job is starting here
        self.was_ready = stage == "open"  # all its ranks got ready; a plain pump's need not

    @property
    def has_hung(self) -> bool:
        return bool(self.silence and self.silence.is_hang)

    def numbers_of(self, label: str) -> Collection[int]:
        return self._by_label.get(label, ())

    def has(self, handle: Rank) -> bool:
        """Says whether that very rank is there, and has not been forgotten. Any thread may ask."""
        rank = self.ranks.get(handle.number)
        return self.stage != "open" or (rank is not None and rank.handle is handle)

    def add(self, rank: RankState) -> None:
        self.ranks[rank.number] = self.unended[rank.number] = self._uncached[rank.number] = rank
        self._by_label.setdefault(rank.label, set()).add(rank.number)
        self.running_processes += rank.control is not None
        self.last_key = max(self.last_key, rank.key)
        self.last_added_at = rank.reserved_at

    def remove(self, rank: RankState) -> None:
        """Takes out a rank that has ended. Its outcome still counts."""
        del self.ranks[rank.number]
        self._forgotten = self._forgotten.including([rank.evidence()])
        self.exited.discard(rank.number)
        self.ended.discard(rank.number)
        self._cache.remove(rank.number)
        self._uncached.pop(rank.number, None)
        self._by_label[rank.label].remove(rank.number)
        if not self._by_label[rank.label]:
            del self._by_label[rank.label]

    def invalidate_evidence(self, rank: RankState) -> None:
        """Drops a rank's cached evidence. Call it when that changes after the rank's end."""
        if self.ranks.get(rank.number) is rank:
            self._cache.remove(rank.number)
            self._uncached[rank.number] = rank

    def diagnosis(self, lost: dict[Sink, int] | None = None) -> Diagnosis:
        if self.stage == "open":  # only a plain pump uses the cache: the evidence of a job's ranks can still change
            ranks, self._uncached = self._uncached, {}
            for number, rank in ranks.items():
                if rank.ended and not rank.is_running:
                    self._cache.add(rank.evidence())
                else:
                    self._uncached[number] = rank
        total = self._cache.job_evidence([rank.evidence() for rank in self._uncached.values()])
        # Ranks that were never all ready have not done the job, even if those that did start have exited with 0.
        is_unfinished = not (self.was_ready or total.tally.running or total.tally.stopped)
        is_unfinished |= self.is_settled and total.tally.running > 0  # nobody will record their exits
        job = total._replace(
            forgotten=self._forgotten,
            launcher=self.launcher._replace(is_unfinished=is_unfinished),
            complete=total.complete and self.was_ready and not lost,
            lost=lost or {},
            timed_out=self.timed_out,
            silence=self.silence,
            earlier_causes=self.earlier_causes,
            has_other_nodes=self.has_other_nodes,
        )
        return Diagnosis(job)
