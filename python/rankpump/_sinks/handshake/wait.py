"""One wait for a handshake's lines, and the explanation when they do not come."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankpump._pump import waiting
from rankpump._pump.waiters import Condition
from rankpump._results.errors import HandshakeError
from rankpump._util.deadline import Deadline
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._sinks.handshake.sink import Handshake
    from rankpump._sinks.line import Line

_MOST_QUOTED = 4


class Wait:
    def __init__(self, sink: Handshake, timeout: float | None, caller: waiting.Caller) -> None:
        self.core = sink._bound()
        self.deadline = Deadline(timeout)
        self.is_decided: Condition = waiting.minding_sinks(self.core, self._is_decided, caller)
        self._sink, self._marker, self._timeout = sink, sink._marker, timeout
        self._has_begun = False
        self._attempt = self.core.attempt
        self._lines: dict[int, Line] = {}
        self._wanted = set(sink._ranks or ())
        self._pending: list[int] = []
        self._ends_seen = 0
        self._failed: list[int] = []
        with self.core.monitor.lock:
            if self._begin() and not self._wanted:
                raise ValueError("the handshake has no rank to wait for: add the ranks first, or name them with ranks=")

    def _begin(self) -> bool:
        """Settles which ranks count. While a job is changing its ranks, that has to wait for the new ones."""
        core, ranks = self.core, self._sink._ranks
        is_changing = core.more_to_come and (core.attempt.is_retired or not core.attempt.has_all_ranks)
        if not self._has_begun and not is_changing and (core.attempt.members or ranks is None or not core.is_job):
            self._has_begun, self._attempt = True, core.attempt
            self._lines = {} if core.attempt.is_retired else self._sink._lines
            self._wanted = set(core.attempt.members if ranks is None else ranks)
            if core.is_job:
                self._wanted &= core.attempt.members.keys()
            self._pending = list(self._wanted)
        return self._has_begun

    def as_completed(self) -> Iterator[Line]:
        seen, is_last = 0, False
        while not is_last:
            self.core.monitor.wait(lambda: len(self._lines) > seen or self.is_decided(), self.deadline)  # noqa: B023
            with self.core.monitor.lock:
                fresh, is_last = list(self._lines.values())[seen:], self._is_decided() or self.deadline.left() == 0
            seen += len(fresh)
            yield from (line for line in fresh if line.rank in self._wanted)
        self.outcome()

    def outcome(self) -> dict[int, Line]:
        with self.core.monitor.lock:
            self._is_decided()
            if (missing := sorted(self._wanted - self._lines.keys())) or not self._has_begun:
                raise self._error(missing)
            return {number: self._lines[number] for number in sorted(self._wanted)}

    def _is_decided(self) -> bool:
        if not self._begin():
            return self.core.closed
        while self._pending and self._pending[-1] in self._lines:
            self._pending.pop()
        for member in self._attempt.ended[self._ends_seen :]:
            self._ends_seen += 1
            if member.number in self._wanted and member.number not in self._lines:
                self._failed.append(member.number)
        return not self._pending or bool(self._failed) or self.core.closed

    def _error(self, missing: list[int]) -> HandshakeError:
        marker = repr(getattr(self._marker, "pattern", self._marker))
        timed_out = not self._failed and not self.core.closed
        blamed = self._attempt.blamed()
        if not self._has_begun:
            lines = [f"the job's ranks had not started, so none has printed {marker}"]
        elif blamed and not blamed.stopped and blamed.number not in missing and self._failed:
            lines = [self._attempt.result({}).report(), f"{name_ranks(missing)} had not printed {marker} yet"]
        elif timed_out:
            lines = [f"{name_ranks(missing)} did not print {marker} within {self._timeout or 0:g} s"]
        else:
            lines = [f"{name_ranks(self._failed or missing)} ended before printing {marker}"]
        if self._has_begun and len(lines) == 1:
            lines += self._details(missing, timed_out)
        error = HandshakeError("\n".join(lines))
        error.missing, error.timed_out = missing, timed_out
        return error

    def _details(self, missing: list[int], timed_out: bool) -> Iterator[str]:
        quoted = sorted(self._failed or missing, key=self._blame_order)
        for number in quoted[:_MOST_QUOTED]:
            yield from self._describe(number, 5 if len(quoted) == 1 else 2)
        if self._failed and (others := set(missing) - set(self._failed)):
            yield f"{name_ranks(others)} had not printed it yet"
        if timed_out and (cause := self._likely_cause(missing)):
            yield cause

    def _blame_order(self, number: int) -> tuple[bool, int]:
        member = self._attempt.members.get(number)
        return (member.stopped, member.exit_order or 0) if member else (True, 0)

    def _describe(self, number: int, count: int) -> list[str]:
        from rankpump._results.report import describe_exit, last_lines, name_rank

        if number not in self._attempt.members:
            return [f"  rank {number} was never added"]
        rank = self._attempt.members[number].result()
        fate = (
            ""
            if rank.returncode is None
            else " was stopped;"
            if rank.stopped
            else f": {describe_exit(rank.returncode)};"
        )
        quotes = [
            f"    {name}: {line}" for name, receipt in rank._receipts() for line in last_lines(receipt.tail, count)
        ]
        return [f"  {name_rank(rank)}{fate} {'printed last:' if quotes else 'printed nothing'}", *quotes]

    def _likely_cause(self, missing: list[int]) -> str | None:
        members = [self._attempt.members[number] for number in missing if number in self._attempt.members]
        unfinished = [stream.receipt().tail.rpartition(b"\n")[2] for m in members for stream in m.streams.values()]
        pattern = re.compile(re.escape(self._marker)) if isinstance(self._marker, str) else self._marker
        if any(text and pattern.search(text.decode(errors="replace")) for text in unfinished):
            return "The marker has come, but no newline after it."
        files = [stream.followed for member in members for stream in member.streams.values() if stream.followed]
        if absent := [file.path for file in files if not file.has_appeared]:
            return f"{absent[0]} does not exist" + (f", nor do {len(absent) - 1} more files." if absent[1:] else ".")
        if not members:
            return None
        return (
            "If it was printed, buffering is the likely cause: a program holds output back when its stdout is a pipe "
            "or a file.\nFlush after the marker (rankpump.announce does), or start the rank on a pty (pty=True, --pty)."
        )
