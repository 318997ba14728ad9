"""Warns of ranks that have gone silent while others print: the usual sign of a stuck collective."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from rankpump._results.report import last_line
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

_MOST_QUOTED = 4
_SHORTEST_CHECK = 0.05


class SilenceWatch:
    def __init__(self, core: Core, limit: float) -> None:
        self._core, self._attempt, self._limit = core, core.attempt, limit
        self._warned_at: dict[RankState, int] = {}  # bytes read at the warning: one for each silence
        self._check_later()

    def _check_later(self) -> None:
        self._core.supervisor.call_later(max(self._limit / 4, _SHORTEST_CHECK), self._check)

    def _check(self) -> None:
        states = {}
        for member in self._attempt.members.values():
            if member.is_running and not member.stopped:
                receipts = [stream.inspect(0) for stream in member.streams.values()]
                states[member] = sum(receipt[0] for receipt in receipts), min(receipt[1] for receipt in receipts)
        if not states:
            return
        self._check_later()
        # Half the limit: ranks that pause together must not be told apart by which of them crosses it first.
        if not any(count and idle < self._limit / 2 for count, idle in states.values()):
            return
        quiet = {member: state for member, state in states.items() if self._warned_at.get(member) != state[0]}
        longest = max((idle for _, idle in quiet.values()), default=0)
        if longest >= self._limit * 1.25 or (longest >= self._limit and not self._others_are_close(quiet)):
            silent = [member for member, (_, idle) in quiet.items() if idle >= self._limit]
            self._warned_at.update((member, states[member][0]) for member in silent)
            self._warn(silent)

    def _others_are_close(self, quiet: dict[RankState, tuple[int, float]]) -> bool:
        """Those would be silent by the next check, and belong in the same warning."""
        return any(self._limit * 0.75 <= idle < self._limit for _, idle in quiet.values())

    def _warn(self, silent: list[RankState]) -> None:
        by_line: dict[str | None, list[int]] = defaultdict(list)
        for member in silent:
            by_line[last_line(member.result())].append(member.number)
        lines = [f"{name_ranks(member.number for member in silent)}: silent for {self._limit:g} s while others print"]
        kinds = sorted(by_line.items(), key=lambda kind: len(kind[1]))  # the odd one out is the one to look at
        for line, numbers in kinds[:_MOST_QUOTED]:
            quote = "nothing printed yet" if line is None else f"last line: {line}"
            lines.append(f"  {name_ranks(numbers)}: {quote}")
        if others := [number for _, numbers in kinds[_MOST_QUOTED:] for number in numbers]:
            lines.append(f"  {name_ranks(others)}: other last lines")
        self._core.notices.warn("\n".join(lines))
