"""Feeds a job's table of states with what happens in its pump, and carries the actions out. It runs on the loop."""

from collections.abc import Callable
from typing import NamedTuple

from rankpump._job import states
from rankpump._job.silence import watch_for_silence
from rankpump._job.starting import RankStarter
from rankpump._job.states import Action, Event, Phase, State, Trouble
from rankpump._pump import events
from rankpump._pump.assembly import Assembly
from rankpump._pump.loop import Task
from rankpump._pump.results import timeout_error
from rankpump._pump.starter import Cpus
from rankpump._pump.state import Attempt
from rankpump._pump.stopping import STOP_TIMEOUT
from rankpump._pump.waiters import PUMP_ITSELF
from rankpump._results.errors import HandshakeError, NotInitializedError, StateError
from rankpump._sinks.handshake.sink import Handshake
from rankpump._util.callers import Caller
from rankpump._util.deadline import NEVER, Deadline
from rankpump._util.steps import Steps, Until, pause


class Rules(NamedTuple):
    keep_going: bool
    max_restarts: int
    timeout: float | None
    warn_silent: float | None


class JobTimedOut(events.Event):
    """The job's `timeout` has run out, whether or not any rank still ran."""


class Run:
    """What one `reconfigure` has asked for, and how that has turned out."""

    attempt: Attempt
    """Its latest."""

    def __init__(self, n: int, ready_timeout: float | None, cpus: Cpus) -> None:
        self.n, self.ready_timeout, self.cpus = n, ready_timeout, cpus
        self.was_ready = self.is_over = self.has_timed_out = False
        self.error: BaseException | None = None  # why its latest start failed, until a caller has raised that


