"""Puts a pump together, handing each part only the others that it uses, and closes it. A `Job` has one too."""

import _imp
import atexit
import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rankpump._engine import choice
from rankpump._engine.interface import EVERYTHING
from rankpump._model.errors import Error
from rankpump._model.node import Node
from rankpump._model.sink import Sink
from rankpump._os import signals
from rankpump._pump.closing import Closer
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.flushing import Flusher
from rankpump._pump.grace import Grace
from rankpump._pump.intake import Intake, Starter
from rankpump._pump.output_keeper import OutputKeeper
from rankpump._pump.rank import PumpRank
from rankpump._pump.signalling import Signaller
from rankpump._pump.sink_set import SinkSet, unused_sinks
from rankpump._pump.stdin import Stdin
from rankpump._pump.stopping import STOP_TIMEOUT, Stopper, Timeout
from rankpump._pump.stuck_sinks import StuckSinks
from rankpump._pump.waiters import Waiters
from rankpump._pump.watching import Watching
from rankpump._results.result import Result
from rankpump._sinks.host import PumpAccess
from rankpump._state.attempt import Stage
from rankpump._state.facts import STREAMS
from rankpump._state.pump_loop import Forked, PumpLoop
from rankpump._state.table import RankTable
from rankpump._util import checks, threads
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps

if TYPE_CHECKING:
    from rankpump._pump.sources.files import Follower
    from rankpump._pump.sources.pipes import Pipes
    from rankpump._pump.sources.playback import Playback
    from rankpump._pump.sources.processes import Processes
    from rankpump._pump.sources.workers import Workers

_MANY_RANKS = 32
_GATHERING_TIME = 0.02
_THREAD_EXIT_TIME = 1.0


