"""Says whether a failure points to the code or to a machine, by which ranks and attempts have had it."""

import itertools

from rankpump._diagnosis.comparison import grouped
from rankpump._model.evidence import Evidence
from rankpump._model.outcome import Cause
from rankpump._text.plain import mask_numbers, strip_controls

_LONGEST_KEY = 200


def cause_of(culprit: Evidence | None) -> Cause:
    return Cause(_error_key(culprit), culprit.host) if culprit else Cause()


def _error_key(rank: Evidence) -> str:
    """Gives a text that is equal for errors that differ only in numbers. It is empty if the rank has no message."""
    error = rank.ending.error
    words = rank.ending.clue if not error or error.kind == "dump" else error.summary
    return mask_numbers(words[:_LONGEST_KEY])


def remarks(ranks: list[Evidence], culprit: Evidence | None, earlier: tuple[Cause, ...]) -> list[str]:
    # In another launcher's log, a rank without a host may have been on any.
    hosts = {rank.host for rank in ranks if rank.host or not rank.is_from_other_launcher}
    return list(
        filter(None, [_across_ranks(ranks, len(hosts)), _across_attempts(cause_of(culprit), earlier, len(hosts))])
    )


def _across_ranks(ranks: list[Evidence], host_count: int) -> str:
    failed = [rank for rank in ranks if (rank.has_failed or rank.ending.error) and not rank.ending.peer_failure]
    if len(failed) < 2 or any(rank.ending.named_ranks for rank in failed):  # then one rank's error was passed on
        return ""
    if len(failed) == len(ranks) and len(grouped(failed, _error_key)) == 1 and _error_key(failed[0]):
        is_own = all(rank.ending.fault in ("own", "probably own") for rank in failed)
        return "every rank had the same error" + ", which points to the code, its input or its settings" * is_own
    host = failed[0].host
    if host and host_count > 1 and failed == [rank for rank in ranks if rank.host == host]:
        return (
            f"all the ranks on {strip_controls(host)} failed by themselves and no other did, which points to that host"
        )
    return ""


def _across_attempts(cause: Cause, earlier: tuple[Cause, ...], host_count: int) -> str:
    same_error = list(itertools.takewhile(lambda other: cause.error and other.error == cause.error, reversed(earlier)))
    same_host = list(itertools.takewhile(lambda other: cause.host and other.host == cause.host, reversed(earlier)))
    if same_host and host_count > 1 and len(same_host) >= len(same_error):
        error = ", with the same error" * (len(same_error) == len(same_host))
        where = f"on {strip_controls(cause.host or '')}{error}"
        return f"the last {len(same_host) + 1} attempts failed {where}, which points to that host or its input"
    if same_error:
        has_moved = any(other.host != cause.host for other in same_error)
        hint = ", on different hosts, which points to the code, its input or its settings" * has_moved
        return f"the last {len(same_error) + 1} attempts failed with the same error{hint}"
    return ""
