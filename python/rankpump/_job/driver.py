"""Feeds a job's table of states with what happens in its pump, and carries the actions out. It runs on the loop."""

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._job import inquiry, lingering, states
from rankpump._job.attempts import Attempts, RunRequest
from rankpump._job.states import Action, Event, State
from rankpump._job.watches import RecordStacks, Watches
from rankpump._launch.commands import NodeSignalled
from rankpump._launch.options import JobOptions
from rankpump._model.errors import HandshakeError, NotInitializedError, StateError, exit_status_for
from rankpump._model.events import Message
from rankpump._model.outcome import MOST_EARLIER_CAUSES, Cause, Silence
from rankpump._os import signals
from rankpump._pump.parts import PumpParts
from rankpump._pump.stopping import Timeout, mark_stopped
from rankpump._pump.waiters import timeout_error
from rankpump._sinks.handshake import all_marked_lines
from rankpump._state.attempt import Attempt
from rankpump._state.loop import Task
from rankpump._state.pump_loop import Closing
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankAdded, RankExited
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import NEVER, Deadline, Steps, Until, UntilRead, pause


class JobTimedOut:
    """An event: the job's `timeout` has run out, whether or not any rank still ran."""


class Driver:
    def __init__(self, parts: PumpParts, options: JobOptions, attempts: Attempts, watches: Watches) -> None:
        self.size = 0  # 0 until ready; `Job.size` and `is_initialized` both read it, so they always agree
        self._loop = loop = parts.loop
        self._table, self._stopper, self._waiters, self._sinks = parts.table, parts.stopper, parts.waiters, parts.sinks
        self._options, self._attempts, self._watches = options, attempts, watches
        self._state = State(options.keep_going, options.max_restarts)
        self._run: RunRequest | None = None
        self._world_size = 0
        self._kill_after: Timeout = ...  # for the next stop
        self._is_leaving = False
        self._activity: Task[None] | None = None  # what will bring the event that the present phase waits for
        self._timer: Task[None] | None = None
        self._inquiry: Task[None] | None = None  # it ends by stopping the ranks; an attempt has at most one
        self._failed: list[RankState] = []  # the attempt's ranks that have failed by themselves
        self._record_stacks: RecordStacks | None = None  # set when the attempt has hung
        self._causes: tuple[Cause, ...] = ()  # of the run's last attempts
        loop.subscribe(RankAdded, self._on_added)
        loop.subscribe(RankExited, self._on_exited)
        loop.subscribe(NodeSignalled, self._on_node_signalled)
        loop.subscribe(Closing, lambda _: self._handle("close"))

    # What a job's caller asks for:

    def reconfigure(self, run: RunRequest) -> Steps[None]:
        if self._run and self._run.was_ready and not self._state.may_reconfigure():
            self.halt(...)  # a restart is under way
        yield UntilRead(lambda: self._state.may_reconfigure())
        self._begin(run, "reconfigure")
        yield UntilRead(lambda: run.was_ready or run.is_over)
        if run.was_ready:
            return
        if run.error:
            raise run.error
        if run.has_timed_out:
            raise TimeoutError("the job's timeout ran out while its ranks were starting")
        if run.attempt.has_hung:
            raise TimeoutError(self._waiters.diagnosis(run.attempt).report())
        raise NotInitializedError("the job was stopped while its ranks were starting")

    def give_up(self, run: RunRequest, signal: int | None) -> Steps[None]:
        """Stops a run's ranks if they are not ready yet. It is for a `reconfigure` that has been interrupted."""
        if run is self._run and not (run.was_ready or run.is_over):
            if signal:
                self._table.record_signal(signal)
            self.halt(...)
            yield Until(lambda: run.is_over or self._state.phase == "restarting")

    def run_once(self, run: RunRequest) -> Steps[Attempt]:
        """Runs a job's only run to its end. Unlike in `reconfigure`, a start that is not ready uses up a restart."""
        self._begin(run, "run once")
        return (yield from self.finish(NEVER))

    def finish(self, deadline: Deadline) -> Steps[Attempt]:
        """Waits for the present run, through its restarts. Returns its last attempt."""
        if not (run := self._run):
            return self._table.attempt
        if not (yield UntilRead(lambda: run.is_over, deadline)):
            raise timeout_error(run.attempt, "the job to restart")
        if (error := run.error) and (run.was_ready or self._state.is_only_run):
            run.error = None
            raise error
        return run.attempt

    def check_initialized(self, or_restarting: bool = False) -> None:
        run = self._run
        is_restarting = run and run.was_ready and (run.error or not run.is_over or self._state.is_halted())
        if not (self._state.is_initialized or (or_restarting and is_restarting)):
            raise NotInitializedError("the job is not initialized: a call of reconfigure() must succeed first")

    def has_no_ranks(self) -> bool:
        """Says whether no rank runs, has descendants that a stop waits for, or is on its way."""
        return not self._table.expects_ranks and bool(self._waiters.have_ended(self._table.attempt)())

    def was_ready(self) -> bool:
        """Says whether the present attempt has been ready. Unlike `size`, this outlasts the close."""
        return self._state.is_initialized

    def halt(self, kill_after: Timeout) -> None:
        """Begins to stop the run, wherever it is."""
        if not self._loop.is_closing:
            self._kill_after = kill_after
            self._handle("halt in silence" if kill_after != 0 and self._note_silence() else "halt")

    def stop(self, kill_after: Timeout, must_wait: bool = True) -> Steps[None]:
        self.halt(kill_after)
        if must_wait:
            yield Until(self._has_no_inquiry)
            yield from self._stopper.wait(self._table.ranks(), kill_after)

    def stop_for_signal(self, number: int, must_wait: bool = True) -> Steps[None]:
        """Records a signal from outside, and stops the run."""
        self._table.record_signal(number)
        yield from self.stop(..., must_wait)

    def leave(self, kill_after: Timeout, has_waited: bool = False) -> Steps[None]:
        """Refuses new runs, and stops the present one. Even after a wait, another thread may have begun one."""
        self._is_leaving = True
        if not (has_waited and self._state.phase in ("idle", "finished")):
            self.halt(kill_after)
            yield Until(lambda: self._state.phase != "starting" and self._has_no_inquiry())
            yield from self._stopper.stop(kill_after)

    # Events:

    def _handle(self, event: Event) -> None:
        self._state, actions = states.step(self._state, event)
        self.size = self._world_size if self._state.is_initialized and not self._loop.is_closing else 0
        self._table.expects_ranks = self._state.expects_ranks()
        if self._run:
            for action in actions:
                self._carry_out(action, self._run)

    def _begin(self, run: RunRequest, event: Event) -> None:
        if self._is_leaving or self._loop.is_closing:
            raise StateError("the pump is closed")
        if self._run:
            self._run.is_over = True
        self._run, run.attempt, self._kill_after, self._causes = run, self._table.attempt, ..., ()
        if self._timer:
            self._timer.is_cancelled = True
        if self._options.timeout is not None:
            self._timer = self._loop.run_in_background(self._time_out(run, self._options.timeout))
        self._handle(event)

    def _on_added(self, event: RankAdded) -> None:
        if self._state.is_halted():  # its start was under way when the halt came
            self._stopper.begin([event.rank], self._kill_after)

    def _on_exited(self, event: RankExited) -> None:
        if event.rank.returncode and not event.rank.stopped:
            self._failed.append(event.rank)
            self._handle("rank failed")
        self._check_for_last_exit()

    def _on_node_signalled(self, event: NodeSignalled) -> None:
        if event.number in signals.ENDING:
            self._table.record_signal(event.number)
            if not self._state.is_halted():
                self.halt(...)

    def _check_for_last_exit(self) -> None:
        if not self._table.attempt.running_processes:
            self._handle("all exited")

    def _time_out(self, run: RunRequest, timeout: float) -> Steps[None]:
        yield from pause(timeout)
        state, attempt = self._state, self._table.attempt
        waits_for_eof = self._stopper.grace.seconds is None and bool(attempt.unended)
        is_busy = attempt.running_processes or waits_for_eof or state.expects_ranks() or not state.may_reconfigure()
        if is_busy and not state.is_halted():
            run.has_timed_out = attempt.timed_out = True
            self._loop.publish(Message(f"the job's timeout of {timeout:g} s has run out"))
            self._note_silence()
            self._handle("timed out")
        self._loop.publish(JobTimedOut())

    def _on_hang(self, silence: Silence, record_stacks: RecordStacks) -> None:
        if self._is_undisturbed():
            self._loop.warn("the job has hung: stopping the ranks")
            self._table.attempt.timed_out, self._table.attempt.silence = True, silence
            self._record_stacks = record_stacks
            self._handle("hung")

    def _on_death(self, ranks: list[RankState]) -> None:
        """Fails ranks that have raised an uncaught exception and not exited."""
        if self._is_undisturbed():
            who = name_ranks(rank.number for rank in ranks)
            self._loop.warn(
                f"{who} raised an uncaught exception, and did not exit within {lingering.LONGEST_SILENCE:g} s"
            )
            for rank in mark_stopped(ranks):
                rank.has_died = self._table.attempt.has_dead_rank = True
                self._failed.append(rank)
            self._handle("rank failed")
            self._stopper.begin(ranks, self._kill_after)

    def _is_undisturbed(self) -> bool:
        """Says whether the ranks run, and no stop is on its way."""
        return self._state.phase in ("awaiting ready", "running") and not self._inquiry

    def _note_silence(self) -> bool:
        """Records a long silence, for a stop that is about to begin. Says whether there is one."""
        if silence := self._is_undisturbed() and self._watches.long_silence(self._table.attempt):
            self._table.attempt.silence = silence
        return bool(silence)

    # Actions:

    def _carry_out(self, action: Action, run: RunRequest) -> None:
        match action:
            case "start":
                self._set_activity(self._start(run))
            case "await ready":
                self._watches.begin(run.attempt, self._on_hang, self._on_death)
                self._set_activity(self._await_ready(run))
            case "await end" | "await end with limit":
                self._set_activity(self._await_end(run, has_limit=action == "await end with limit"))
            case "retire":
                run.attempt.stage = "retired"
                self._cut_inquiry_short()
                self._set_activity(self._retire(run.attempt))
            case "stop once the cause is known" | "take stacks and stop":
                if not self._inquiry:
                    self._inquiry = self._loop.run_in_background(self._inquire(run.attempt, action))
                elif self._state.is_halted():
                    self._carry_out("stop ranks", run)
            case "stop ranks":
                self._cut_inquiry_short()
                self._stopper.begin(self._table.ranks(), self._kill_after)
            case "next attempt":
                self._table.replace_attempt()
                run.attempt, self._inquiry, self._failed = self._table.attempt, None, []
                run.attempt.earlier_causes, self._record_stacks = self._causes, None
            case "report ready":
                run.was_ready = run.attempt.was_ready = True
            case "report restart":
                error, run.error = run.error, None
                diagnosis = self._waiters.diagnosis(run.attempt)
                why, self._causes = error or diagnosis.report(), (*self._causes, diagnosis.cause)[-MOST_EARLIER_CAUSES:]
                when = f" in {self._options.restart_delay:g} s" if self._options.restart_delay else ""
                count = f"restart {self._state.restarts} of {self._state.max_restarts}"
                self._loop.warn(f"{why}\nstarting again{when}: {count}")
                self._record_error(error)
            case "report end":
                if self._state.is_halted() and isinstance(run.error, HandshakeError):
                    run.error = None  # the halt is why the ranks were not ready
                self._record_error(run.error)
                run.is_over = True
                self._cut_inquiry_short()
                self._set_activity(None)

    def _record_error(self, error: BaseException | None) -> None:
        if error:
            self._table.record_error(str(error) or type(error).__name__, exit_status_for(error))

    def _set_activity(self, steps: Steps[None] | None) -> None:
        if self._activity:
            self._activity.is_cancelled = True
        self._activity = None if steps is None else self._loop.run_in_background(steps)

    def _inquire(self, attempt: Attempt, action: Action) -> Steps[None]:

        def stop(ranks: list[RankState]) -> Steps[None]:
            self._stopper.begin(ranks, self._kill_after)
            yield Until(self._stopper.has_asked_all)

        if self._record_stacks:
            yield from self._record_stacks(stop)
        elif action == "take stacks and stop":
            yield from inquiry.record_stacks(self._loop, attempt, "stopping", stop)
        elif self._failed:
            yield from inquiry.await_cause(self._loop, attempt, self._failed, stop)
        self._stopper.begin(self._table.ranks(), self._kill_after)

    def _has_no_inquiry(self) -> bool:
        return not self._inquiry or self._inquiry.is_done

    def _cut_inquiry_short(self) -> None:
        if self._inquiry:
            self._inquiry.is_cancelled = True

    def _start(self, run: RunRequest) -> Steps[None]:
        started = yield from self._attempts.launch(run, lambda: self._state.is_halted())
        run.attempt.stage = "full"
        try:
            self._world_size = started.get()
        except BaseException as error:  # a user's function for `args` or `env` may raise anything
            run.error = error
        self._handle("start failed" if run.error else "started")

    def _await_ready(self, run: RunRequest) -> Steps[None]:
        try:
            if self._options.ready:
                yield from all_marked_lines(self._options.ready, run.ready_timeout)
        except (HandshakeError, ValueError) as error:
            run.error = error
            run.attempt.timed_out |= isinstance(error, HandshakeError) and error.timed_out
            self._handle("not ready" if isinstance(error, HandshakeError) else "start failed")
        else:
            self._handle("ready")
            self._check_for_last_exit()

    def _await_end(self, run: RunRequest, has_limit: bool) -> Steps[None]:
        """Waits for the ranks' end. After a failed start that has a limit, so that a stuck sink hides no error."""
        yield Until(self._has_no_inquiry)
        if has_limit:
            yield from self._stopper.wait(self._table.ranks(), self._kill_after)
        else:
            # Unless a restart needs these ranks to end, no full sink is given up on.
            yield (UntilRead if self._state.will_restart() else Until)(self._waiters.have_ended(run.attempt))
        if isinstance(run.error, HandshakeError) and not run.error.timed_out:
            _name_the_cause(run.error, self._waiters.diagnosis(run.attempt))
        if self._state.will_restart() and (why := (yield from self._attempts.why_no_restart())):
            self._loop.warn(f"not starting again: {why}")
            self._state = self._state._replace(max_restarts=self._state.restarts)
        self._handle("all ended")

    def _retire(self, attempt: Attempt) -> Steps[None]:
        self._stopper.begin(self._table.ranks(), ...)
        yield UntilRead(self._waiters.have_ended(attempt))
        yield from self._attempts.release(attempt, lambda: self._state.is_halted())
        if self._state.restarts and self._options.restart_delay:  # a `reconfigure` is no restart, and has no delay
            yield Until(lambda: self._state.is_halted(), Deadline(self._options.restart_delay))
        self._handle("retired")


def _name_the_cause(error: HandshakeError, diagnosis: Diagnosis) -> None:
    """Adds the report to the error, which was made when the first rank ended and before its cause showed."""
    if diagnosis.verdict.victims or (diagnosis.culprit and diagnosis.culprit.ending.error):
        headline = next(line for line in reversed(str(error).splitlines()) if not line.startswith(" "))
        error.args = (f"{diagnosis.report()}\n{headline}",)
