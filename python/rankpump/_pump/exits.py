"""Learns of the ranks' exits, keeps their order, and begins each one's grace. All calls need the pump's lock."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

_GRACE_ALLOWANCE = 1 << 20
_POLL = 0.02


class Exits:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._order = itertools.count(1)
        self._watched: dict[int, RankState] = {}  # by key
        self._polled: list[RankState] = []

    def watch_early(self, member: RankState) -> None:
        """Before the rank is added, so that an exit meanwhile keeps its place in the order."""
        assert member.control
        process = member.control.process
        # A reaped process's pid may be another's by now.
        if process.returncode is None and self._core.engine.watch(member.key, process.pid):
            self._watched[member.key] = member

    def watch(self, member: RankState) -> None:
        if member.exit_order is None and member.key not in self._watched:
            self.watch_early(member)
        if member.key not in self._watched:
            self._poll_for(member)

    def handle(self, key: int) -> None:
        """The engine has seen an exit."""
        self.notice(self._watched.pop(key))

    def notice(self, member: RankState) -> None:
        if member.exit_order is None:
            member.exit_order = next(self._order)
        # `poll` says None while another thread is in the Popen's `wait`.
        if member.attempt.members.get(member.number) is member and not self.reap(member):
            self._poll_for(member)

    def reap(self, member: RankState) -> bool:
        """Says whether the rank has exited."""
        core = self._core
        if member.returncode is not None or not member.control:
            return True
        member.returncode = member.control.poll()
        if member.returncode is None:
            return False
        if member.exit_order is None:
            member.exit_order = next(self._order)
        if not core.closed:
            if not core.stopper.takes_over(member):
                self.begin_grace(member, core.grace)
            core.on_exit(member)
            core.check_ended(member)
        return True

    def begin_grace(self, member: RankState, grace: float | None) -> None:
        keys = [stream.key for stream in member.streams.values() if stream.reason is None]
        if keys and member.control and not self._core.closing:
            member.control.after_exit()
            if grace is not None:
                delay, size = member.control.in_transit
                self._core.engine.end_streams(keys, "grace", grace + delay, _GRACE_ALLOWANCE + size)

    def _poll_for(self, member: RankState) -> None:
        if not self._polled:
            self._core.supervisor.call_later(0, self._poll)
        self._polled.append(member)

    def _poll(self) -> None:
        polled, self._polled = self._polled, []
        self._polled += [member for member in polled if not self.reap(member)]
        if self._polled:
            self._core.supervisor.call_later(_POLL, self._poll)
