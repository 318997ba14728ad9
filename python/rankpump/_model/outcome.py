"""The one place that decides how a job has turned out. Every code, check, exit status and report follows from it."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from rankpump._results.rank_result import RankResult

Outcome = Literal["succeeded", "failed", "timed out", "stopped", "running", "unknown"]

TIMED_OUT_CODE = 124


def has_failed(rank: RankResult) -> bool:
    """By itself, and not because it was stopped."""
    return bool(rank.returncode) and not rank.stopped


def has_unknown_exit(rank: RankResult) -> bool:
    """It has ended by itself, and nobody knows with which code."""
    return rank.returncode is None and not (rank.stopped or rank._running)


def first_to_fail(ranks: Iterable[RankResult]) -> RankResult | None:
    return min(filter(has_failed, ranks), key=lambda rank: rank._exit_order, default=None)


class Tally(NamedTuple):
    """How many of some ranks have come to each end but success."""

    first_failure: RankResult | None = None
    failed: int = 0
    running: int = 0
    unknown: int = 0
    stopped: int = 0

    def including(self, ranks: Iterable[RankResult]) -> "Tally":
        added = list(ranks)
        return Tally(
            first_to_fail(filter(None, [self.first_failure, *added])),
            self.failed + sum(map(has_failed, added)),
            self.running + sum(rank._running for rank in added),
            self.unknown + sum(map(has_unknown_exit, added)),
            self.stopped + sum(rank.stopped for rank in added),
        )


class LauncherFacts(NamedTuple):
    """What the ranks' own exits do not tell."""

    signal: int | None = None  # one from outside, that made the launcher stop the job
    error: str | None = None  # why the ranks did not start or get ready, or which exception ended the launcher
    error_code: int = 1
    is_running: bool = False  # it may yet start or restart ranks, so that no exit is final
    is_unfinished: bool = False  # the job is not known to have run to its end, as when its launcher has died


def decide(
    launcher: LauncherFacts,
    timed_out: bool,
    ranks: Tally,
    forgotten: Tally,
    culprit: Callable[[], RankResult | None],
) -> tuple[Outcome, int | None]:
    """Gives the outcome and the code. The first rule that fits applies.

    `culprit` is asked only if several ranks have failed, since it has to read their errors.
    """
    if launcher.is_running:
        return "running", None
    if launcher.signal:  # before any failure, since the same signal often reaches the ranks first
        return "stopped", 128 + launcher.signal
    if timed_out:
        return "timed out", TIMED_OUT_CODE
    if first := ranks.first_failure or forgotten.first_failure:
        at_fault = culprit() if ranks.failed > 1 else None
        return "failed", (at_fault if at_fault and has_failed(at_fault) else first).returncode
    if launcher.error:
        return "failed", launcher.error_code
    if launcher.is_unfinished:
        return "unknown", None
    if ranks.running:
        return "running", None
    if ranks.unknown or forgotten.unknown:
        return "unknown", None
    # The program has asked for this stop itself, so it is no failure.
    return "stopped" if ranks.stopped or forgotten.stopped else "succeeded", 0
