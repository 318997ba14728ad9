"""Explains why a handshake's lines did not come."""

import re

from rankpump._diagnosis.quoting import last_lines
from rankpump._diagnosis.report import name_rank
from rankpump._model.exit_codes import describe_exit
from rankpump._results.result import Result
from rankpump._state.attempt import Attempt
from rankpump._text.escapes import visible
from rankpump._util.ranges import name_ranks

_MOST_QUOTED = 4


def explain(
    marker: str | re.Pattern[str], attempt: Attempt, missing: list[int], failed: list[int], timeout: float | None
) -> list[str]:
    """The ranks in `failed` ended without their line. `timeout` is given if it has run out."""
    quoted, result = repr(getattr(marker, "pattern", marker)), attempt.result()
    if timeout is not None:
        headline = f"{name_ranks(missing)} did not print {quoted} within {timeout:g} s"
        return [headline, *_describe(result, missing), *_likely_cause(marker, attempt, result, missing)]
    if failed and (blamed := result._blamed) and not blamed.stopped and blamed.rank not in missing:
        return [result.report(), f"{name_ranks(missing)} had not printed {quoted} yet"]
    lines = [f"{name_ranks(failed or missing)} ended before printing {quoted}", *_describe(result, failed or missing)]
    if failed and (others := set(missing) - set(failed)):
        lines.append(f"{name_ranks(others)} had not printed it yet")
    return lines


def _describe(result: Result, numbers: list[int]) -> list[str]:
    """The fate and the last output of a few of these ranks. Those that exited by themselves come first."""

    def blame_order(number: int) -> tuple[bool, int]:
        return (result[number].stopped, result[number]._exit_order) if number in result else (True, 0)

    count = 5 if len(numbers) == 1 else 2
    quoted = sorted(numbers, key=blame_order)[:_MOST_QUOTED]
    return [line for number in quoted for line in _describe_rank(result, number, count)]


def _describe_rank(result: Result, number: int, count: int) -> list[str]:
    if number not in result:
        return [f"  rank {number} was never added"]
    rank, fate = result[number], ""
    if rank.returncode is not None:
        fate = " was stopped;" if rank.stopped else f": {describe_exit(rank.returncode)};"
    quotes = [f"    {name}: {line}" for name, receipt in rank._receipts() for line in last_lines(receipt.tail, count)]
    return [f"  {name_rank(rank)}{fate} {'printed last:' if quotes else 'printed nothing'}", *quotes]


def _likely_cause(marker: str | re.Pattern[str], attempt: Attempt, result: Result, missing: list[int]) -> list[str]:
    ranks = [result[number] for number in missing if number in result]
    unfinished = [receipt.tail.rpartition(b"\n")[2] for rank in ranks for _, receipt in rank._receipts()]
    pattern = re.compile(re.escape(marker)) if isinstance(marker, str) else marker
    if any(text and pattern.search(visible(text).decode(errors="replace")) for text in unfinished):
        return ["The marker has come, but no newline after it."]
    if absent := [path for rank in ranks for path in attempt.absent_files(rank.rank)]:
        return [f"{absent[0]} does not exist" + (f", nor do {len(absent) - 1} more files." if absent[1:] else ".")]
    if not ranks:
        return []
    return [
        "If it was printed, buffering is the likely cause: a program holds output back when its stdout is a pipe "
        "or a file.",
        "Flush after the marker (rankpump.announce does), or start the rank on a pty (pty=True, --pty).",
    ]
