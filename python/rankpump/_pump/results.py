"""Waits until a result is final, takes it, has the sinks store it, and says which sinks have failed."""

from rankpump._pump.exits import ExitWatcher
from rankpump._pump.helpers import Helpers
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.notices import Notices
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.state import Attempt
from rankpump._pump.waiters import Waiters
from rankpump._results.result import Result, SinkError
from rankpump._util.callers import Caller
from rankpump._util.deadline import Deadline
from rankpump._util.ranges import name_ranks
from rankpump._util.steps import Steps, Until


def timeout_error(attempt: Attempt, otherwise: str) -> TimeoutError:
    """It names the ranks that have not ended, or if there are none, `otherwise`."""
    pending = [number for number, rank in attempt.ranks.items() if not rank.ended]
    return TimeoutError(f"timed out waiting for {name_ranks(pending) if pending else otherwise}")


class Results:
    def __init__(
        self,
        helpers: Helpers,
        lifetime: Lifetime,
        sinks: SinkSet,
        waiters: Waiters,
        exits: ExitWatcher,
        notices: Notices,
    ) -> None:
        self._helpers, self._lifetime, self._sinks = helpers, lifetime, sinks
        self._waiters, self._exits, self._notices = waiters, exits, notices
        self._is_storing = False
        self._failures_raised = 0  # how many failed queues the last `SinkError` told of

    def snapshot(self, attempt: Attempt) -> Result:
        if self._lifetime.is_closed:
            self._exits.reap_all()
        return attempt.result(self._sinks.lost())

    def until_done(self, attempt: Attempt, deadline: Deadline, caller: Caller) -> Steps[None]:
        """Waits until the attempt's present ranks have ended, the sinks are written and the warnings are logged."""
        have_ended = yield from self._waiters.wait_for_ends(attempt, deadline, caller)
        if not (have_ended and (yield from self.until_written(deadline))):
            raise timeout_error(attempt, "the sinks to be written")

    def until_written(self, deadline: Deadline) -> Steps[bool]:
        are_written = self._sinks.are_written()
        return (
            yield Until(lambda: self._lifetime.is_closed or (are_written() and self._notices.are_logged()), deadline)
        )

    def wait(self, attempt: Attempt, deadline: Deadline, caller: Caller) -> Steps[Result]:
        yield from self.until_done(attempt, deadline, caller)
        result = (yield from self.store(attempt)) or self.snapshot(attempt)
        if error := self.sink_error(result):
            raise error
        return result

    def store(self, attempt: Attempt) -> Steps[Result | None]:
        """Gives the result to the sinks that store one. If there are any, it returns that result."""
        if not self._sinks.storing:
            return None
        # One at a time, or an older result could be written over a newer one.
        yield Until(lambda: not self._is_storing)
        if self._lifetime.is_closed:
            return None
        result = self.snapshot(attempt)

        def store_in_all() -> None:
            try:
                for sink in self._sinks.storing:
                    sink._store(result, attempt.number)
            finally:
                self._is_storing = False  # here, since these steps are dropped if their caller is interrupted

        self._is_storing = True
        yield from self._helpers.aside("store", store_in_all)
        return result

    def has_unraised_failure(self) -> bool:
        return len(self._sinks.failed_queues()) > self._failures_raised

    def sink_error(self, result: Result) -> SinkError | None:
        if not (failed := self._sinks.failed_queues()):
            return None
        sinks = self._sinks.queues
        causes = {sinks[queue]: sinks[queue]._describe_failure(queue) for queue in reversed(failed)}
        lines = (f"{sink!r} failed and lost {result.lost.get(sink, 0):,} bytes: {why}" for sink, why in causes.items())
        error = SinkError("\n".join(lines))
        error.sink, error.result, error.__cause__ = sinks[failed[0]], result, failed[0].error
        self._failures_raised = len(failed)
        return error
