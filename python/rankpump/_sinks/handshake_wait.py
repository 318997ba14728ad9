"""One wait for a handshake's lines, and the explanation when they do not come."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankpump import _waiting
from rankpump._errors import HandshakeError
from rankpump._monitor import Condition, Deadline
from rankpump._ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._line import Line
    from rankpump._sinks.handshake import Handshake

_MOST_QUOTED = 4


class Wait:
    def __init__(self, sink: Handshake, timeout: float | None, caller: _waiting.Caller) -> None:
        self.core = sink._bound()
        self.deadline = Deadline(timeout)
        self.is_decided: Condition = _waiting.minding_sinks(self.core, self._is_decided, caller)
        self._marker, self._timeout = sink._marker, timeout
        with self.core.monitor.lock:
            self._attempt, self._lines = self.core.attempt, sink._lines
            self._wanted = set(self._attempt.members if sink._ranks is None else sink._ranks)
        if not self._wanted:
            raise ValueError("the handshake has no rank to wait for: add the ranks first, or name them with ranks=")
        self._pending = list(self._wanted)
        self._ends_seen = 0
        self._failed: list[int] = []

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
            if missing := sorted(self._wanted - self._lines.keys()):
                raise self._error(missing)
            return {number: self._lines[number] for number in sorted(self._wanted)}

    def _is_decided(self) -> bool:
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
        if timed_out:
            lines = [f"{name_ranks(missing)} did not print {marker} within {self._timeout or 0:g} s"]
        else:
            lines = [f"{name_ranks(self._failed or missing)} ended before printing {marker}"]
        quoted = sorted(self._failed or missing, key=self._blame_order)
        for number in quoted[:_MOST_QUOTED]:
            lines += self._describe(number, 5 if len(quoted) == 1 else 2)
        if self._failed and (others := set(missing) - set(self._failed)):
            lines.append(f"{name_ranks(others)} had not printed it yet")
        if timed_out and (cause := self._likely_cause(missing)):
            lines.append(cause)
        error = HandshakeError("\n".join(lines))
        error.missing, error.timed_out = missing, timed_out
        return error

    def _blame_order(self, number: int) -> tuple[bool, int]:
        member = self._attempt.members.get(number)
        return (member.stopped, member.exit_order or 0) if member else (True, 0)

    def _describe(self, number: int, count: int) -> list[str]:
        from rankpump._report import describe_exit, last_lines, name_rank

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
        if not members:
            return None
        return (
            "If it was printed, buffering is the likely cause: a program holds output back when its stdout is a pipe "
            "or a file.\nFlush after the marker (rankpump.announce does), or start the rank on a pty (pty=True, --pty)."
        )
