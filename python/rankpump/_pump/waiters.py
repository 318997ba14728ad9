"""Knows who is waiting for ranks, so that a sink which only they could empty does not keep them waiting for ever."""

from collections.abc import Callable

from rankpump._pump.state import Attempt, RankState
from rankpump._sinks.base import BaseSink
from rankpump._util.callers import Caller
from rankpump._util.deadline import Deadline
from rankpump._util.steps import Steps, Until

PUMP_ITSELF = Caller(thread=0)
"""The caller of a wait that no user's thread is making, such as a restart's."""


class Waiters:
    def __init__(self, sinks: list[BaseSink], is_stopping: Callable[[RankState], bool]) -> None:
        self._sinks, self._is_stopping = sinks, is_stopping
        self._callers: list[Caller] = []

    def wait(self, until: Until, caller: Caller) -> Steps[bool]:
        """Like `yield until`, but gives up on a full `Lines` that nobody reads, which would pause ranks for ever."""

        def condition() -> bool:
            if until.condition():
                return True
            for sink in self._sinks:
                sink._check_waiters(self._callers)
            return False

        self._callers.append(caller)
        try:
            return (yield Until(condition, until.deadline))
        finally:
            self._callers.remove(caller)

    def wait_for_ends(self, attempt: Attempt, deadline: Deadline, caller: Caller | None) -> Steps[bool]:
        """Waits for the ranks that the attempt has now, and for the descendants of those that are being stopped.

        Without a `caller`, it gives up on no sink.
        """
        pending = list(attempt.ranks.values())

        def have_ended() -> bool:
            while pending and pending[-1].ended and not self._is_stopping(pending[-1]):
                pending.pop()
            return not pending

        until = Until(have_ended, deadline)
        return (yield from self.wait(until, caller)) if caller else (yield until)
