"""Decides from all the ranks' ends which of them caused a failure or a hang, if the evidence does decide it."""

import signal
from typing import Literal, NamedTuple

from rankpump._diagnosis.ending import signal_of
from rankpump._model.outcome import has_failed
from rankpump._results.rank_result import ORDER_UNKNOWN, RankResult

_REQUESTS_TO_END = (1, signal.SIGINT, signal.SIGTERM)  # 1 is SIGHUP, which Windows lacks

Basis = Literal["failed", "printed its error", "never failed"]


class Verdict(NamedTuple):
    victims: list[RankResult]
    culprit: RankResult | None = None
    basis: Basis | None = None  # what the culprit did

    def is_certain(self) -> bool:
        """Otherwise the culprit is only likely. A rank that was stopped may have caught the error that it printed."""
        if self.culprit and self.basis == "printed its error" and (error := self.culprit._ending.error):
            return error.is_surely_fatal or bool(self.culprit._stack.is_exiting())
        return self.basis == "failed"


def judge(ranks: list[RankResult], has_hung: bool, has_other_nodes: bool) -> Verdict:
    if not (has_hung or any(map(has_failed, ranks))):
        return Verdict([])
    victims = [rank for rank in ranks if rank._ending.peer_failure]
    suspects = [rank for rank in ranks if not rank._ending.peer_failure]
    if failed := list(filter(has_failed, suspects)):
        first = min(failed, key=lambda rank: (rank._ending.also_lost_a_peer, rank._exit_order))
        is_open = _were_told_to_end(first, failed) or (first._exit_order == ORDER_UNKNOWN and len(failed) > 1)
        return Verdict(victims) if is_open else Verdict(victims, first, "failed")
    if any(rank._running and not rank.stopped for rank in suspects):
        return Verdict(victims)  # it may yet fail
    if with_error := [rank for rank in suspects if rank._ending.error]:
        return Verdict(victims, with_error[0], "printed its error") if len(with_error) == 1 else Verdict(victims)
    likely = _likely_cause(suspects, has_hung, has_other_nodes, len(ranks))
    return Verdict(victims, likely, "never failed") if likely else Verdict(victims)


def _were_told_to_end(first: RankResult, failed: list[RankResult]) -> bool:
    """Several ranks got the same request from outside, as from Ctrl-C or a scheduler. That is no rank's fault."""
    alike = [rank for rank in failed if rank.returncode == first.returncode]
    return signal_of(first.returncode) in _REQUESTS_TO_END and len(alike) > 1


def _likely_cause(suspects: list[RankResult], has_hung: bool, has_other_nodes: bool, size: int) -> RankResult | None:
    """Of ranks that never failed: the only one, or the only one that was not waiting for the others."""
    not_waiting = [rank for rank in suspects if not rank._stack.waits_in()]
    if has_other_nodes:
        # The others here may be waiting for a rank elsewhere, so only a stack can speak against this one.
        stuck = not_waiting[0] if len(not_waiting) == 1 < size else None
        return stuck if stuck and stuck._stack.main else None
    if has_hung:
        # A rank that has finished is to blame only if all that still ran were waiting for somebody.
        not_waiting = [rank for rank in not_waiting if rank.stopped] or not_waiting
    elif len(suspects) == 1:
        return suspects[0]
    return not_waiting[0] if len(not_waiting) == 1 else None
