"""Finds where the last run begins, in a log that has several: after a requeue, a restart or a second job step."""

import bisect
from collections.abc import Mapping

from rankpump._otherlogs.authors import Author, AuthorsLines
from rankpump._otherlogs.summaries import Exit, Summaries

_LATE_LINES = 25  # a launcher may pass on a few of a rank's lines after it has told of the rank's exit
_LINES_OF_A_STOP = 200  # ranks may print some more after Slurm has cancelled them


def ends_of_earlier_runs(found: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """Gives the place of each earlier run's last line.

    One node may go on for long after another has failed, so output after a failure proves nothing by itself. A new run
    shows when torchrun starts again, or a rank exits a second time.
    """
    in_summary = {told.pid for told in found.exits if told.rank is not None}
    unsummed = [told for told in found.exits if told.rank is None and told.pid and told.pid not in in_summary]
    once = [(told.place, _whose(told)) for told in found.exits if told.rank is not None or not told.pid]
    once += ((place, None) for place, _ in found.cancels)
    ends: list[int] = []
    seen: set[object] = set()
    last = 0
    for place, whose in sorted([*once, *((place, "start") for place in found.starts)], key=lambda event: event[0]):
        if whose in seen or (whose == "start" and last):
            ends.append(last)
            seen, last = set(), 0
        if whose != "start":
            seen |= {whose} - {None}
            last = place
    # torchrun prints no summary for an attempt that it restarts.
    last_summary = {told.group: told.place for told in found.exits if told.rank is not None}
    ends += (told.place for told in unsummed if told.place < last_summary.get(told.group, 0))
    start = max(ends, default=0)
    return sorted({*ends, *_followed_by_a_run(found, by_author, start)})


def _whose(told: Exit) -> object:
    """DeepSpeed names neither a rank nor a task, but tells of one exit for each node."""
    return ("task", told.group, told.task) if told.rank is None else ("rank", told.rank)


def _followed_by_a_run(found: Summaries, by_author: Mapping[Author, AuthorsLines], start: int) -> list[int]:
    """Gives the last place of the last failure, if ranks that had ended by then have printed much after it."""
    exits = [told for told in found.exits if told.place > start]
    cancels = [place for place, reason in found.cancels if place > start and reason]
    end = max((told.place for told in exits), default=0)
    ended: set[tuple[object, ...]] = {("task", told.task) for told in exits}
    ended |= {("rank", told.rank) for told in exits}
    ended |= {("local", told.group, told.local) for told in exits}

    def count_after(place: int, author: Author) -> int:
        return len(places := by_author[author].places) - bisect.bisect_right(places, place)

    def has_ended(author: Author) -> bool:
        names = ("task", author.task), ("rank", author.rank), ("local", author.group, author.local)
        return any(name in ended for name in names if name[-1] is not None)

    if end and any(count_after(end, author) > _LATE_LINES for author in by_author if has_ended(author)):
        return [end]
    if cancels and any(count_after(cancels[-1], author) > _LINES_OF_A_STOP for author in by_author):
        return [cancels[-1]]
    return []
