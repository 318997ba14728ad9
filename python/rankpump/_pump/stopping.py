"""Stops ranks: asks them to end, goes on reading, and kills what is left at the deadline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from rankpump._os.process import with_survivors
from rankpump._util.deadline import Deadline

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

_SURVIVOR_CHECK = 0.02
_DYING_TIME = 1.0  # a killed process can hang in a driver; its descendants are not waited for beyond this
_UNKILLABLE_AFTER = 10.0


class Stopper:
    """A rank is being stopped until it has exited and its group is empty. Only then does its grace begin."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._killed_at: dict[RankState, float | None] = {}  # the ranks that are being stopped
        self._deadlines: dict[RankState, float] = {}  # for those of them that are yet to be killed
        self._next_kill = math.inf  # when the timer for them is due
        self._checking = self._is_closed = False

    def is_stopping(self, member: RankState) -> bool:
        return member in self._killed_at

    def begin(self, members: Iterable[RankState], timeout: float | None) -> list[RankState]:
        """Returns at once, with those that have a process. A caller's thread goes through the supervisor."""
        core = self._core
        with core.monitor.lock:
            members = [] if self._is_closed else list(members)
            for member in members:
                if member.finish_files:
                    member.finish_files("eof")
            members = [member for member in members if member.control]
            fresh = [member for member in members if not self.is_stopping(member)]
            # Asked before any is signalled, so that a rank which dies of another's end is not blamed.
            for member in fresh:
                member.stopped |= member.control is not None and member.control.poll() is None
            for member in fresh:
                self._killed_at[member] = None
                self._terminate(member)
            if timeout is not None:
                deadline = time.monotonic() + timeout
                for member in members:
                    self._deadlines[member] = min(deadline, self._deadlines.get(member, deadline))
                self._kill_at(deadline)
            self._check_soon(0)
        return members

    def stop(self, members: Iterable[RankState], timeout: float | None) -> None:
        core = self._core
        core.monitor.check()
        if core.closing:
            return
        stopped = core.supervisor.call(lambda: self.begin(members, timeout))
        if core.monitor.is_held_here():
            return
        bound = None if timeout is None else timeout + _UNKILLABLE_AFTER
        core.monitor.wait(lambda: core.closing or not any(map(self.is_stopping, stopped)), Deadline(bound))
        # Bounded: the streams may be paused by a stuck sink, or by the very callback that called us.
        core.monitor.wait(lambda: all(member.ended for member in stopped), Deadline(core.bounded_grace + 1))

    def takes_over(self, member: RankState) -> bool:
        """A rank has exited. Says whether its grace must wait."""
        if self.is_stopping(member):
            self._check_soon(0)
        return self.is_stopping(member)

    def kill_all(self) -> None:
        """The pump is closing, so the deadlines that were set would never come."""
        self._kill_overdue(math.inf)
        self._killed_at.clear()
        self._is_closed = True

    def _terminate(self, member: RankState) -> None:
        control = member.control
        if control and control.custom_terminate and member.returncode is None:
            self._call_aside(member, control.custom_terminate, control.terminate)
        elif control:
            control.terminate()

    def _call_aside(self, member: RankState, terminate: Callable[[], object], fallback: Callable[[], None]) -> None:
        def call() -> None:
            try:
                terminate()
            except Exception as error:
                self._core.notices.warn(f"the terminate function of rank {member.number} failed: {error!r}")
                fallback()

        self._core.start_helper("terminate", call)

    def _kill_at(self, deadline: float) -> None:
        def kill() -> None:
            self._next_kill = math.inf
            self._kill_overdue(time.monotonic())
            self._kill_at(min(self._deadlines.values(), default=math.inf))

        if deadline < self._next_kill:
            self._next_kill = deadline
            self._core.supervisor.call_later(deadline - time.monotonic(), kill)

    def _kill_overdue(self, now: float) -> None:
        for member, deadline in list(self._deadlines.items()):
            if member.control and deadline <= now:
                del self._deadlines[member]
                self._killed_at[member] = now
                member.control.kill()

    def _check_soon(self, delay: float) -> None:
        if not self._checking:
            self._checking = True
            self._core.supervisor.call_later(delay, self._check)

    def _check(self) -> None:
        self._checking = False
        exited = {member.control: member for member in self._killed_at if member.control and not member.is_running}
        lingering, now = with_survivors(exited), time.monotonic()
        for control, member in exited.items():
            if control in lingering and now < (self._killed_at[member] or now) + _DYING_TIME:
                self._check_soon(_SURVIVOR_CHECK)
            else:
                del self._killed_at[member]
                self._deadlines.pop(member, None)
                self._core.exits.begin_grace(member, self._core.bounded_grace)
