"""The waits for an attempt's ranks, for the sinks, and for the result."""

from collections import deque
from collections.abc import Iterable

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._model.rank import Milestone, Rank
from rankpump._os import signals
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.own_sinks import OwnSinks
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.stopping import Stopper
from rankpump._results import Result
from rankpump._sinks.queue import SinkQueue
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Condition, Deadline, Steps, Until, UntilRead, wait_and_tell

_READING_OF_OTHERS = 5.0  # after Ctrl-C, for ranks that did not get it; the launcher may have passed it on


def timeout_error(attempt: Attempt, otherwise: str) -> TimeoutError:
    """Makes an error that names the ranks that have not ended, or `otherwise` if there are none."""
    return TimeoutError(f"timed out waiting for {name_ranks(attempt.unended) if attempt.unended else otherwise}")


class RanksInTurn:
    """Gives each rank once, as it ends or exits. Unlike a generator, it can go on after an interrupted wait."""

    def __init__(self, loop: PumpLoop, attempt: Attempt, until: Milestone, deadline: Deadline) -> None:
        self._loop, self._attempt, self._deadline = loop, attempt, deadline
        self._arrivals, self._seen = attempt.ended if until == "end" else attempt.exited, 0
        self._fresh: deque[Rank] = deque()

    def __iter__(self) -> "RanksInTurn":
        return self

    def __aiter__(self) -> "RanksInTurn":
        return self

    def __next__(self) -> Rank:
        if not self._fresh:
            self._loop.run(self._await_more())
        if not self._fresh:
            raise StopIteration
        return self._fresh.popleft()

    async def __anext__(self) -> Rank:
        if not self._fresh:
            await self._loop.run_async(self._await_more())
        if not self._fresh:
            raise StopAsyncIteration
        return self._fresh.popleft()

    def _await_more(self) -> Steps[None]:
        arrivals, ranks = self._arrivals, self._attempt.ranks
        if not (yield UntilRead(lambda: len(arrivals) == len(ranks) or arrivals.since(self._seen), self._deadline)):
            raise timeout_error(self._attempt, "a rank")
        self._fresh.extend(arrivals[number].handle for number in arrivals.since(self._seen))
        self._seen = arrivals.count


def _is_in_own_group(rank: RankState) -> bool:
    return bool(rank.control and rank.control.is_ours and not rank.control.shares_terminal)


class Waiters:
    def __init__(
        self, loop: PumpLoop, sinks: SinkSet, own_sinks: OwnSinks, stopper: Stopper, exits: ExitWatcher
    ) -> None:
        self._loop, self._sinks, self._stopper, self._exits = loop, sinks, stopper, exits
        self._own_sinks, self._is_reading_cut_short = own_sinks, False
        self._failures_raised: set[SinkQueue] = set()  # those that the last `SinkError` told of

    def have_ended(self, attempt: Attempt) -> Condition:
        """A condition: the attempt's present ranks have ended, and so have the descendants of the stopped ones."""
        pending, last_key = list(attempt.unended.values()), attempt.last_key

        def condition() -> bool:
            while pending and pending[-1].ended:
                pending.pop()
            return not (pending or self._stopper.is_stopping_any(last_key))

        return condition

    def are_written(self) -> Condition:
        """A condition: all that the sinks have been given until now is written, and the warnings are logged."""
        are_written = self._sinks.are_written()
        return lambda: self._loop.is_closed or (are_written() and self._loop.has_logged_all())

    def read_after_ctrl_c(self, ranks: list[RankState]) -> Steps[None]:
        """Goes on reading ranks that got the same Ctrl-C. They may be saving, and a closed pipe would kill them."""
        piped = [rank for rank in ranks if not rank.finish_files and not _is_in_own_group(rank)]
        others = [rank for rank in piped if rank.pid and signals.is_in_another_group(rank.pid)]
        interrupted, deadline = set(piped).difference(others), Deadline(self._stopper.timeout())
        brief = Deadline(_READING_OF_OTHERS)

        def have_ended(ranks: Iterable[RankState]) -> Condition:
            return lambda: self._is_reading_cut_short or all(rank.ended for rank in ranks)

        def tell() -> None:
            who = name_ranks(rank.number for rank in interrupted if not rank.ended)
            self._loop.warn(f"waiting{deadline.describe_left()} for {who} to end; another Ctrl-C ends the wait")

        yield from wait_and_tell(UntilRead(have_ended(interrupted), deadline), tell)
        yield UntilRead(have_ended(others), brief)

    def end_reading_after_ctrl_c(self) -> None:
        self._is_reading_cut_short = True

    def until_done(self, attempt: Attempt, deadline: Deadline) -> Steps[None]:
        have_ended = yield UntilRead(self.have_ended(attempt), deadline)
        closing = list(self._own_sinks.closing)

        def are_own_sinks_closed() -> bool:
            while closing and not closing[-1].has_open_sinks:
                closing.pop()
            return not closing

        are_closed = have_ended and (yield Until(are_own_sinks_closed, deadline))
        if not (are_closed and (yield Until(self.are_written(), deadline))):
            raise timeout_error(attempt, "the sinks to be written")
        yield from self._sinks.check_files(is_final=True)
        yield Until(self.are_written(), deadline)  # the check may have had a warning

    def final_result(self, attempt: Attempt, deadline: Deadline) -> Steps[Result]:
        yield from self.until_done(attempt, deadline)
        result = Result((yield from self._sinks.store(attempt)) or self.diagnosis(attempt))
        self._failures_raised = set(self._sinks.failed())
        if error := self._sinks.error(result):
            raise error
        return result

    def diagnosis(self, attempt: Attempt) -> Diagnosis:
        if self._loop.is_closed:
            self._exits.reap_all()
        return attempt.diagnosis(self._sinks.lost())

    def has_unraised_failure(self) -> bool:
        return not self._failures_raised.issuperset(self._sinks.failed())
