"""Says of a job that is still running how long its ranks have been silent, and what they last printed."""

import bisect
import contextlib
from collections import defaultdict
from typing import NamedTuple

from rankpump._diagnosis.quoting import last_lines
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.moments import length
from rankpump._logdir.reading.record import LauncherRecord
from rankpump._logdir.reading.run import StoredRun
from rankpump._model.evidence import TAIL_SIZE
from rankpump._text.plain import mask_numbers, strip_controls
from rankpump._util.ranges import name_ranks

_MOST_GROUPS = 6
_STEPS = (10, 60, 600, 3600, 6 * 3600)  # in seconds; silences between the same two of these count as alike


class _LastOutput(NamedTuple):
    rank: int
    silence: float
    line: str | None  # None if it has printed nothing


def describe_silences(run: StoredRun) -> list[str]:
    """Groups the running ranks by their silence and their last line. The longest silence comes first."""
    attempt = run.last_attempt()
    groups: dict[object, list[_LastOutput]] = defaultdict(list)
    for launcher, record in run.records_of(attempt).items():
        for rank in record.ranks.keys() - record.exits.keys() if launcher.state == "running" else ():
            if launcher.logs_of(attempt, rank):
                last = _last_output(launcher, attempt, rank)
                groups[bisect.bisect(_STEPS, last.silence), last.line and mask_numbers(last.line)].append(last)
    ordered = sorted(groups.values(), key=lambda group: (group[0].line is None, -group[0].silence))
    lines = [_describe(group) for group in ordered[:_MOST_GROUPS]]
    if rest := [last for group in ordered[_MOST_GROUPS:] for last in group]:
        lines.append(f"{name_ranks(last.rank for last in rest)}: other last lines, or none")
    return lines


def _describe(group: list[_LastOutput]) -> str:
    who, latest = name_ranks(last.rank for last in group), min(group, key=lambda last: last.silence)
    if latest.line is None:
        return f"{who}: nothing printed in {length(latest.silence)}"
    return f"{who}: silent for {length(latest.silence)}, after: {strip_controls(latest.line)}"


def _last_output(launcher: LauncherRecord, attempt: int, rank: int) -> _LastOutput:
    printed = []
    for log in launcher.logs_of(attempt, rank):
        reader = LogReader(launcher, log, 0)
        with contextlib.suppress(OSError):
            if lines := last_lines(reader.read_end(min(TAIL_SIZE, reader.size() - log.offset)), 1):
                printed.append((reader.written_at(), lines[0]))
    when, line = max(printed, default=(launcher.attempts[attempt].ranks[rank].time, None))
    return _LastOutput(rank, max(0.0, launcher.now() - when), line)
