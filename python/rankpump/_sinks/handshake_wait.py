"""One wait for the marked lines of a `Handshake`."""

import re
from collections.abc import Callable

from rankpump._model.errors import HandshakeError
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.line import Line
from rankpump._state.arrivals import Arrivals
from rankpump._util.waiting import Deadline, Steps, UntilRead

Marker = str | re.Pattern[str]


class HandshakeWait:
    """One wait for the lines. All its methods run on the pump's loop."""

    def __init__(
        self,
        pump: PumpAccess,
        present_lines: Callable[[], Arrivals[Line]],
        marker: Marker,
        ranks: frozenset[int | str] | None,
        timeout: float | None,
    ) -> None:
        self._pump, self._present_lines, self._marker, self._ranks = pump, present_lines, marker, ranks
        self._timeout, self._deadline = timeout, Deadline(timeout)
        self._has_attempt = False  # it has settled on the attempt that the fields below are about
        self._attempt = pump.table.attempt
        self._latched: Arrivals[Line] = Arrivals()  # shared with the sink, which removes a forgotten rank's line
        self._lines: dict[int, Line] = {}
        self._wanted = {key for key in ranks or () if isinstance(key, int)}
        self._labels = {key for key in ranks or () if isinstance(key, str)}  # wanted, and no rank has them yet
        self._pending: list[int] = []  # has every wanted rank whose line has not come
        self._failed: list[int] = []  # the wanted ranks that ended without their line
        self._ends_seen = self._lines_seen = self._lines_given = 0

    def begin(self) -> None:
        if self._choose_attempt() and not (self._wanted or self._labels):
            raise ValueError("the handshake has no rank to wait for: add the ranks first, or name them with ranks=")

    def all_lines(self) -> Steps[dict[int, Line]]:
        self.begin()
        yield UntilRead(self._is_decided, self._deadline, self._pump.only_rank)
        return self.outcome()

    def next_lines(self) -> Steps[tuple[list[Line], bool]]:
        """The lines that have come since the last call, and whether the wait is over."""
        yield UntilRead(
            lambda: self._is_decided() or len(self._lines) > self._lines_given, self._deadline, self._pump.only_rank
        )
        fresh, self._lines_given = list(self._lines.values())[self._lines_given :], len(self._lines)
        return [line for line in fresh if line.rank in self._wanted], self._is_decided() or self._deadline.has_passed()

    def outcome(self) -> dict[int, Line]:
        self._is_decided()
        undecided = self._wanted.difference(self._lines, self._failed)
        self._wanted -= {number for number in undecided if self._was_forgotten(number)}
        if (missing := sorted(self._wanted - self._lines.keys())) or self._labels or not self._has_attempt:
            timed_out = not self._failed and not self._pump.loop.is_closed
            error = HandshakeError("\n".join(self._explain(missing, timed_out)))
            error.missing, error.timed_out = missing, timed_out
            raise error
        return {number: self._lines[number] for number in sorted(self._wanted)}

    def _explain(self, missing: list[int], timed_out: bool) -> list[str]:
        from rankpump._sinks.handshake_failure import explain  # deferred, like the report that it quotes

        if not self._has_attempt:
            marker = getattr(self._marker, "pattern", self._marker)
            return [f"the job's ranks had not started, so none has printed {marker!r}"]
        timeout = (self._timeout or 0) if timed_out else None
        lines = explain(self._marker, self._attempt, missing, self._failed, timeout) if missing else []
        return lines + [f"no rank with the label {label!r} was added" for label in sorted(self._labels)]

    def _choose_attempt(self) -> bool:
        """Settles which ranks count, unless a job's ranks are yet to start. Says whether that is settled."""
        if self._has_attempt:
            return True
        attempt = self._pump.table.attempt
        is_job = attempt.stage != "open"
        is_changing = self._pump.table.expects_ranks and attempt.stage != "full"
        if is_changing or (is_job and not attempt.ranks and self._ranks is not None):
            return False
        self._has_attempt, self._attempt = True, attempt
        self._latched = Arrivals() if attempt.stage == "retired" else self._present_lines()
        if self._ranks is None:
            self._wanted = set(attempt.ranks)
        if is_job:
            self._wanted.intersection_update(attempt.ranks)
            self._labels = set(filter(attempt.numbers_of, self._labels))
        self._pending = list(self._wanted)
        return True

    def _was_forgotten(self, number: int) -> bool:
        """Says whether a rank no longer counts. One that is named in `ranks` may be added again, so it does."""
        return self._ranks is None and number not in self._attempt.ranks

    def _is_decided(self) -> bool:
        if not self._choose_attempt():
            return self._pump.loop.is_closed
        for label in list(filter(self._attempt.numbers_of, self._labels)):
            self._labels.remove(label)
            self._wanted.update(self._attempt.numbers_of(label))
            self._pending += self._attempt.numbers_of(label)
        self._lines |= {number: self._latched[number] for number in self._latched.since(self._lines_seen)}
        while self._pending and (self._pending[-1] in self._lines or self._was_forgotten(self._pending[-1])):
            self._pending.pop()
        ended = self._attempt.ended.since(self._ends_seen)
        self._failed += (number for number in ended if number in self._wanted and number not in self._lines)
        self._lines_seen, self._ends_seen = self._latched.count, self._attempt.ended.count
        return not (self._pending or self._labels) or bool(self._failed) or self._pump.loop.is_closed
