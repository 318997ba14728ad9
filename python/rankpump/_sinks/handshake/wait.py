"""One wait for a handshake's lines. All its methods run on the pump's loop."""

from collections.abc import Callable

from rankpump._sinks.handshake import explain
from rankpump._sinks.host import Host
from rankpump._sinks.line import Line
from rankpump._util.callers import Caller
from rankpump._util.deadline import Deadline
from rankpump._util.steps import Steps, Until


class Wait:
    def __init__(
        self,
        host: Host,
        present_lines: Callable[[], dict[int, Line]],
        marker: explain.Marker,
        ranks: frozenset[int] | None,
        timeout: float | None,
        caller: Caller,
    ) -> None:
        self._host, self._present_lines, self._marker, self._ranks = host, present_lines, marker, ranks
        self._timeout, self._deadline, self._caller = timeout, Deadline(timeout), caller
        self._has_attempt = False  # it has settled on the attempt that the fields below are about
        self._attempt = host.attempt
        self._lines: dict[int, Line] = {}
        self._wanted = set(ranks or ())
        self._pending: list[int] = []  # has every wanted rank whose line has not come
        self._failed: list[int] = []  # the wanted ranks that ended without their line
        self._ends_seen = self._lines_given = 0

    def begin(self) -> None:
        if self._choose_attempt() and not self._wanted:
            raise ValueError("the handshake has no rank to wait for: add the ranks first, or name them with ranks=")

    def all_lines(self) -> Steps[dict[int, Line]]:
        self.begin()
        yield from self._host.wait_for_ranks(Until(self._is_decided, self._deadline), self._caller)
        return self.outcome()

    def next_lines(self) -> Steps[tuple[list[Line], bool]]:
        """The lines that have come since the last call, and whether the wait is over."""
        until = Until(lambda: self._is_decided() or len(self._lines) > self._lines_given, self._deadline)
        yield from self._host.wait_for_ranks(until, self._caller)
        fresh, self._lines_given = list(self._lines.values())[self._lines_given :], len(self._lines)
        return [line for line in fresh if line.rank in self._wanted], self._is_decided() or self._deadline.has_passed()

    def outcome(self) -> dict[int, Line]:
        self._is_decided()
        missing = sorted(self._wanted - self._lines.keys())
        timed_out = not self._failed and not self._host.is_closed
        if not self._has_attempt:
            raise explain.not_started(self._marker, missing, timed_out)
        if missing and timed_out:
            raise explain.timed_out(self._marker, self._attempt, missing, self._timeout or 0)
        if missing:
            raise explain.ended(self._marker, self._attempt, missing, self._failed)
        return {number: self._lines[number] for number in sorted(self._wanted)}

    def _choose_attempt(self) -> bool:
        """Settles which ranks count, unless a job's ranks are yet to start. Says whether that is settled."""
        if self._has_attempt:
            return True
        attempt = self._host.attempt
        is_job = attempt.stage != "open"
        is_changing = self._host.expects_ranks and attempt.stage != "full"
        if is_changing or (is_job and not attempt.numbers and self._ranks is not None):
            return False
        self._has_attempt, self._attempt = True, attempt
        self._lines = {} if attempt.stage == "retired" else self._present_lines()
        self._wanted = set(attempt.numbers if self._ranks is None else self._ranks)
        if is_job:
            self._wanted.intersection_update(attempt.numbers)
        self._pending = list(self._wanted)
        return True

    def _is_decided(self) -> bool:
        if not self._choose_attempt():
            return self._host.is_closed
        while self._pending and self._pending[-1] in self._lines:
            self._pending.pop()
        for number in self._attempt.ended[self._ends_seen :]:
            self._ends_seen += 1
            if number in self._wanted and number not in self._lines:
                self._failed.append(number)
        return not self._pending or bool(self._failed) or self._host.is_closed
