"""`Result`, and the exceptions that carry one."""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rankpump._model.errors import Error
from rankpump._model.exit_codes import describe_exit, signal_name
from rankpump._model.outcome import LauncherFacts, Outcome, Tally, decide, has_failed
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._results.rank_result import Frozen, RankResult
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._diagnosis.verdict import Verdict

_HOW_TO_GIVE_A_CODE = (
    "the outcome is unknown, since an exit code is missing: give that of a rank from add_pipes() or follow() by "
    "rank.finish(code). That of a process is lost if the launcher ignores SIGCHLD, or reaps it by os.wait()"
)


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
    timed_out: bool
    """A job's `timeout`, `hang_timeout` or `ready_timeout` stopped the ranks."""
    complete: bool
    """Nothing was lost, and every stream reached EOF."""
    lost: Mapping[Sink, int]
    """For each sink that lost bytes, how many."""
    _ranks: Mapping[int, RankResult]
    _tally: Tally  # of those
    _forgotten = Tally()  # of the ranks that have left them
    _launcher = LauncherFacts()
    _hung_after: float | None = None  # the `hang_timeout`, if that is why it timed out
    _has_other_nodes: bool = False  # other launchers have the rest of the job's ranks
    _why_unfinished: str = ""  # for a result from a log folder: what is missing from its story

    @property
    def outcome(self) -> Outcome:
        """How it has turned out. The first of these that fits applies, and forgotten ranks count too.

        | `outcome` | When | `returncode` |
        |---|---|---|
        | "stopped" | Signal N made the launcher stop the job. | 128 + N |
        | "timed out" | See `timed_out`. | 124 |
        | "failed" | A rank failed by itself. | The culprit's code if it failed with one, else the first failure's |
        | "failed" | The ranks did not start or get ready, or an exception ended the launcher. | 1, 2, 126 or 127 |
        | "running" | A rank still runs. In a log folder: its launcher does, whatever else fits. | None |
        | "unknown" | A rank has ended, and its exit code is not known. Or the launcher has died. | None |
        | "stopped" | The program itself stopped a rank. | 0 |
        | "succeeded" | Every rank is known to have exited with 0. | 0 |
        """
        return self._decision[0]

    @property
    def returncode(self) -> int | None:
        """The code that goes with `outcome`. As for a rank, -N means that signal N killed it."""
        return self._decision[1]

    @property
    def culprit(self) -> RankResult | None:
        """The rank whose own fault ended the job. None if there is none, or if the evidence does not decide.

        It need not be the first to fail: ranks that lose a peer often exit before that peer does.
        """
        return self._verdict.culprit if self._tally.failed or self.timed_out else None

    @functools.cached_property
    def _decision(self) -> tuple[Outcome, int | None]:
        return decide(self._launcher, self.timed_out, self._tally, self._forgotten, lambda: self.culprit)

    @functools.cached_property
    def _verdict(self) -> "Verdict":
        from rankpump._diagnosis.verdict import judge  # deferred, like the report

        return judge(list(self), self._hung_after is not None, self._has_other_nodes)

    @property
    def _blamed(self) -> RankResult | None:
        """The rank whose failure counts."""
        if (culprit := self.culprit) and has_failed(culprit):
            return culprit
        return self._tally.first_failure or self._forgotten.first_failure

    def _public(self) -> dict[str, object]:
        return {"outcome": self.outcome, "returncode": self.returncode, **super()._public()}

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

    def _while_running(self) -> "Result":
        """For a launcher that will start more ranks."""
        return self._with(complete=False, _launcher=self._launcher._replace(is_running=True))

    def check(self, complete: bool = False) -> None:
        """Raises `RankError` unless `returncode` is 0; with `complete`, also if output is missing."""
        if self.returncode != 0 or (complete and not self.complete):
            from rankpump._results.rank_error import RankError

            raise RankError(self)

    def report(self) -> str:
        """Which rank caused a failure and why, what became of the others, and what output is missing."""
        return "\n".join([*self._remarks(), self._report_on_ranks()])

    def _report_on_ranks(self) -> str:
        from rankpump._diagnosis.report import report  # deferred: a healthy job needs no report

        return report(list(self), self._verdict, self.timed_out, self._hung_after, self._has_other_nodes, self.lost)

    def _remarks(self) -> list[str]:
        """What has decided the outcome, if the report on the ranks does not show that."""
        launcher = self._launcher
        if self._why_unfinished:
            return [self._why_unfinished]
        if launcher.signal:
            return [f"the job was stopped by {signal_name(launcher.signal) or f'signal {launcher.signal}'}"]
        if self._tally.failed:
            return []
        if rank := self._forgotten.first_failure:
            how = describe_exit(rank.returncode or 0, rank._signal_name)
            return [f"rank {rank.rank} failed, and was then forgotten: {how}"]
        if launcher.error:
            return [launcher.error]
        return [_HOW_TO_GIVE_A_CODE] if self.outcome == "unknown" and not launcher.is_unfinished else []


class SinkError(Error):
    """A sink failed, for good or for a while. The ranks and the other sinks went on; `__cause__` says why."""

    __module__ = "rankpump"
    sink: Sink
    """The one that failed."""
    result: Result
    """What `wait` would have returned."""
