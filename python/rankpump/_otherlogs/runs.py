"""Finds where the last run begins in one file that has several: after a requeue, a restart or a second job step."""

import bisect
import re
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple

from rankpump._otherlogs.authors import Author, AuthorsLines
from rankpump._otherlogs.summaries import Exit, Summaries

_LATE_LINES = 200  # a rank's last lines can come after the report of its exit, or after Slurm's cancel
_PART_OF_AN_ERROR = re.compile(r"^(?:\[rank\d+\]: ?)?(?:\s|$|Traceback|frame #|\[[WEF]\d{3}|---)|Error")


class Report(NamedTuple):
    """A launcher's line that tells of an end."""

    place: int
    subjects: frozenset[object]  # whose end that is; each can end only once in a run
    ends_all_tasks: bool = False  # the batch script may still go on, and print lines that have no task's label
    ends_the_script: bool = False


def is_ordinary(text: str) -> bool:
    """Says whether a line looks like the output of a job that is running, and not like that of one that is failing."""
    return not _PART_OF_AN_ERROR.search(text)


def _subjects_of(exit_: Exit) -> frozenset[object]:
    names = ("rank", exit_.rank), ("task", exit_.task), (exit_.group, exit_.reporter or None)
    return frozenset(name for name in names if name[-1] is not None)


def ends_of_earlier_runs(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """Gives the place of each earlier run's last report.

    One node may go on for long after another has failed, so output after a failure proves nothing by itself.
    """
    exits = (exit_ for exit_ in summaries.exits if not exit_.is_notice)
    reports = [Report(exit_.place, _subjects_of(exit_), exit_.reporter == "mpirun") for exit_ in exits]
    for cancel in summaries.cancels:
        subjects = frozenset([cancel.of_what] if cancel.of_what else [])
        reports.append(Report(cancel.place, subjects, ends_the_script=cancel.has_reason))
    reports.sort(key=itemgetter(0))
    output = _output_after_each(reports, by_author)
    ends = {*_ends_by_repeats(reports, output, sorted(summaries.starts)), *_ends_by_restarts(summaries, by_author)}
    return sorted({*ends, *_ends_by_later_output(reports, output, max(ends, default=0))})


def _output_after_each(reports: list[Report], by_author: Mapping[Author, AuthorsLines]) -> list[Counter[Author]]:
    """Counts each author's ordinary lines from each report until the next."""
    places, counts = [report.place for report in reports], [Counter[Author]() for _ in reports]
    for author, lines in by_author.items() if reports else ():
        for place, text in lines.after(places[0]):
            if is_ordinary(text):
                counts[bisect.bisect_left(places, place) - 1][author] += 1
    return counts


def _ends_by_repeats(reports: list[Report], output: list[Counter[Author]], starts: list[int]) -> list[int]:
    """A new run shows when torchrun starts again after a report, or when something ends a second time.

    It goes backwards. Between two ends of one thing, the new run begins where there is the most ordinary output.
    """
    ends: list[int] = []
    later: dict[object, int] = {}  # what ends in the run so far, with the index of its report
    index = len(reports) - 1
    while index >= 0:
        place, subjects = reports[index].place, reports[index].subjects
        next_start = bisect.bisect_right(starts, place)
        next_place = reports[index + 1].place if index + 1 < len(reports) else None
        if next_start < len(starts) and (next_place is None or starts[next_start] < next_place):
            ends.append(place)
            later = {}
        if twins := [later[subject] for subject in subjects if subject in later]:
            index = max(range(index, min(twins)), key=lambda candidate: output[candidate].total())
            ends.append(reports[index].place)
            later = {}
        later |= dict.fromkeys(reports[index].subjects, index)
        index -= 1
    return ends


def _ends_by_restarts(summaries: Summaries, by_author: Mapping[Author, AuthorsLines]) -> list[int]:
    """torchrun gives notice of each attempt's failure, but prints a summary only for the last attempt."""
    entries = [exit_ for exit_ in summaries.exits if exit_.rank is not None]
    notices = [exit_ for exit_ in summaries.exits if exit_.is_notice]
    in_summary = {(entry.group, entry.pid) for entry in entries}
    last_notice = {(notice.group, notice.reporter): notice.place for notice in notices}
    last_end = {group: place for place, group in summaries.torchrun_frames} | {one.group: one.place for one in entries}
    last_line = Counter[object]()
    for author, lines in by_author.items():
        last_line[author.group] = max(last_line[author.group], lines.places[-1])
    return [
        notice.place
        for notice in notices
        if (notice.group, notice.pid) not in in_summary
        if notice.place < last_notice[notice.group, notice.reporter]
        # The one line after it may be the heading of torchrun's own traceback, in a log that was cut there.
        or last_end.get(notice.group, 0) < notice.place < last_line[notice.group] - 1
    ]


def _ends_by_later_output(reports: list[Report], output: list[Counter[Author]], start: int) -> list[int]:
    """A new run also shows when a rank prints much after its exit, or after the whole job's end."""
    ends: list[int] = []
    ended: set[object] = set()
    are_tasks_over = is_script_over = False
    for report, counts in zip(reports, output, strict=True):
        if report.place > start:
            ended |= report.subjects
            are_tasks_over |= report.ends_all_tasks
            is_script_over |= report.ends_the_script
            busy = [author for author, count in counts.items() if count > _LATE_LINES]
            if any(
                is_script_over
                or (are_tasks_over and author.task is not None)
                or not ended.isdisjoint({("task", author.task), ("rank", author.rank)})
                for author in busy
            ):
                ends.append(report.place)
                ended, are_tasks_over, is_script_over = set(), False, False
    return ends
