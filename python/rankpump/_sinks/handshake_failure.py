"""Explains why a handshake's lines did not come."""

import re

from rankpump._diagnosis.quoting import last_lines
from rankpump._model.outcome import JobEvidence
from rankpump._state.attempt import Attempt
from rankpump._text.escapes import visible
from rankpump._util.ranges import name_ranks

_MOST_QUOTED = 4


def explain(
    marker: str | re.Pattern[str], attempt: Attempt, missing: list[int], failed: list[int], timeout: float | None
) -> list[str]:
    """Gives the message's lines. Ranks in `failed` ended without theirs. `timeout` is given if it has run out."""
    quoted, diagnosis = repr(getattr(marker, "pattern", marker)), attempt.diagnosis()
    job = diagnosis.job
    if timeout is not None:
        headline = f"{name_ranks(missing)} did not print {quoted} within {timeout:g} s"
        return [headline, *_describe(job, missing), *_likely_cause(marker, attempt, job, missing)]
    if failed and (blamed := diagnosis.blamed) and not blamed.stopped and blamed.rank not in missing:
        return [diagnosis.report(), f"{name_ranks(missing)} had not printed {quoted} yet"]
    lines = [f"{name_ranks(failed or missing)} ended before printing {quoted}", *_describe(job, failed or missing)]
    if failed and (others := set(missing) - set(failed)):
        lines.append(f"{name_ranks(others)} had not printed it yet")
    return lines


def _describe(job: JobEvidence, numbers: list[int]) -> list[str]:
    """The fate and the last output of a few of these ranks. Those that exited by themselves come first."""

    def blame_order(number: int) -> tuple[bool, int]:
        return (job.ranks[number].stopped, job.ranks[number].exit_order) if number in job.ranks else (True, 0)

    count = 5 if len(numbers) == 1 else 2
    quoted = sorted(numbers, key=blame_order)[:_MOST_QUOTED]
    return [line for number in quoted for line in _describe_rank(job, number, count)]


def _describe_rank(job: JobEvidence, number: int, count: int) -> list[str]:
    if number not in job.ranks:
        return [f"  rank {number} was never added"]
    rank, fate = job.ranks[number], ""
    if rank.returncode is not None:
        fate = " was stopped;" if rank.stopped else f": {rank.describe_exit()};"
    tails = {name: receipt.tail for name, receipt in rank.receipts().items()}
    quotes = [f"    {name}: {line}" for name, tail in tails.items() for line in last_lines(tail, count)]
    return [f"  {rank.describe()}{fate} {'printed last:' if quotes else 'printed nothing'}", *quotes]


def _likely_cause(marker: str | re.Pattern[str], attempt: Attempt, job: JobEvidence, missing: list[int]) -> list[str]:
    ranks = [job.ranks[number] for number in missing if number in job.ranks]
    unfinished = [receipt.tail.rpartition(b"\n")[2] for rank in ranks for receipt in rank.receipts().values()]
    pattern = re.compile(re.escape(marker)) if isinstance(marker, str) else marker
    if any(text and pattern.search(visible(text).decode(errors="replace")) for text in unfinished):
        return ["The marker has come, but no newline after it."]
    if absent := [path for rank in ranks for path in attempt.ranks[rank.rank].absent_files()]:
        return [f"{absent[0]} does not exist" + (f", nor do {len(absent) - 1} more files." if absent[1:] else ".")]
    if not ranks:
        return []
    return [
        "If it was printed, buffering is the likely cause: a program holds output back when its stdout is a pipe "
        "or a file.",
        "Flush after the marker (rankpump.announce does), or start the rank on a pty (pty=True, --pty).",
    ]
