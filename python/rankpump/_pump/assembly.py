"""Puts a pump together, handing each part only the others that it uses. A `Pump` and a `Job` each have one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rankpump._engine import choice
from rankpump._engine.interface import EVERYTHING
from rankpump._pump import open_pumps
from rankpump._pump.closing import CLOSE_TIMEOUT, Closer
from rankpump._pump.draining import Drainer
from rankpump._pump.engine_events import EngineEvents
from rankpump._pump.events import Events
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.grace import Grace
from rankpump._pump.helpers import Helpers
from rankpump._pump.input.stdin import Stdin
from rankpump._pump.intake import Intake
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.loop import Loop
from rankpump._pump.notices import Notices
from rankpump._pump.rank import PumpRank, RankServices
from rankpump._pump.results import Results
from rankpump._pump.sink_host import SinkHost
from rankpump._pump.sink_set import SinkSet, unused_sinks
from rankpump._pump.sources.files import Follower
from rankpump._pump.sources.pipes import Pipes
from rankpump._pump.sources.processes import Processes
from rankpump._pump.sources.ptys import Ptys
from rankpump._pump.starter import Starter
from rankpump._pump.stopping import STOP_TIMEOUT, Stopper
from rankpump._pump.table import RankTable
from rankpump._pump.waiters import Waiters
from rankpump._results.result import Result, SinkError
from rankpump._results.sink import Sink
from rankpump._sinks.facts import Stage
from rankpump._util import checks, threads
from rankpump._util.steps import Steps

_T = TypeVar("_T")

_THREAD_EXIT_TIME = 1.0


class Assembly:
    def __init__(
        self,
        given_sinks: Sequence[Sink],
        engine_name: str | None,
        grace_seconds: float | None,
        max_line: int,
        stage: Stage = "open",
        node: int | None = None,
    ) -> None:
        all_sinks = unused_sinks(given_sinks)
        grace_seconds = checks.seconds("grace", grace_seconds)
        max_line = min(checks.whole_number("max_line", max_line, least=4), EVERYTHING // 2)
        self.engine_name = choice.choose(engine_name)
        engine = choice.start(self.engine_name, max_line)

        self.loop = loop = Loop(lambda timeout: engine_events.handle_next(timeout), lambda: engine_events.interrupt())
        self.helpers = helpers = Helpers(loop)
        self.events = events = Events()
        self.lifetime = lifetime = Lifetime(loop)
        self.notices = notices = Notices(helpers)
        self.table = table = RankTable(events, stage)
        self.sinks = sinks = SinkSet(all_sinks, engine, loop, helpers, events)
        self.exits = exits = ExitWatcher(engine, loop, events, table, notices.warn)
        self.grace = grace = Grace(grace_seconds, engine, events, lifetime)
        engine_events = EngineEvents(engine, table, exits, sinks, grace.seconds_after_stop, notices.warn)
        self.engine_events = engine_events
        self.stopper = stopper = Stopper(loop, helpers, events, lifetime, grace, notices.warn)
        self.waiters = waiters = Waiters(all_sinks, stopper.is_stopping)
        self.results = results = Results(helpers, lifetime, sinks, waiters, exits, notices)
        self.stdin = stdin = Stdin(loop, helpers, events, notices.warn)

        services = RankServices(loop, helpers, lifetime, waiters, stopper, exits, stdin)
        self.starter = Starter(loop, helpers, events, lifetime)
        self.intake = intake = Intake(
            engine, loop, lifetime, table, sinks, exits, stdin, lambda r: PumpRank(r, services)
        )
        self.ptys = Ptys(loop, events, sinks)
        self.processes = Processes(intake, self.ptys)
        self.pipes = Pipes(engine, helpers, intake, notices.warn)
        self.follower = Follower(engine, helpers, events, intake, notices.warn)

        drainer = Drainer(engine, table, sinks, waiters, results)
        self.closer = Closer(
            engine,
            helpers,
            events,
            lifetime,
            table,
            sinks,
            exits,
            stopper,
            drainer,
            results,
            intake.has_ranks_in_transit,
            notices,
        )

        self._thread = threads.start("loop", loop.serve)
        try:
            sinks.open(lambda sink: SinkHost(sink, max_line, node, loop, helpers, lifetime, table, sinks, waiters))
        except BaseException:
            self.close(0)
            sinks.set_free()
            raise
        open_pumps.add(self)

    def start_ranks(self, work: Callable[[], _T]) -> _T:
        """Runs work that adds ranks on the starter, and waits for it."""

        def prepare_and_work() -> _T:
            self.sinks.before_adding()
            return work()

        return self.starter.call(prepare_and_work)

    def snapshot(self) -> Result:
        return self.loop.call(lambda: self.results.snapshot(self.table.attempt))

    def signal_all(self, number: int) -> Steps[None]:
        yield from self.stopper.send_signal(self.table.ranks(), number)

    def end_input(self) -> None:
        """On the loop: ends all that only the launcher could end, so that it does not wait for itself."""
        for rank in self.table.ranks():
            if rank.finish_files:
                rank.finish_files("eof")
        self.stdin.end_unless_forwarded()

    def leave(self, has_waited: bool) -> None:
        """Ends a `with` block. One that has not waited for its ranks first stops those that we started."""
        try:
            if not (has_waited or self.loop.is_forked or self.loop.crash):
                try:
                    self.loop.run(self._stop_ours(STOP_TIMEOUT))
                except BaseException:  # such as a second Ctrl-C
                    self.loop.run(self._stop_ours(0))
                    raise
        finally:
            self.close()

    def raise_unraised_failure(self) -> None:
        """After the close: raises `SinkError` if a sink has failed and no wait has said so."""
        if self.results.has_unraised_failure() and (error := self.sink_error()):
            raise error

    def sink_error(self) -> SinkError | None:
        return self.loop.call(lambda: self.results.sink_error(self.results.snapshot(self.table.attempt)))

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        if self.loop.is_forked or self.lifetime.is_closed:
            return
        self.helpers.check_may_wait("close")
        try:
            self.loop.submit(self._close(timeout)).get()
        except BaseException:
            self.loop.post(self.closer.hurry)
            self.loop.submit(self._close(0)).get()
            raise
        # Bounded, because a signal handler's own close can break into this join, and would then wait for it.
        self._thread.join(_THREAD_EXIT_TIME)

    def disown(self) -> None:
        """In a forked child, which has our descriptors but none of our threads."""
        self.loop.is_forked = True
        self.stdin.close_copies()

    def _stop_ours(self, timeout: float) -> Steps[None]:
        ours = [rank for rank in self.table.ranks() if rank.control and rank.control.is_ours]
        yield from self.stopper.stop(ours, timeout)

    def _close(self, timeout: float | None) -> Steps[None]:
        if self.loop.crash:
            self.sinks.storing.clear()  # the result may be wrong
        yield from self.closer.close(timeout)
        open_pumps.remove(self)
        self.loop.end()
