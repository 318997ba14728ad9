"""Draws a run as SVG: a row for each rank or band of ranks, against time, with output, silence, exits and restarts."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from html import escape

from rankpump._logdir.reading.job_evidence import exited_at
from rankpump._logdir.reading.moments import clock
from rankpump._logdir.reading.summary import AttemptSummary, Summary
from rankpump._model.evidence import Evidence
from rankpump._model.time_index import LONGEST_ENTRY, TICKS_PER_SECOND
from rankpump._util import ranges

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 86, 24, 24, 26
_COLUMNS = 200
_MOST_BANDS, _MOST_ALONE = 32, 8  # rows for bands of ranks, and for ranks at fault, which get their own
_MOST_ATTEMPTS = 50  # the last so many get their ranks' ends drawn
_STEPS = (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_MOST_LABELS = 9

MARKS = {"failed": "✕", "victim": "▲", "stopped": "■", "succeeded": "●"}
_SHAPES = {
    "failed": "m-4.5 -4.5l9 9m0 -9l-9 9",
    "victim": "m0 -4.5l4.5 8h-9z",
    "stopped": "m-3.5 -3.5h7v7h-7z",
    "succeeded": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
}


class Timeline:
    def __init__(self, summary: Summary) -> None:
        self._summary, self._start = summary, summary.start
        self._length = max(summary.end - summary.start, 0.1)
        self._alone = _ranks_at_fault(summary.attempts)
        self._rows = _rows(
            sorted({rank for attempt in summary.attempts for rank in attempt.diagnosis.ranks}), self._alone
        )
        self._row_height = max(14, min(30, 420 // max(1, len(self._rows))))
        self._bottom = _TOP + self._row_height * len(self._rows)

    def svg(self) -> str:
        attempts, output = self._summary.attempts[-_MOST_ATTEMPTS:], self._output()
        parts = list(self._axis())
        for index, row in enumerate(self._rows):
            y = _TOP + index * self._row_height
            style = "label fault" if row[0] in self._alone else "label"
            name = f"rank {row[0]}" if len(row) == 1 else f"{row[0]}&#8211;{row[-1]}"
            parts.append(f'<text class="{style}" x="{_LEFT - 8}" y="{y + self._row_height / 2 + 4}">{name}</text>')
            parts += (bar for attempt in attempts for bar in self._life(attempt, row, y))
            parts += self._printing([output[rank] for rank in row], y)
            parts += (mark for attempt in attempts for mark in self._ends(attempt, row, y))
        parts += self._restarts(attempts)
        size = f'viewBox="0 0 {_WIDTH} {self._bottom + _BOTTOM}"'
        return "\n".join([f'<svg {size} role="img" aria-label="ranks against time">', *parts, "</svg>"])

    def _x(self, when: float) -> float:
        share = min(max((when - self._start) / self._length, 0), 1)
        return round(_LEFT + share * (_WIDTH - _LEFT - _RIGHT), 1)

    def _output(self) -> dict[int, bytearray]:
        """Finds the columns in which each rank printed. It is the one thing here that reads the whole index."""
        run, columns = self._summary.run, defaultdict[int, bytearray](lambda: bytearray(_COLUMNS))
        first, per_tick = self._start * TICKS_PER_SECOND, _COLUMNS / (self._length * TICKS_PER_SECOND)
        for place, launcher in enumerate(run.launchers):
            by_log = {number: columns[log.rank.rank] for number, log in launcher.logs.items()}
            for tick, _, _, number, packed in run.times(place).forward() if run.has_times(launcher) else ():
                if packed & LONGEST_ENTRY and number in by_log:
                    by_log[number][min(max(int((tick - first) * per_tick), 0), _COLUMNS - 1)] = 1
        return columns

    def _bar(self, style: str, start: float, end: float, y: int) -> str:
        size = f'width="{max(self._x(end) - self._x(start), 1):.1f}" height="{self._row_height - 4}"'
        return f'<rect class="{style}" x="{self._x(start)}" y="{y + 2}" {size}/>'

    def _life(self, attempt: AttemptSummary, row: list[int], y: int) -> Iterator[str]:
        starts, ends = [], []
        for launcher, record in self._summary.run.records_of(attempt.number).items():
            for rank in record.ranks.keys() & row:
                starts.append(record.ranks[rank].time)
                last = self._summary.end if launcher.state == "running" else launcher.last_sign
                ends.append(exited_at(record.exits[rank]) if rank in record.exits else last)
        if starts:
            yield self._bar("silent", min(starts), max(ends), y)

    def _printing(self, ranks: list[bytearray], y: int) -> Iterator[str]:
        """Draws when a row's ranks printed. A band is paler where only some of them did."""
        styles = ("" if not any(column) else "output" if all(column) else "some" for column in zip(*ranks, strict=True))
        done, step = 0, self._length / _COLUMNS
        for style, alike in itertools.groupby(styles):
            start, done = done, done + len(list(alike))
            if style:
                yield self._bar(style, self._start + start * step, self._start + done * step, y)

    def _ends(self, attempt: AttemptSummary, row: list[int], y: int) -> Iterator[str]:
        """Draws a mark for each way in which ranks of the row ended, at the first such end, the gravest on top."""
        kinds: dict[str, list[tuple[float, Evidence]]] = defaultdict(list)
        for record in self._summary.run.records_of(attempt.number).values():
            for number in record.exits.keys() & row:
                if (rank := attempt.diagnosis.ranks[number]).returncode is not None:
                    kinds[_kind_of_end(rank)].append((exited_at(record.exits[number]), rank))
        for kind in filter(kinds.__contains__, reversed(MARKS)):
            when, first = min(kinds[kind], key=lambda end: end[0])
            who = ranges.name_ranks(rank.rank for _, rank in kinds[kind])
            how = first.describe_exit()
            title = escape(f"{who}: {kind}, from {clock(when)}; {how}")
            place = f"M{self._x(when)} {y + self._row_height / 2}"
            yield f'<path class="mark {kind}" d="{place}{_SHAPES[kind]}"><title>{title}</title></path>'

    def _restarts(self, attempts: list[AttemptSummary]) -> Iterator[str]:
        free_from = 0.0  # a name is left out where it would run into the one before
        for attempt in attempts if len(self._summary.attempts) > 1 else ():
            x = self._x(attempt.start or self._start)
            yield f'<path class="restart" d="M{x} {_TOP - 18}V{self._bottom}"/>'
            if free_from <= x <= _WIDTH - 70:
                free_from = x + 74
                yield f'<text x="{x + 4}" y="{_TOP - 8}">attempt {attempt.number}</text>'

    def _axis(self) -> Iterator[str]:
        days = 86400 * math.ceil(self._length / 86400 / _MOST_LABELS)
        step = next((step for step in _STEPS if self._length / step <= _MOST_LABELS), days)
        zone = time.localtime(self._start).tm_gmtoff
        first = math.ceil((self._start + zone) / step) * step - zone
        for when in (first + index * step for index in range(_MOST_LABELS + 1)):
            if when <= self._start + self._length:
                form = "%m-%d %H:%M" if self._length > 86400 else "%H:%M" if step >= 60 else "%H:%M:%S"
                seconds, hundredths = divmod(round(when * 100), 100)
                name = time.strftime(form, time.localtime(seconds)) + f".{hundredths:02}" * (step < 1)
                yield f'<path class="grid" d="M{self._x(when)} {_TOP}V{self._bottom + 4}"/>'
                yield f'<text class="time" x="{self._x(when)}" y="{self._bottom + 18}">{name}</text>'


def _kind_of_end(rank: Evidence) -> str:
    if rank.has_failed:
        return "victim" if rank.ending.peer_failure else "failed"
    return "stopped" if rank.stopped else "succeeded"


def _ranks_at_fault(attempts: list[AttemptSummary]) -> list[int]:
    """The culprits of the last attempts, and the other ranks that failed by themselves if those are few."""
    culprits = [attempt.diagnosis.culprit.rank for attempt in reversed(attempts) if attempt.diagnosis.culprit]
    last_ranks = attempts[-1].diagnosis.ranks.values() if attempts else ()
    failed = [rank.rank for rank in last_ranks if rank.has_failed and not rank.ending.peer_failure]
    return list(dict.fromkeys(culprits + failed * (len(failed) <= _MOST_ALONE)))[:_MOST_ALONE]


def _rows(ranks: list[int], alone: list[int]) -> list[list[int]]:
    size = 1 << max(0, math.ceil(math.log2(max(len(ranks), 1) / _MOST_BANDS)))  # a power of two, like a node's ranks
    keyed = itertools.groupby(enumerate(ranks), lambda pair: (pair[0] // size, pair[1] if pair[1] in alone else None))
    return [[rank for _, rank in row] for _, row in keyed]
