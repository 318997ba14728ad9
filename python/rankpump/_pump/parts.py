"""Puts a pump together, and hands each part only the others that it uses. A job has one too."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine import choice
from rankpump._engine.interface import EVERYTHING
from rankpump._model.events import Message
from rankpump._model.node import Node
from rankpump._model.sink import Sink
from rankpump._pump.closing import Closer
from rankpump._pump.engine_events import EngineEvents
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.flushing import Flusher
from rankpump._pump.grace import GRACE, Grace
from rankpump._pump.intake import Intake
from rankpump._pump.leaving import OPEN_PUMPS, Leaver
from rankpump._pump.own_sinks import OwnSinks
from rankpump._pump.rank import PumpRank
from rankpump._pump.signalling import Signaller
from rankpump._pump.sink_set import SinkSet, unused_sinks
from rankpump._pump.sources.express import Express
from rankpump._pump.sources.processes import Processes
from rankpump._pump.starter import Starter
from rankpump._pump.stdin import Stdin
from rankpump._pump.stopping import Stopper
from rankpump._pump.waiters import Waiters
from rankpump._pump.watchdog_link import WatchdogLink
from rankpump._results import Result
from rankpump._sinks.base import Said, free_sink
from rankpump._state.attempt import Stage
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import STREAMS, Stream
from rankpump._state.table import RankTable
from rankpump._text.kinds import MAX_LINE
from rankpump._util import checks
from rankpump._util.cached import cached_property
from rankpump._util.waiting import Deadline, Steps

# Most pumps have only processes, so the other sources are imported when first used. That saves 3 ms or more.
if TYPE_CHECKING:
    from rankpump._pump.sources.files import Follower
    from rankpump._pump.sources.pipes import Pipes
    from rankpump._pump.sources.workers import Workers


class PumpParts:
    def __init__(
        self,
        given: Sequence[Sink],
        engine_name: str | None,
        grace: float | None = GRACE,
        max_line: int | str = MAX_LINE,
        stage: Stage = "open",
        node: Node | None = None,
        follows_prompts: bool = False,
    ) -> None:
        unopened, grace = unused_sinks(given), checks.seconds("grace", grace)
        max_line = min(checks.size("max_line", max_line, least=4), EVERYTHING // 2)
        self.engine_name = choice.choose(engine_name)
        self.engine = engine = choice.start(self.engine_name, max_line)
        self.loop = loop = PumpLoop(lambda timeout: events.handle(timeout), engine.wake)
        self.table = table = RankTable(loop.publish, loop.note_change, stage)
        self.sinks = sinks = SinkSet(engine, loop, table, max_line)
        own_sinks = OwnSinks(engine, loop, table, sinks)
        self.exits = exits = ExitWatcher(engine, loop, table)
        self.stopper = stopper = Stopper(loop, table, Grace(engine, loop, grace))
        self.signaller = Signaller(loop, table)
        self.watchdog = WatchdogLink(loop, table, stopper)
        self.waiters = waiters = Waiters(loop, sinks, own_sinks, stopper, exits)
        self.flusher = Flusher(engine, loop, waiters)
        self.stdin = stdin = Stdin(loop)
        self.starter = Starter(loop)
        new_handle = functools.partial(PumpRank, loop=loop, table=table, stopper=stopper, exits=exits, stdin=stdin)
        self.intake = intake = Intake(engine, loop, table, sinks, own_sinks, exits, stdin, new_handle)
        self.processes = Processes(engine, loop, intake, self.watchdog)
        self.closer = Closer(engine, loop, table, sinks, intake, stopper)
        events: EngineEvents = EngineEvents(engine, loop, table, sinks, exits, self.flusher)
        self.leaver = Leaver(loop, table, stopper, waiters, self.closer)
        try:
            for sink in unopened:
                sinks.open(sink, node, follows_prompts)
            engine.allow_long_pauses(not any(outlet.needs_low_latency for outlet in sinks.outlets.values()))
        except BaseException as error:
            self.leaver.record_exception(error)  # a log folder that has opened is this run's
            self.leaver.close(0)
            for sink in unopened:
                free_sink(sink)
            raise
        # A caller's thread must take no lock that Ctrl-C could leave held, and the Python engine's calls do.
        is_rust = self.engine_name == "rust"
        self.express = Express(engine, loop, sinks, intake, self.processes, self.watchdog) if is_rust else None
        OPEN_PUMPS.add(self.leaver)

    @cached_property
    def pipes(self) -> "Pipes":
        from rankpump._pump.sources.pipes import Pipes

        return Pipes(self.engine, self.loop, self.intake)

    @cached_property
    def follower(self) -> "Follower":
        from rankpump._pump.sources.files import Follower

        return Follower(self.engine, self.loop, self.intake)

    @cached_property
    def workers(self) -> "Workers":
        from rankpump._pump.sources.workers import Workers

        self.leaver.postpone_exit = Workers.call_after_last_join
        return Workers(self.loop, self.table, self.starter, self.intake)

    def snapshot(self) -> Result:
        return Result(self.diagnosis())

    def diagnosis(self) -> Diagnosis:
        return self.loop.call(lambda: self.waiters.diagnosis(self.table.attempt))

    def final_result(self, timeout: float | None) -> Steps[Result]:
        return self.waiters.final_result(self.table.attempt, Deadline(timeout))

    def raise_new_failures(self) -> None:
        """Raises a `SinkError` if a sink has failed since a `wait` last raised one."""
        if self.waiters.has_unraised_failure() and (error := self.sinks.error(self.snapshot())):
            raise error


class PumpOwner:
    """The calls that `Pump` and `Job` have in common."""

    _parts: PumpParts

    def flush(self, timeout: float | None = None) -> None:
        """Returns when all that the ranks wrote before this call has reached the sinks.

        Raises `TimeoutError` if `timeout` runs out. A sink of lines still holds back a line that has no ending yet.
        """
        self._parts.loop.wait("flush", self._parts.flusher.flush(Deadline(timeout)))

    def say(self, text: str, stream: Stream = "stderr") -> None:
        """Shows a line of the launcher's own on the consoles: whole, with no prefix, after all that was read so far.

        A `LogFile` gets it too, and a `LogDir` records it. It does not wait for the line to be written.
        """
        if not isinstance(text, str):
            raise TypeError(f"say() takes a string, not {text!r}")
        checks.one_of("stream", stream, STREAMS)
        loop, line = self._parts.loop, text.removesuffix("\n")
        loop.check_open()
        loop.post(lambda: loop.publish(Message(line)))  # for a log folder's record
        loop.call(lambda: loop.publish(Said(line, stream)))  # for the consoles
