"""Finds where the last run begins in one file that has several: after a requeue, a restart or a second job step."""

import bisect
from collections.abc import Mapping

from rankpump._otherlogs.authors import Author, AuthorsLines
from rankpump._otherlogs.summaries import Summaries

_LATE_LINES = 200  # a rank's last lines can come after the report of its exit, or after Slurm's cancel


def ends_of_earlier_runs(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """Gives the place of each earlier run's last line.

    One node may go on for long after another has failed, so output after a failure proves nothing by itself.
    """
    ends = {*_before_repeats(summaries), *_restarted_attempts(summaries, by_author)}
    return sorted({*ends, *_before_more_output(summaries, by_author, max(ends, default=0))})


def _before_repeats(summaries: Summaries) -> list[int]:
    """A new run shows when torchrun starts again after an exit, or when a rank exits a second time."""
    events: list[tuple[int, object]] = [(place, None) for place, _ in summaries.cancels]
    events += ((place, "start") for place in summaries.starts)
    for exit_ in summaries.exits:
        if exit_.rank is not None:
            events.append((exit_.place, exit_.rank))
        elif exit_.local is None:  # DeepSpeed names no task either, but it reports only one exit for each node
            events.append((exit_.place, (exit_.group, exit_.task)))
    ends: list[int] = []
    exited: set[object] = set()
    last = 0
    for place, who in sorted(events, key=lambda event: event[0]):
        if who in exited or (who == "start" and last):
            ends.append(last)
            exited, last = set(), 0
        if who != "start":
            exited |= {who} - {None}
            last = place
    return ends


def _restarted_attempts(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """torchrun reports each attempt's failure in one line, but prints a summary only for the last attempt."""
    in_summary = {exit_.pid for exit_ in summaries.exits if exit_.rank is not None}
    last_summary = {exit_.group: exit_.place for exit_ in summaries.exits if exit_.rank is not None}
    last_end = {group: place for place, group in summaries.torchrun_ends}
    last_of_ranks = {
        author.group: lines.places[-1]
        for author, lines in sorted(by_author.items(), key=lambda pair: pair[1].places[-1])
    }
    return [
        exit_.place
        for exit_ in summaries.exits
        if exit_.rank is None and exit_.local is not None and exit_.pid not in in_summary
        if exit_.place < last_summary.get(exit_.group, 0)
        # The one line after it may be the heading of torchrun's own traceback, in a log that was cut there.
        or last_end.get(exit_.group, 0) < exit_.place < last_of_ranks.get(exit_.group, 0) - 1
    ]


def _before_more_output(summaries: Summaries, by_author: Mapping[Author, AuthorsLines], start: int) -> list[int]:
    """A new run also shows when a rank prints much after its exit, or after Slurm has ended the job."""
    exits = [exit_ for exit_ in summaries.exits if exit_.place > start]
    cancels = [place for place, reason in summaries.cancels if place > start and reason]
    end = max((exit_.place for exit_ in exits), default=0)
    ended: set[tuple[object, ...]] = {("task", exit_.task) for exit_ in exits}
    ended |= {("rank", exit_.rank) for exit_ in exits}

    def count_after(place: int, author: Author) -> int:
        return len(places := by_author[author].places) - bisect.bisect_right(places, place)

    def has_ended(author: Author) -> bool:
        names = ("task", author.task), ("rank", author.rank)
        return any(name in ended for name in names if name[-1] is not None)

    if end and any(count_after(end, author) > _LATE_LINES for author in by_author if has_ended(author)):
        return [end]
    if cancels and any(count_after(cancels[-1], author) > _LATE_LINES for author in by_author):
        return [cancels[-1]]
    return []