class Driver:
    def __init__(self, parts: Assembly, starter: RankStarter, handshake: Handshake | None, rules: Rules) -> None:
        self.size = 0  # all that `Job.size` and `is_initialized` read, so that no thread can see them half set
        self._parts, self._starter, self._handshake, self._rules = parts, starter, handshake, rules
        self._state = State(rules.keep_going, rules.max_restarts)
        self._run: Run | None = None
        self._world_size = 0
        self._kill_after: float | None = STOP_TIMEOUT  # for the next stop
        self._is_leaving = False
        self._activity: Task[None] | None = None  # what will bring the event that the present phase waits for
        self._timer: Task[None] | None = None
        self._actions: dict[Action, Callable[[Run], object]] = {
            Action.START: lambda run: self._set_activity(self._start(run)),
            Action.AWAIT_READY: lambda run: self._set_activity(self._await_ready(run)),
            Action.AWAIT_END: lambda run: self._set_activity(self._await_end(run)),
            Action.AWAIT_STOP: lambda run: self._set_activity(self._await_stop()),
            Action.RETIRE: self._begin_retiring,
            Action.STOP_RANKS: lambda run: parts.stopper.begin(parts.table.ranks(), self._kill_after),
            Action.NEXT_ATTEMPT: self._next_attempt,
            Action.REPORT_READY: self._report_ready,
            Action.REPORT_RESTART: self._report_restart,
            Action.REPORT_END: self._report_end,
        }
        parts.events.subscribe(events.RankAdded, self._on_added)
        parts.events.subscribe(events.RankExited, self._on_exited)
        parts.events.subscribe(events.Closing, lambda _: self._handle(Event.CLOSE))

    # What a job's caller asks for:

    def reconfigure(self, run: Run, caller: Caller) -> Steps[None]:
        if self._run and self._run.was_ready and not self._state.may_reconfigure:
            self.halt(STOP_TIMEOUT)  # a restart is under way
        yield from self._parts.waiters.wait(Until(lambda: self._state.may_reconfigure), caller)
        self._begin(run, Event.RECONFIGURE)
        yield from self._parts.waiters.wait(Until(lambda: run.was_ready or run.is_over), caller)
        if run.was_ready:
            return
        if run.error:
            raise run.error
        if run.has_timed_out:
            raise TimeoutError("the job's timeout ran out while its ranks were starting")
        raise NotInitializedError("the job was stopped while its ranks were starting")

    def give_up(self, run: Run) -> Steps[None]:
        """The caller of `reconfigure` has been interrupted. If its ranks are not ready yet, they are stopped."""
        if run is self._run and not (run.was_ready or run.is_over):
            self.halt(STOP_TIMEOUT)
            yield Until(lambda: run.is_over or self._state.phase is Phase.RESTARTING)

    def run_once(self, run: Run, caller: Caller) -> Steps[Attempt]:
        """The only run of a job, to its end."""
        self._begin(run, Event.RUN)
        return (yield from self.finish(NEVER, caller))

    def finish(self, deadline: Deadline, caller: Caller) -> Steps[Attempt]:
        """Waits for the present run, through its restarts. Returns its last attempt."""
        if not (run := self._run):
            return self._parts.table.attempt
        if not (yield from self._parts.waiters.wait(Until(lambda: run.is_over, deadline), caller)):
            raise timeout_error(run.attempt, "the job to restart")
        if (error := run.error) and (run.was_ready or self._state.is_only_run):
            run.error = None
            raise error
        return run.attempt

    def check_initialized(self, or_restarting: bool = False) -> None:
        run = self._run
        is_restarting = run and run.was_ready and (run.error or not run.is_over)
        if not (self._state.is_initialized or (or_restarting and is_restarting)):
            raise NotInitializedError("the job is not initialized: a call of reconfigure() must succeed first")

    def was_ready(self) -> bool:
        """The present attempt has been ready. Unlike `size`, this outlasts the close."""
        return self._state.is_initialized

    def halt(self, kill_after: float | None) -> None:
        """Begins to stop the run, wherever it is."""
        if not self._parts.lifetime.is_closing:
            self._kill_after = kill_after
            self._handle(Event.HALT)

    def stop(self, kill_after: float | None) -> Steps[None]:
        self.halt(kill_after)
        yield from self._parts.stopper.wait(self._parts.table.ranks(), kill_after)

    def prepare_to_close(self, has_waited: bool) -> Steps[bool]:
        """Says whether the job has ended by itself. Another thread may have begun a new run since the wait."""
        self._is_leaving = True
        if has_waited and self._state.phase in (Phase.IDLE, Phase.FINISHED):
            return True
        self.halt(STOP_TIMEOUT)
        yield Until(lambda: self._state.phase is not Phase.STARTING)
        return False

    # Events:

    def _handle(self, event: Event) -> None:
        self._state, actions = states.step(self._state, event)
        self.size = self._world_size if self._state.is_initialized and not self._parts.lifetime.is_closing else 0
        self._parts.table.expects_ranks = self._state.expects_ranks
        if self._run:
            for action in actions:
                self._actions[action](self._run)

    def _begin(self, run: Run, event: Event) -> None:
        if self._is_leaving or self._parts.lifetime.is_closing:
            raise StateError("the pump is closed")
        if self._run:
            self._run.is_over = True
        self._run, run.attempt, self._kill_after = run, self._parts.table.attempt, STOP_TIMEOUT
        if self._timer:
            self._timer.is_cancelled = True
        if self._rules.timeout is not None:
            self._timer = self._parts.loop.spawn(self._time_out(run, self._rules.timeout))
        self._handle(event)

    def _on_added(self, event: events.RankAdded) -> None:
        if self._state.trouble is Trouble.HALTED:  # its start was under way when the halt came
            self._parts.stopper.begin([event.rank], self._kill_after)

    def _on_exited(self, event: events.RankExited) -> None:
        if event.rank.returncode and not event.rank.stopped:
            self._handle(Event.RANK_FAILED)
        self._check_for_last_exit()

    def _check_for_last_exit(self) -> None:
        if not self._parts.table.attempt.running_processes:
            self._handle(Event.ALL_EXITED)

    def _time_out(self, run: Run, timeout: float) -> Steps[None]:
        yield from pause(timeout)
        state, attempt = self._state, self._parts.table.attempt
        waits_for_eof = self._parts.grace.seconds is None and len(attempt.ended) < len(attempt.ranks)
        is_busy = attempt.running_processes or waits_for_eof or state.expects_ranks or not state.may_reconfigure
        if is_busy and state.trouble is not Trouble.HALTED:
            run.has_timed_out = attempt.timed_out = True
            self.halt(STOP_TIMEOUT)
        self._parts.events.publish(JobTimedOut())

    # Actions:

    def _set_activity(self, steps: Steps[None] | None) -> None:
        if self._activity:
            self._activity.is_cancelled = True
        self._activity = None if steps is None else self._parts.loop.spawn(steps)

    def _start(self, run: Run) -> Steps[None]:
        started = self._starter.start(run.n, run.cpus, lambda: self._state.trouble is Trouble.HALTED)
        yield Until(lambda: started.is_done)
        run.attempt.stage = "full"
        try:
            self._world_size = started.get()
        except BaseException as error:  # a user's function for `args` or `env` may raise anything
            run.error = error
        self._handle(Event.START_FAILED if run.error else Event.STARTED)

    def _await_ready(self, run: Run) -> Steps[None]:
        try:
            if self._handshake:
                yield from self._handshake._new_wait(run.ready_timeout, PUMP_ITSELF).all_lines()
        except (HandshakeError, ValueError) as error:
            run.error = error
            self._handle(Event.NOT_READY if isinstance(error, HandshakeError) else Event.START_FAILED)
        else:
            self._handle(Event.READY)
            self._check_for_last_exit()

    def _await_end(self, run: Run) -> Steps[None]:
        # Unless a restart needs these ranks to end, a full `Lines` may keep them until somebody waits.
        caller = PUMP_ITSELF if self._state.will_restart else None
        yield from self._parts.waiters.wait_for_ends(run.attempt, NEVER, caller)
        self._handle(Event.ALL_ENDED)

    def _await_stop(self) -> Steps[None]:
        yield from self._parts.stopper.wait(self._parts.table.ranks(), self._kill_after)
        self._handle(Event.ALL_ENDED)

    def _begin_retiring(self, run: Run) -> None:
        run.attempt.stage = "retired"
        self._parts.stopper.begin(self._parts.table.ranks(), STOP_TIMEOUT)
        self._set_activity(self._retire(run.attempt))

    def _retire(self, attempt: Attempt) -> Steps[None]:
        yield from self._parts.waiters.wait_for_ends(attempt, NEVER, PUMP_ITSELF)
        yield from self._starter.end_attempt()
        yield Until(self._parts.sinks.are_written(only_durable=True))  # a paused terminal must not hold up a restart
        yield from self._parts.results.store(attempt)
        self._handle(Event.RETIRED)

    def _next_attempt(self, run: Run) -> None:
        self._parts.table.replace_attempt()
        run.attempt = self._parts.table.attempt

    def _report_ready(self, run: Run) -> None:
        run.was_ready = True
        if limit := self._rules.warn_silent:
            self._parts.loop.spawn(watch_for_silence(run.attempt, limit, self._parts.notices.warn))

    def _report_restart(self, run: Run) -> None:
        why, run.error = run.error or self._parts.results.snapshot(run.attempt).report(), None
        self._parts.notices.warn(f"{why}\nstarting again: restart {self._state.restarts} of {self._state.max_restarts}")

    def _report_end(self, run: Run) -> None:
        if not run.is_over and self._state.trouble is Trouble.HALTED and isinstance(run.error, HandshakeError):
            run.error = None  # the halt is the better explanation
        run.is_over = True
        self._set_activity(None)
