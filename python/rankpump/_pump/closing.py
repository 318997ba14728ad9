"""The steps of a close. They run on the loop like any others, so a caller only has to ask for them and wait."""

from collections.abc import Callable

from rankpump._engine.interface import Engine
from rankpump._pump.draining import Drainer
from rankpump._pump.events import Closing, Drained, Events
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.helpers import Helpers
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.notices import Notices
from rankpump._pump.results import Results
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.stopping import Stopper
from rankpump._pump.table import RankTable
from rankpump._util.deadline import Deadline
from rankpump._util.steps import Condition, Steps, Until

CLOSE_TIMEOUT = 5.0
"""For the closes that rankpump itself begins."""

_MOMENT = 0.25  # what a healthy sink or thread needs at most; even `close(0)` allows it


class Closer:
    def __init__(
        self,
        engine: Engine,
        helpers: Helpers,
        events: Events,
        lifetime: Lifetime,
        table: RankTable,
        sinks: SinkSet,
        exits: ExitWatcher,
        stopper: Stopper,
        drainer: Drainer,
        results: Results,
        is_adding: Condition,
        notices: Notices,
    ) -> None:
        self._engine, self._helpers, self._events, self._lifetime = engine, helpers, events, lifetime
        self._table, self._sinks, self._exits, self._stopper = table, sinks, exits, stopper
        self._drainer, self._results, self._is_adding, self._notices = drainer, results, is_adding, notices
        self._deadline = Deadline(None)
        self._is_under_way = self._is_hurried = False
        self._cleanups: list[Callable[[], object]] = []

    def add_cleanup(self, cleanup: Callable[[], object]) -> None:
        """It runs when all ranks have ended, and may block."""
        self._cleanups.append(cleanup)

    def hurry(self) -> None:
        """Cuts the wait for a stuck sink short. The healthy ones still get everything."""
        self._is_hurried = True
        self._deadline.at = min(self._deadline.at, Deadline(_MOMENT).at)

    def close(self, timeout: float | None) -> Steps[None]:
        """If a close is under way already, it only waits for that one."""
        yield Until(lambda: not self._is_under_way)
        if self._lifetime.is_closed:
            return
        timeout = 0 if self._is_hurried else timeout
        self._deadline = Deadline(None if timeout is None else max(timeout, _MOMENT))
        self._is_under_way = self._lifetime.is_closing = True
        try:
            self._events.publish(Closing())
            yield Until(lambda: not self._is_adding())
            yield from self._drainer.drain(self._deadline)
            yield from self._free()
            yield from self._report()
            self._lifetime.is_closed = True
        finally:
            self._is_under_way = False

    def _free(self) -> Steps[None]:
        self._events.publish(Drained())
        yield from self._helpers.aside("close", self._engine.close)
        self._stopper.kill_all()
        self._exits.reap_all()
        self._table.end_all()
        for cleanup in self._cleanups:
            yield from self._helpers.aside("close", cleanup)
        yield Until(self._helpers.have_all_ended, Deadline(_MOMENT))

    def _report(self) -> Steps[None]:
        """After an exception, or at the interpreter's exit, nobody looks at the result. So losses are logged too."""
        self._sinks.settle_losses()
        lost = self._sinks.lost()
        if slow := {sink for queue, sink in self._sinks.queues.items() if queue.was_given_up and sink in lost}:
            for sink in slow:
                self._notices.warn(f"{sink!r} lost {lost[sink]:,} bytes: it had not taken them when the pump closed")
            yield Until(self._notices.are_logged, Deadline(_MOMENT))
        yield from self._results.store(self._table.attempt)
