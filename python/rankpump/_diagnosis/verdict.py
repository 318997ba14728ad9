"""Decides from all the ranks' ends which of them caused a failure or a hang, if the evidence does decide it."""

from rankpump._diagnosis import comparison
from rankpump._diagnosis.stacks import is_exiting
from rankpump._model.evidence import ORDER_UNKNOWN, Evidence
from rankpump._model.outcome import Basis, Verdict


def judge(ranks: list[Evidence], has_hung: bool, has_other_nodes: bool) -> Verdict:
    if not (has_hung or any(rank.has_failed for rank in ranks)):
        return Verdict([])
    victims = [rank for rank in ranks if rank.ending.peer_failure]
    failed = sorted((rank for rank in ranks if rank.has_failed), key=lambda rank: rank.exit_order)
    told_to_end = _told_to_end(failed)
    if told_to_end and all(_is_effect_of_an_exit(rank) for rank in failed[: failed.index(told_to_end[0])]):
        return Verdict(victims, ended_from_outside=told_to_end)
    out_of_reach = [rank for rank in failed if rank.remark]
    if len({rank.host for rank in out_of_reach}) > 1 and out_of_reach[0] is failed[0]:  # then it is no host's fault
        return Verdict(victims, ended_from_outside=out_of_reach)
    # A scheduler ends the other ranks when one fails, as we would have.
    failed = [rank for rank in failed if not (told_to_end and rank.was_told_to_end)]
    with_error = [rank for rank in ranks if rank.ending.error and not rank.has_failed]
    verdict = _by_own_fault(failed, with_error)
    if not verdict and not any(rank.is_running and not rank.stopped for rank in ranks):  # one that runs may yet fail
        verdict = _by_comparison(ranks, failed, with_error, has_hung, has_other_nodes)
    if verdict and verdict.culprit and verdict.culprit.is_in_doubt:
        verdict = verdict._replace(is_certain=False)
    return (verdict or Verdict([]))._replace(victims=victims)


def _told_to_end(failed: list[Evidence]) -> list[Evidence]:
    """Gives the ranks that died of one request from outside, such as Ctrl-C. It takes at least two to show that."""
    told = [rank for rank in failed if rank.was_told_to_end]
    return told if told[1:] else []


def _is_effect_of_an_exit(rank: Evidence) -> bool:
    return rank.ending.peer_failure == "went away"


def _by_own_fault(failed: list[Evidence], with_error: list[Evidence]) -> Verdict | None:
    """Looks for a rank whose own end speaks against it. `with_error` has those that printed one and were stopped."""
    if own := [rank for rank in failed if rank.ending.fault == "own"]:
        return _first_of(own, is_certain=not own[0].is_presumed_failed or was_uncaught(own[0]))
    uncaught = [rank for rank in with_error if was_uncaught(rank)]
    has_plain_exit = any(rank.ending.fault == "plain exit" for rank in failed)
    if (own := [rank for rank in uncaught if rank.ending.fault == "own"]) and not has_plain_exit:
        return Verdict([], own[0], "printed its error", is_certain=len(own) == 1)
    if suspects := [rank for rank in failed if rank.ending.fault in ("plain exit", "probably own")]:
        return _first_of(suspects, is_certain=False)
    suspect = next((rank for rank in uncaught if rank.ending.fault == "probably own"), None)
    return Verdict([], suspect, "printed its error") if suspect else None


def _first_of(failed: list[Evidence], is_certain: bool) -> Verdict:
    is_order_known = failed[0].exit_order != ORDER_UNKNOWN or len(failed) == 1
    return Verdict([], failed[0], "failed", is_certain) if is_order_known else Verdict([])


def was_uncaught(rank: Evidence) -> bool:
    """A rank that was stopped may have caught the error that it printed."""
    return bool(rank.ending.error and rank.ending.error.fatal == "surely") or bool(is_exiting(rank.stack))


def _by_comparison(
    ranks: list[Evidence], failed: list[Evidence], with_error: list[Evidence], has_hung: bool, has_other_nodes: bool
) -> Verdict:
    """Looks for the rank that differs from the others. The first test that singles some out decides."""
    sides = comparison.sides(ranks, has_hung)
    troubled = {rank.rank for rank in (*failed, *with_error)}
    unexplained = [rank for rank in ranks if rank.rank in troubled and rank.ending.fault == "unexplained"]
    printed = [rank for rank in with_error if rank.ending.fault in ("own", "probably own")]
    quiet = [rank for rank in ranks if rank.rank not in troubled and not rank.ending.peer_failure]
    unclear = [rank for rank in failed if not rank.ending.peer_failure]

    tests: list[tuple[Basis, list[Evidence]]] = [
        ("is behind", comparison.behind(ranks)),
        ("is named", comparison.named(ranks, quiet)),
        ("failed", _only([rank for rank in unexplained if rank.has_failed] if len(unexplained) == 1 else [])),
        ("printed its error", _only(printed)),
    ]
    if not (printed or any(rank.ending.peer_failure == "disagreed" for rank in ranks)):
        # Being silent is no sign of guilt if there are ranks that we cannot see, or if just one rank has failed and
        # may have done so by itself. Then it takes a stack to show that the silent rank was not waiting.
        needs_stack = has_other_nodes or len(unclear) == 1 == len(ranks) - len(quiet)
        tests += [
            ("never failed", comparison.not_waiting(quiet, ranks, has_hung, needs_stack)),
            ("failed", _only(unclear) if comparison.have_all_finished_or_waited(quiet) else []),
        ]
    if not has_other_nodes:
        tests += [("went on", comparison.went_on(ranks)), ("waited elsewhere", comparison.odd_one_out(sides))]
    basis, found = next(((basis, found) for basis, found in tests if found), (None, []))
    return Verdict([], found[0] if found else None, basis, also_suspect=found[1:], sides=sides)


def _only(ranks: list[Evidence]) -> list[Evidence]:
    return ranks if len(ranks) == 1 else []
