"""Decides from all the ranks' ends which of them caused a failure or a hang, if the evidence does decide it."""

from rankpump._diagnosis.stacks import is_exiting, waits_in
from rankpump._model.evidence import ORDER_UNKNOWN, Evidence
from rankpump._model.outcome import Verdict

_REQUESTS_TO_END = ("SIGHUP", "SIGINT", "SIGTERM")


def judge(ranks: list[Evidence], has_hung: bool, has_other_nodes: bool) -> Verdict:
    if not (has_hung or any(rank.has_failed for rank in ranks)):
        return Verdict([])
    victims = [rank for rank in ranks if rank.ending.peer_failure]
    suspects = [rank for rank in ranks if not rank.ending.peer_failure]
    if failed := [rank for rank in suspects if rank.has_failed]:
        first = min(failed, key=lambda rank: (rank.ending.also_lost_a_peer, rank.exit_order))
        is_open = _were_told_to_end(first, failed) or (first.exit_order == ORDER_UNKNOWN and len(failed) > 1)
        return Verdict(victims) if is_open else Verdict(victims, first, "failed", is_certain=True)
    if any(rank.is_running and not rank.stopped for rank in suspects):
        return Verdict(victims)  # it may yet fail
    if with_error := [rank for rank in suspects if rank.ending.error]:
        if with_error[1:]:
            return Verdict(victims)
        return Verdict(victims, with_error[0], "printed its error", _was_uncaught(with_error[0]))
    likely = _likely_cause(suspects, has_hung, has_other_nodes, len(ranks))
    return Verdict(victims, likely, "never failed") if likely else Verdict(victims)


def _was_uncaught(rank: Evidence) -> bool:
    """A rank that was stopped may have caught the error that it printed."""
    return bool(rank.ending.error and rank.ending.error.fatal == "surely") or bool(is_exiting(rank.stack))


def _were_told_to_end(first: Evidence, failed: list[Evidence]) -> bool:
    """Says whether several ranks died of one request from outside, such as Ctrl-C. That is no rank's fault."""
    alike = [rank for rank in failed if rank.returncode == first.returncode]
    return first.signal in _REQUESTS_TO_END and len(alike) > 1


def _likely_cause(suspects: list[Evidence], has_hung: bool, has_other_nodes: bool, size: int) -> Evidence | None:
    """Picks among ranks that never failed: the only one, or the only one that was not waiting for the others."""
    not_waiting = [rank for rank in suspects if not waits_in(rank.stack)]
    if has_other_nodes:
        # The others here may be waiting for a rank elsewhere, so only a stack can speak against this one.
        stuck = not_waiting[0] if len(not_waiting) == 1 < size else None
        return stuck if stuck and stuck.stack.frames else None
    if has_hung:
        # A rank that has finished is to blame only if all that still ran were waiting for somebody.
        not_waiting = [rank for rank in not_waiting if rank.stopped] or not_waiting
    elif len(suspects) == 1:
        return suspects[0]
    return not_waiting[0] if len(not_waiting) == 1 else None
