"""`Result`, and the exceptions that carry one."""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rankpump._results.names import Error, Rank, Sink
from rankpump._results.rank_result import Frozen, RankResult
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._results.verdict import Verdict


def only_number(asked: object, numbers: Collection[int]) -> int:
    """`numbers` are those of the ranks that match what was `asked` for."""
    if len(numbers) > 1:
        raise KeyError(f"{name_ranks(numbers)} have the label {asked!r}: give a number or a Rank")
    if not numbers:
        raise KeyError(f"no rank has the label {asked!r}" if isinstance(asked, str) else asked)
    return next(iter(numbers))


class Result(Frozen):
    """What has become of a pump's ranks, at one moment. It is read-only.

    `result[rank]` is a `RankResult`, where `rank` is a number, a label or a `Rank`. Iterating gives them all in order.
    Several ranks may have the same label, but asking by that label is then a `KeyError`.
    """

    __module__ = "rankpump"
    returncode: int | None
    """The code of the rank that failed first. A rank that rankpump stopped counts only if no other has failed.

    If no rank has failed, it is None while any still runs, and 0 after that.
    """
    timed_out: bool
    """A job's `timeout` or `hang_timeout` stopped the ranks."""
    complete: bool
    """Nothing was lost, and every stream reached EOF."""
    lost: Mapping[Sink, int]
    """For each sink that lost bytes, how many."""
    _ranks: Mapping[int, RankResult]
    _blamed: RankResult | None  # the rank that `returncode` is from
    _hung_after: float | None = None  # the `hang_timeout`, if that is why it timed out
    _has_other_nodes: bool = False  # other launchers have the rest of the job's ranks
    _forgotten_failures: int = 0  # how many ranks failed and were then forgotten
    _unfinished: str = ""  # for a result from a log folder: why the job is not known to have run to its end

    @property
    def culprit(self) -> RankResult | None:
        """The rank whose own fault ended the job. None if there is none, or if the evidence does not decide.

        It need not be the first to fail: ranks that lose a peer often exit before that peer does.
        """
        return self._verdict.culprit if self._blamed or self.timed_out else None

    @functools.cached_property
    def _verdict(self) -> "Verdict":
        from rankpump._results.verdict import judge  # deferred, like the report

        return judge(self._in_order(), self._hung_after is not None, self._has_other_nodes)

    def _in_order(self) -> list[RankResult]:
        """By number. A result that version 0.1.0 pickled knows only which rank failed first, so that one leads."""
        first = self._blamed if self._blamed and not self._blamed._exit_order else None
        return sorted(self, key=lambda rank: rank is not first)

    def __getitem__(self, rank: int | str | Rank) -> RankResult:
        """Raises `KeyError` if there is no such rank, or if several have the label."""
        return self._ranks[only_number(rank, self._numbers_of(rank))]

    def __contains__(self, rank: object) -> bool:
        return bool(self._numbers_of(rank))

    def _numbers_of(self, rank: Any) -> list[int]:
        if isinstance(rank, str):
            return self._by_label.get(rank, [])
        if isinstance(rank, Rank):
            found = self._ranks.get(rank.number)
            return [rank.number] if found and found._key in (0, rank._key) else []
        return [rank] if rank in self._ranks else []

    @functools.cached_property
    def _by_label(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for rank in self:
            numbers.setdefault(rank.label, []).append(rank.rank)
        return numbers

    def __iter__(self) -> Iterator[RankResult]:
        return iter(self._ranks.values())

    def __len__(self) -> int:
        return len(self._ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and super().__eq__(other) and self._ranks == other._ranks

    def _without_verdict(self) -> "Result":
        """For ranks that are yet to run, or never did: nothing may be said to have succeeded."""
        return Result(**{**self.__getstate__(), "returncode": self.returncode or None, "complete": False})

    def check(self, complete: bool = False) -> None:
        """Raises `RankError` if a rank failed or the job timed out; with `complete`, also if output is missing."""
        if self.returncode or self.timed_out or self._unfinished or (complete and not self.complete):
            from rankpump._results.rank_error import RankError

            raise RankError(self)

    def report(self) -> str:
        """Which rank caused a failure and why, what became of the others, and what output is missing."""
        from rankpump._results.report import report  # deferred: a healthy job needs no report

        text = report(
            self._in_order(), self._verdict, self.timed_out, self._hung_after, self._has_other_nodes, self.lost
        )
        return f"{self._unfinished}\n{text}" if self._unfinished else text


class SinkError(Error):
    """A sink failed and was detached. The ranks and the other sinks went on; `__cause__` says why it failed."""

    __module__ = "rankpump"
    sink: Sink
    """The one that failed."""
    result: Result
    """What `wait` would have returned."""
