"""Sums up the runs that came before one, such as those that Slurm has requeued."""

import os

from rankpump._logdir.format.paths import RUN_ID
from rankpump._logdir.reading.run import StoredRun, open_run, runs_in
from rankpump._logdir.reading.summary import Summary
from rankpump._os.files import names_in
from rankpump._text.plain import strip_controls

_MOST_RUNS, _MOST_ATTEMPTS = 5, 3


def describe_earlier_runs(path: str, run: StoredRun) -> list[str]:
    """`path` is the one by which the run was opened. It may hold a folder for each run."""
    in_names = (found[0] for name in _names_beside(path, run) if (found := RUN_ID.search(name)))
    ids = sorted(other for other in {*runs_in(run.folder.path), *in_names} if other < run.id and RUN_ID.match(run.id))
    lines = [f"  and {len(ids) - _MOST_RUNS} before those"] * (len(ids) > _MOST_RUNS)
    for other in ids[-_MOST_RUNS:]:
        try:
            summary = Summary(open_run(path, other, tell=lambda problem: None))
        except (OSError, ValueError):
            lines.append(f"  {other}: it cannot be read")
            continue
        reason = summary.job.launcher.scheduler_reason
        lines.append(f"  {other}: {summary.verdict()}" + f" ({reason})" * bool(reason))
        failed = [attempt for attempt in summary.attempts if attempt.diagnosis.outcome in ("failed", "timed out")]
        lines += (f"    {attempt.headline()}" for attempt in failed[-_MOST_ATTEMPTS:])
    return ["earlier runs, which --run ID shows:", *map(strip_controls, lines)] if lines else []


def _names_beside(path: str, run: StoredRun) -> list[str]:
    """Lists the folder of runs that the user has named, if it is not the run's own."""
    is_folder_of_runs = os.path.isdir(path) and not os.path.samefile(path, run.folder.path)
    return names_in(path) if is_folder_of_runs else []
