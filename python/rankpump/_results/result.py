"""What became of the ranks and their output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from rankpump._util.frozen import Frozen

if TYPE_CHECKING:
    from rankpump._sinks.base import Sink


class Receipt(Frozen):
    """What was read from one stream."""

    bytes_read: int
    tail: bytes
    """The last 4 KiB."""
    idle: float
    """Seconds since the last byte, or since the rank was added."""
    reason: Literal["eof", "grace", "closed", "missing", "error"] | None
    """Why reading ended; None while it goes on."""


class RankResult(Frozen):
    """One rank's part of a `Result`."""

    rank: int
    label: str
    host: str | None
    returncode: int | None
    stopped: bool
    """It was still running when rankpump told it to end."""
    stdout: Receipt | None
    stderr: Receipt | None
    _command: Any
    _running: bool
    _logs: dict[str, str]
    _remark: str

    def _receipts(self) -> list[tuple[str, Receipt]]:
        return [(name, receipt) for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt]


class Result(Frozen):
    """The state of a pump at one moment. Index it by rank number, or iterate over its ranks in order."""

    returncode: int | None
    """The code of the rank that failed first; None if none has failed and one still runs; else 0."""
    timed_out: bool
    complete: bool
    """Nothing was lost, and every stream reached EOF."""
    lost: Mapping[Sink, int]
    """For each sink that lost bytes, how many."""
    _ranks: dict[int, RankResult]
    _blamed: RankResult | None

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

    def check(self, complete: bool = False) -> None:
        """Raises `RankError` if a rank failed or the job timed out; with `complete`, also if output is missing."""
        if self.returncode or self.timed_out or (complete and not self.complete):
            from rankpump._results.rank_error import RankError

            raise RankError(self)

    def report(self) -> str:
        """Who failed first and why, what became of the others, and what output is missing. It fits a screen."""
        from rankpump._results.report import report

        return report(self)
