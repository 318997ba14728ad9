"""Finds where the last run begins in one file that has several: after a requeue, a restart or a second job step."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple

from rankpump._otherlogs.authors import Author, AuthorsLines
from rankpump._otherlogs.summaries import Cancel, Exit, Summaries

STDOUT_BUFFER = 8192
"""A program that fails may still hold this many characters of its stdout, which then come after the error."""

_PART_OF_AN_ERROR = re.compile(r"^(?:\[rank\d+\]: ?)?(?:\s|$|Traceback|frame #|\[[WEF]\d{3}|---)|Error")
_ALL_TASKS = "all tasks"  # the batch script may go on after them, and print lines with no task's label
_EVERYTHING = "everything"  # Slurm has ended the tasks and the batch script, as at the time limit


class _End(NamedTuple):
    """A launcher's line that says that something has ended."""

    place: int
    ended: frozenset[object]  # a rank, a task, a node's launcher, a step, the job, or one of the two names above


def is_ordinary(text: str) -> bool:
    """Says whether a line looks like the output of a job that is running, and not like that of one that is failing."""
    return not _PART_OF_AN_ERROR.search(text)


def ends_of_earlier_runs(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """Gives the place at which each run but the last ends.

    One node may go on for long after another has failed, so output after a failure proves nothing by itself.
    """
    exits = (exit_ for exit_ in summaries.exits if not exit_.has_only_local_rank)
    ends = sorted([*map(_end_by_exit, exits), *map(_end_by_cancel, summaries.cancels)], key=itemgetter(0))
    output = _output_after_each(ends, by_author)
    cuts = {*_cuts_at_repeats(ends, output, sorted(summaries.starts)), *_cuts_at_restarts(summaries, by_author)}
    return sorted({*cuts, *_cuts_before_later_output(ends, output, by_author, max(cuts, default=0))})


def _end_by_exit(exit_: Exit) -> _End:
    names = ("rank", exit_.rank), ("task", exit_.task), (exit_.group, exit_.reporter or None)
    ended: set[object] = {name for name in names if name[-1] is not None}
    return _End(exit_.place, frozenset(ended | {_ALL_TASKS} if exit_.ends_all_tasks else ended))


def _end_by_cancel(cancel: Cancel) -> _End:
    ended = {cancel.scope} if cancel.scope else set()
    return _End(cancel.place, frozenset(ended | {_EVERYTHING} if cancel.has_reason else ended))


def _output_after_each(ends: list[_End], by_author: Mapping[Author, AuthorsLines]) -> list[Counter[Author]]:
    """Counts the characters of each author's ordinary lines, from each end until the next."""
    places, counts = [end.place for end in ends], [Counter[Author]() for _ in ends]
    for author, lines in by_author.items() if ends else ():
        for place, text in lines.after(places[0]):
            if is_ordinary(text):
                counts[bisect.bisect_left(places, place) - 1][author] += len(text)
    return counts


def _cuts_at_repeats(ends: list[_End], output: list[Counter[Author]], starts: list[int]) -> list[int]:
    """Finds the borders between runs, from the last end back to the first.

    There is one where torchrun starts again after an end. There is also one between two ends of the same thing, such
    as task 3. If other ends lie between those two, the border is after the one that the most output follows.
    """
    # Slurm gives its reason for each step and again for the job, so that can come twice in one run.
    ended = [end.ended - {_EVERYTHING} for end in ends]
    cuts: list[int] = []
    in_this_run: dict[object, int] = {}  # what has been seen to end since the last cut, with the index of its end
    index = len(ends) - 1
    while index >= 0:
        next_start = bisect.bisect_right(starts, ends[index].place)
        if next_start < len(starts) and (index + 1 == len(ends) or starts[next_start] < ends[index + 1].place):
            cuts.append(ends[index].place)
            in_this_run = {}
        if repeats := [in_this_run[name] for name in ended[index] if name in in_this_run]:
            index = max(_possible_cuts(ended, index, min(repeats)), key=lambda cut: output[cut].total())
            cuts.append(ends[index].place)
            in_this_run = {}
        in_this_run |= dict.fromkeys(ended[index], index)
        index -= 1
    return cuts


def _possible_cuts(ended: list[frozenset[object]], first: int, repeat: int) -> range:
    """Gives the ends from `first` until its repeat that can be the earlier run's last. Nothing ends twice in a run."""
    in_earlier_run: set[object] = set()
    for index in range(first, -1, -1):
        if not in_earlier_run.isdisjoint(ended[index]):
            break
        in_earlier_run |= ended[index]
    clashes = (index for index in range(first + 1, repeat) if not in_earlier_run.isdisjoint(ended[index]))
    return range(first, next(clashes, repeat))


def _cuts_at_restarts(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """Cuts after each attempt that torchrun has restarted. It logs each one's failure, but sums up only the last."""
    failures = [exit_ for exit_ in summaries.exits if exit_.has_only_local_rank]
    in_summary = summaries.processes_in_summary()
    last_failure = {(failure.group, failure.reporter): failure.place for failure in failures}
    last_end = {group: place for place, group in summaries.torchrun_frames}
    last_end |= {exit_.group: exit_.place for exit_ in summaries.exits if exit_.rank is not None}
    last_line = Counter[object]()
    for author, lines in by_author.items():
        last_line[author.group] = max(last_line[author.group], lines.places[-1])
    return [
        failure.place
        for failure in failures
        if (failure.group, failure.pid) not in in_summary
        if failure.place < last_failure[failure.group, failure.reporter]
        # The one line after it may be the heading of torchrun's own traceback, in a log that was cut there.
        or last_end.get(failure.group, 0) < failure.place < last_line[failure.group] - 1
    ]


def _cuts_before_later_output(
    ends: list[_End], output: list[Counter[Author]], by_author: Mapping[Author, AuthorsLines], start: int
) -> list[int]:
    """Cuts where an author that has ended prints more than it can have buffered. Ends up to `start` are ignored."""
    lines_of: dict[object, list[AuthorsLines]] = defaultdict(list)
    for author, lines in by_author.items():
        for name in ("task", author.task), ("rank", author.rank):
            lines_of[name].append(lines)
    cuts: list[int] = []
    finished: set[object] = set()
    for end, counts in zip(ends, output, strict=True):
        if end.place > start:
            # srun can report an exit before much of the task's output. But its error comes after that output.
            finished |= {name for name in end.ended if not _may_have_more(lines_of.pop(name, []), end.place)}
            if any(count > STDOUT_BUFFER and finished & _names_of(author) for author, count in counts.items()):
                cuts.append(end.place)
                finished = set()
    return cuts


def _names_of(author: Author) -> set[object]:
    """Gives everything whose end is also the author's end."""
    as_task = [] if author.task is None else [("task", author.task), _ALL_TASKS]
    return {("rank", author.rank), _EVERYTHING, *as_task}


def _may_have_more(parts: list[AuthorsLines], place: int) -> bool:
    """Says whether these authors have lines, and their last before a place is no part of an error."""
    last_lines = (line for lines in parts if (line := lines.last_before(place)))
    return bool(parts) and ((last := max(last_lines, default=None)) is None or is_ordinary(last[1]))
