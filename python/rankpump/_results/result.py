"""`Result`, and the exceptions that carry one."""

from collections.abc import Iterator, Mapping

from rankpump._results.names import Error, Sink
from rankpump._results.rank_result import Frozen, RankResult


class Result(Frozen):
    """The state of a pump at one moment. Index it by rank number, or iterate over its ranks in order."""

    __module__ = "rankpump"
    returncode: int | None
    """The code of the rank that failed first; None if none has failed and one still runs; else 0."""
    timed_out: bool
    complete: bool
    """Nothing was lost, and every stream reached EOF."""
    lost: Mapping[Sink, int]
    """For each sink that lost bytes, how many."""
    _ranks: dict[int, RankResult]
    _blamed: RankResult | None  # the rank that `returncode` is from

    def __getitem__(self, rank: int) -> RankResult:
        return self._ranks[rank]

    def __contains__(self, rank: object) -> bool:
        return rank in self._ranks

    def __iter__(self) -> Iterator[RankResult]:
        return iter(self._ranks.values())

    def __len__(self) -> int:
        return len(self._ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and super().__eq__(other) and self._ranks == other._ranks

    def _without_verdict(self) -> "Result":
        """For ranks that are yet to run, or never did: nothing may be said to have succeeded."""
        return Result(**{**vars(self), "returncode": self.returncode or None, "complete": False})

    def check(self, complete: bool = False) -> None:
        """Raises `RankError` if a rank failed or the job timed out; with `complete`, also if output is missing."""
        if self.returncode or self.timed_out or (complete and not self.complete):
            from rankpump._results.rank_error import RankError

            raise RankError(self)

    def report(self) -> str:
        """Who failed first and why, what became of the others, and what output is missing. It fits a screen."""
        from rankpump._results.report import report  # deferred: a healthy job needs no report

        return report(list(self), self._blamed, self.timed_out, self.lost)


class SinkError(Error):
    """A sink failed and was detached. The ranks and the other sinks went on; `__cause__` says why it failed."""

    __module__ = "rankpump"
    sink: Sink
    result: Result
