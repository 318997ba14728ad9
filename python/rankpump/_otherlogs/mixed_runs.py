"""Looks for signs that what was taken for one run is several, where the logs do not prove it."""

from collections.abc import Mapping

from rankpump._diagnosis.code_or_host import cause_of
from rankpump._diagnosis.verdict import was_uncaught
from rankpump._model.evidence import Evidence
from rankpump._otherlogs.reading import LastRun, PlacedLine
from rankpump._otherlogs.runs import is_ordinary

_TORCHRUNS_BUFFER = 8192  # so much of the ranks' stdout can come after its summary


def sequel_of(run: LastRun) -> list[PlacedLine]:
    """Gives the ordinary output that follows the last report of a failure."""
    last_failure = max((exit_.place for exit_ in run.summaries.exits if not exit_.is_stop), default=0)
    of_ranks = (lines for streams in run.of_ranks.values() for lines in streams.values())
    parts = (*of_ranks, *run.unclaimed.values()) if last_failure else ()
    return sorted(
        line for lines in parts for line in lines if run.follows(line[0], last_failure) and is_ordinary(line[1])
    )


def doubts_about_the_run(run: LastRun, ranks: Mapping[int, Evidence], sequel: list[PlacedLine]) -> dict[int, str]:
    """Gives, for each rank, why a verdict against it would not be certain."""
    own_faults = (
        rank for rank in ranks.values() if rank.ending.fault == "own" and (rank.has_failed or was_uncaught(rank))
    )
    if run.may_mix_jobs:
        doubt = "these files seem to be from different jobs, so name only one job's"
    elif sum(len(text) for _, text in sequel) > _TORCHRUNS_BUFFER:
        doubt = "much output came after it"
    elif len({cause_of(rank).error or rank.signal for rank in own_faults}) > 1:
        doubt = "several ranks failed by themselves in different ways, perhaps in different steps of the job"
    else:
        return {}
    return dict.fromkeys(ranks, doubt)
