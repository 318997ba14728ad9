"""Compares the ranks of a job in which none has plainly failed by itself. Each test gives the ranks that stand out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from rankpump._diagnosis.stacks import name_place, waits_in
from rankpump._model.evidence import Evidence


def grouped(ranks: Iterable[Evidence], key: Callable[[Evidence], Hashable]) -> list[list[Evidence]]:
    """Groups ranks that have an equal key. The smallest group comes first."""
    groups: dict[Hashable, list[Evidence]] = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len)


def behind(ranks: list[Evidence]) -> list[Evidence]:
    """Gives the ranks that never entered the collective in which others of their process group wait."""
    counts = [(rank, rank.ending.waiting) for rank in ranks if rank.ending.waiting.entered is not None]
    awaited: dict[str, int] = {}
    for _, (*_, group, entered, completed) in counts:
        if entered != completed:
            awaited[group] = max(awaited.get(group, 0), (completed or 0) + 1)
    found = [
        rank
        for rank, (*_, group, entered, completed) in counts
        if entered == completed and (entered or 0) < awaited.get(group, -1)
    ]
    return _if_few(found, ranks)


def named(ranks: list[Evidence], quiet: list[Evidence]) -> list[Evidence]:
    """Gives the ranks among `quiet` that others accuse, unless their stacks show that they waited too."""
    numbers = {number for rank in ranks for number in rank.ending.named_ranks}
    return _if_few([rank for rank in quiet if rank.rank in numbers and not waits_in(rank.stack)], ranks)


def _if_few(found: list[Evidence], ranks: list[Evidence]) -> list[Evidence]:
    return found if 2 * len(found) <= len(ranks) else []


def not_waiting(quiet: list[Evidence], ranks: list[Evidence], has_hung: bool, needs_stack: bool) -> list[Evidence]:
    """Picks among `quiet`, the ranks that never failed, the only one that was not waiting for the others."""
    found = [rank for rank in quiet if not waits_in(rank.stack)]
    if has_hung:
        # A rank that has finished is to blame only if all that still ran were waiting for somebody.
        found = [rank for rank in found if rank.stopped] or found
    elif {rank.ending.peer_failure for rank in ranks} == {None, "went away"}:
        # A rank that still ran had not gone away.
        found = [rank for rank in found if not rank.stopped] or found
    if len(found) == len(quiet) > 2 and all(rank.stack.frames for rank in found):
        # Ranks that are all at one line are probably in a collective that we do not know by name.
        found = odd_one_out(grouped(found, lambda rank: name_place(rank.stack)))
    return found if len(found) == 1 and (not needs_stack or (found[0].stack.frames and ranks[1:])) else []


def have_all_finished_or_waited(quiet: list[Evidence]) -> bool:
    return all((rank.returncode == 0 and not rank.stopped) or waits_in(rank.stack) for rank in quiet)


def went_on(ranks: list[Evidence]) -> list[Evidence]:
    """Gives the one rank that still wanted its peers when all of those had finished."""
    unfinished = [rank for rank in ranks if rank.stopped or rank.returncode != 0]
    is_alone = len(unfinished) == 1 and len(ranks) > 2
    return unfinished if is_alone and (unfinished[0].ending.peer_failure or waits_in(unfinished[0].stack)) else []


def place_of_wait(rank: Evidence) -> str:
    """Names the line at which a rank waited for its peers. It is empty if the rank is not known to have waited."""
    if rank.ending.peer_failure:
        return rank.ending.waiting.place
    return name_place(rank.stack) if waits_in(rank.stack) else ""


def sides(ranks: list[Evidence], has_hung: bool) -> list[list[Evidence]]:
    """Groups the ranks by what they waited in, if they disagree on a collective. Otherwise it gives no group."""
    failures = {rank.ending.peer_failure for rank in ranks}
    by_call = grouped((rank for rank in ranks if rank.ending.waiting.call), lambda rank: rank.ending.waiting.call)
    numbers = {group[0].ending.waiting.call.partition(",")[0] for group in by_call}
    if by_call[1:] and (len(numbers) == 1 or sum(map(len, by_call)) == len(ranks)):
        return by_call
    by_place = grouped(filter(place_of_wait, ranks), place_of_wait)
    if "disagreed" in failures:
        return by_place or [[rank for rank in ranks if rank.ending.peer_failure == "disagreed"]]
    # Ranks that only lost a connection may have been anywhere, and a rank that did not wait may be why others did.
    have_all_waited = (has_hung or "did not answer" in failures) and sum(map(len, by_place)) == len(ranks)
    return by_place if have_all_waited and by_place[1:] else []


def odd_one_out(groups: list[list[Evidence]]) -> list[Evidence]:
    """Gives the one rank that differs from several that are all alike."""
    return groups[0] if len(groups) == 2 and len(groups[0]) == 1 < len(groups[1]) else []