class Assembly:
    def __init__(
        self,
        given: Sequence[Sink],
        name: str | None,
        grace: float | None,
        max_line: int,
        stage: Stage = "open",
        node: Node | None = None,
    ) -> None:
        """`name` chooses the engine."""
        unopened, grace = unused_sinks(given), checks.seconds("grace", grace)
        max_line = min(checks.whole_number("max_line", max_line, least=4), EVERYTHING // 2)
        self.engine_name = choice.choose(name)
        self._engine = engine = choice.start(self.engine_name, max_line)

        self.start_processes = engine.start
        self.loop = loop = PumpLoop(self._handle_engine_events, engine.wake)
        self.table = table = RankTable(loop.publish, stage)
        self.sinks = sinks = SinkSet(engine, loop, table)
        self.exits = exits = ExitWatcher(engine, loop, table)
        self.grace = Grace(engine, loop, grace)
        self.stopper = stopper = Stopper(loop, table, self.grace)
        self.signaller = Signaller(loop, table)
        self.watching = Watching(loop, table, stopper)
        self.stuck_sinks = StuckSinks(loop, table, sinks)
        self.stop_ranks: Callable[[Timeout], Steps[None]] = self._stop_ours  # on the way out; a job has its own way
        self.waiters = waiters = Waiters(loop, sinks, stopper, exits)
        self._flusher = Flusher(engine, loop, waiters)
        self.stdin = stdin = Stdin(loop)
        self.starter = Starter(loop)
        new_handle = functools.partial(PumpRank, loop=loop, table=table, stopper=stopper, exits=exits, stdin=stdin)
        self.intake = intake = Intake(engine, loop, table, sinks, exits, OutputKeeper(loop, table), stdin, new_handle)
        self.closer = Closer(engine, loop, table, sinks, intake, stopper, self.stuck_sinks)

        self._thread = threads.start("loop", loop.serve)
        try:
            for sink in unopened:
                open_queue = functools.partial(sinks.open_queue, sink)
                sink._given_host = PumpAccess(loop, table, max_line, node, open_queue, engine)
                sink._open()
                sinks.all.append(sink)
            if not any(sink._needs_low_latency() for sink in sinks.all):
                engine.allow_long_pauses()
        except BaseException as error:
            self.record_exception(error)  # a log folder that has opened is this run's
            self.close(0)
            for sink in unopened:
                sink._given_host = None
            raise
        _open_pumps.add(self)

    # Each source of ranks is loaded when it is first used. Together they would add a tenth to the start-up.

    @functools.cached_property
    def processes(self) -> "Processes":
        from rankpump._pump.sources.processes import Processes

        return Processes(self.loop, self.intake, self.sinks.all, self.watching)

    @functools.cached_property
    def pipes(self) -> "Pipes":
        from rankpump._pump.sources.pipes import Pipes

        return Pipes(self._engine, self.loop, self.intake)

    @functools.cached_property
    def follower(self) -> "Follower":
        from rankpump._pump.sources.files import Follower

        return Follower(self._engine, self.loop, self.intake)

    @functools.cached_property
    def workers(self) -> "Workers":
        from rankpump._pump.sources.workers import Workers

        return Workers(self.loop, self.table, self.sinks, self.starter, self.intake)

    @functools.cached_property
    def playback(self) -> "Playback":
        from rankpump._pump.sources.playback import Playback

        return Playback(self._engine, self.intake)

    def snapshot(self) -> Result:
        return self.loop.call(lambda: self.waiters.snapshot(self.table.attempt))

    def flush(self, timeout: float | None) -> None:
        self.loop.wait("flush", self._flusher.flush(Deadline(timeout)))

    def say(self, text: str, stream: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"say() takes a string, not {text!r}")
        checks.one_of("stream", stream, STREAMS)
        self.loop.check_open()
        self.loop.call(lambda: self.sinks.say(text.removesuffix("\n"), stream))

    def leave(self, finishing: Steps[None] | None, error: BaseException | None) -> None:
        """Ends a `with` block: waits by `finishing`, or after an exception stops the ranks, and then closes."""
        must_stop = not self.loop.is_forked
        try:
            if finishing and must_stop:
                self.loop.wait("wait", finishing)
                must_stop = False
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            try:
                if must_stop and not self.loop.crash:
                    self.record_exception(error)
                    self.loop.run(self.stop_on_the_way_out(...))
            except BaseException:  # such as a second Ctrl-C
                self.loop.run(self.stop_on_the_way_out(0))
                raise
            finally:
                self.close(...)

    def record_exception(self, error: BaseException | None) -> None:
        """The launcher may have had more to do, so its result must not tell of a success."""
        if number := signals.behind(error):
            self.loop.post(lambda: self.table.record_signal(number))
        elif code := _exit_status_after(error):
            text = f"the launcher was ended by {type(error).__name__}"
            self.loop.post(lambda: self.table.record_error(text, code))

    def stop_on_the_way_out(self, timeout: Timeout) -> Steps[None]:
        self.stuck_sinks.watch()
        if self._has_had_ctrl_c() or self.table.attempt.timed_out:
            self.stuck_sinks.cut_terminals()
        yield from self.stop_ranks(timeout)

    def _has_had_ctrl_c(self) -> bool:
        return self.table.attempt.launcher.signal == signal.SIGINT

    def _stop_ours(self, timeout: Timeout) -> Steps[None]:
        """After a Ctrl-C, a worker that got it too has time to act on that, before it is stopped."""
        reads_others = self._has_had_ctrl_c() and timeout is ...
        ours = {rank: rank.control for rank in self.table.ranks() if rank.control and rank.control.is_ours}
        later = {rank for rank, control in ours.items() if reads_others and control.shares_terminal}
        yield from self.stopper.stop(timeout, [rank for rank in ours if rank not in later])
        if reads_others:
            yield from self.waiters.read_after_ctrl_c(self.table.ranks())
            yield from self.stopper.stop(STOP_TIMEOUT, list(later))

    def raise_new_failures(self) -> None:
        """Raises a `SinkError` if a sink has failed since a `wait` last raised one."""
        if self.waiters.has_unraised_failure() and (error := self.sinks.error(self.snapshot())):
            raise error

    def close(self, timeout: Timeout) -> None:
        if not (self.loop.is_forked or self.loop.is_closed):
            self.loop.check_may_wait("close")
            try:
                self.loop.start_task(self._close(timeout)).get()
            except BaseException as error:
                self._close_after_interruption(error)
                raise
            # A join that a signal handler interrupts can block the handler's own join, so neither waits for ever.
            self._thread.join(_THREAD_EXIT_TIME)

    def _close_after_interruption(self, error: BaseException) -> None:
        """A sink that is making progress still gets everything, unless this is the second Ctrl-C."""
        try:
            if isinstance(error, KeyboardInterrupt):
                self.loop.post(self.closer.hurry if self._has_had_ctrl_c() else self.stuck_sinks.cut_terminals)
            self.loop.start_task(self._close(...)).get()
        except BaseException:
            self.loop.post(self.closer.hurry)
            self.loop.start_task(self._close(0)).get()
            raise

    def _close(self, timeout: Timeout) -> Steps[None]:
        yield from self.closer.close(timeout)
        _open_pumps.discard(self)

    def end_at_exit(self, error: BaseException | None) -> None:
        """The interpreter is exiting, perhaps after an exception, and the program has left the pump open."""
        with contextlib.suppress(Exception):  # one pump's trouble must not cost the others their output
            self.record_exception(error)
            self.loop.run(self.stop_on_the_way_out(...))
        with contextlib.suppress(Exception):
            self.close(...)

    def hurry_out(self) -> None:
        """For a Ctrl-C during `end_at_exit`. It does not wait."""
        self.loop.start_task(self.stop_ranks(0))
        self.loop.post(self.waiters.end_reading_after_ctrl_c)
        self.loop.post(self.closer.hurry)

    def _handle_engine_events(self, timeout: float | None) -> None:
        if waiters := self.loop.waiting_for_output():
            for sink in self.sinks.all:
                sink._check_waiters(list(filter(None, waiters)))
        # While many ranks start, events are left to pile up. Waking for each would take the GIL from the starter.
        is_starting_many = self.table.is_filling() and len(self.table.attempt.ranks) > _MANY_RANKS
        if is_starting_many and (timeout is None or timeout > _GATHERING_TIME):
            self.loop.nap(_GATHERING_TIME)
            timeout = 0
        events, exited, held_open, warn = self._engine.events(timeout), [], [], self.loop.warn
        self.loop.run_commands()  # they may add the ranks that the events are about
        for kind, key, tag, error in events:
            if kind == "exited":
                exited.append(key)
            elif kind == "write failed":
                list(self.sinks.queues)[key].fail(error or OSError(), tag)
            elif kind == "mishaps":
                list(self.sinks.queues)[key].take_mishaps()
            elif kind == "spill failed":
                sink = list(self.sinks.queues.values())[key]
                warn(f"the backlog of {sink!r} cannot go to disk, so ranks wait: {error}")
            elif kind == "caught up":
                self._flusher.on_caught_up()
            elif kind == "crashed":
                raise error or RuntimeError("the engine has crashed")
            elif kind != "progress" and (stream := self.table.end_stream(key, kind)):
                if kind == "grace":
                    held_open.append(stream.facts.rank.number)
                elif error:
                    warn(f"cannot read the {stream.facts.name} of rank {stream.facts.rank.number}: {error}")
        for key in exited:  # last, so that no grace is begun for a stream that has just ended
            self.exits.notice(key)
        if held_open:
            warn(f"stopped reading {name_ranks(held_open)}: another process held the pipe open until the grace ran out")


def _exit_status_after(error: BaseException | None) -> int:
    """0 if it is no failure of the launcher's own. The error from `check()` only repeats what the result says."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    is_from_check = isinstance(error, Error) and hasattr(error, "returncode")
    return int(not (error is None or is_from_check or isinstance(error, GeneratorExit)))


_open_pumps: set[Assembly] = set()


def _close_all() -> None:
    """When the interpreter exits. Ctrl-C then only hurries it, or nobody would hear of the output that is lost."""

    def hurry(number: int, frame: object) -> None:
        for pump in pumps:
            pump.hurry_out()

    # At an interactive prompt, the last exception is not why the interpreter exits.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    pumps = list(_open_pumps)
    if any("workers" in vars(pump) and pump.workers.call_after_last_join(_close_all) for pump in pumps):
        return  # the workers must be read until they end
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(ValueError):  # this is not the main thread
            if pumps and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, hurry))
        _release_import_lock()
        for pump in pumps:
            pump.end_at_exit(error)


def _release_import_lock() -> None:
    """A Ctrl-C inside an import can leave this thread holding it. The pump's threads could then import nothing."""
    with contextlib.suppress(RuntimeError):  # this thread does not hold it, or no longer
        while True:
            _imp.release_lock()


# Several times, because a Ctrl-C ends a call that has not yet set its handler. One that came while Python was printing
# a traceback ends the first call at once.
for _ in range(4):
    atexit.register(_close_all)


def _disown_all() -> None:
    """In a forked child, which has our descriptors but none of our threads."""
    while _open_pumps:
        pump = _open_pumps.pop()
        pump.loop.is_forked = True
        pump.loop.publish(Forked())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
