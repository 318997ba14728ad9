"""Looks for signs that what was taken for one run is several, where the logs do not prove it."""

from collections.abc import Mapping

from rankpump._diagnosis.code_or_host import cause_of
from rankpump._diagnosis.verdict import was_uncaught
from rankpump._model.evidence import Evidence
from rankpump._otherlogs.reading import LastRun, PlacedLine
from rankpump._otherlogs.runs import STDOUT_BUFFER, is_ordinary
from rankpump._otherlogs.summaries import Exit


def output_after_failure(run: LastRun) -> list[PlacedLine]:
    """Gives the ordinary output that follows the last report of a failure."""
    last_failure = max(run.summaries.failure_places(), default=0)
    of_ranks = (lines for streams in run.of_ranks.values() for lines in streams.values())
    # Where the tasks' lines have labels, a line with none is the batch script's.
    unclaimed = (lines for (_, task), lines in run.unclaimed.items() if task is not None or not run.has_tasks)
    parts = (*of_ranks, *unclaimed) if last_failure else ()
    return sorted(
        line for lines in parts for line in lines if run.follows(line[0], last_failure) and is_ordinary(line[1])
    )


def doubt_about_the_files(run: LastRun) -> str:
    """Says why the files may not all be from one job, or gives ""."""
    if run.may_mix_jobs:
        return "these files seem to be from different jobs, so name only one job's"
    if (count := len(run.torchrun_folders)) > 1:  # only their times tell runs from nodes, and a copy loses those
        return (
            f"torchrun's {count} folders were read as the nodes of one run;"
            f" if they are different runs, name only one, such as {max(run.torchrun_folders)}"
        )
    return ""


def doubt_about_the_run(
    run: LastRun, ranks: Mapping[int, Evidence], exits: Mapping[int, Exit], later_output: list[PlacedLine]
) -> str:
    """Says why no verdict on this run would be certain, or gives ""."""
    own_faults = [
        rank for rank in ranks.values() if rank.ending.fault == "own" and (rank.has_failed or was_uncaught(rank))
    ]
    summaries = {exits[rank.rank].summary_key if rank.rank in exits else None for rank in own_faults}
    is_one_step = len(summaries) == 1 and None not in summaries
    if sum(len(text) for _, text in later_output) > STDOUT_BUFFER:
        return "the log goes on for long after this failure, so the job may have been run again"
    if len({cause_of(rank).error or rank.signal for rank in own_faults}) > 1 and not is_one_step:
        return "several ranks failed by themselves in different ways, perhaps in different steps of the job"
    return ""
