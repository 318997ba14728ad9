"""Takes a job through its attempts: starting, the first failure, the timeout, and restarts.

A run is what one `reconfigure` begins: an attempt, and the restarts that follow it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rankpump._pump import closing, waiting
from rankpump._results.errors import HandshakeError, NotInitializedError
from rankpump._util.callers import this_thread
from rankpump._util.deadline import Deadline
from rankpump._util.locks import Lock

if TYPE_CHECKING:
    from rankpump._launch.local import Launcher
    from rankpump._pump.core import Core
    from rankpump._pump.table import Attempt, RankState
    from rankpump._sinks.handshake.sink import Handshake

_MANY_RANKS = 32


class Rules(NamedTuple):
    keep_going: bool
    timeout: float | None
    ready_timeout: float | None
    max_restarts: int
    warn_silent: float | None


class _Run:
    def __init__(self, n: int, ready_timeout: float | None) -> None:
        self.n, self.ready_timeout = n, ready_timeout
        self.restarts = 0
        self.is_halted = self.has_timed_out = self.is_restarting = False
        self.error: BaseException | None = None  # of a restart, until a wait has raised it
        self.kill_after: float | None = None  # once it is halted


class Driver:
    def __init__(self, core: Core, launcher: Launcher, handshake: Handshake | None, rules: Rules) -> None:
        self.size = 0  # all of the public state, so that no thread can see it half set
        self.launcher = launcher
        self.on_start: Callable[[RankState], None] = lambda member: None
        self.on_timeout: Callable[[], None] = lambda: None
        self._core, self._handshake, self._rules = core, handshake, rules
        self._changing = Lock()  # held while one attempt is replaced by the next
        self._run = _Run(0, None)
        self._ready_attempt: Attempt | None = None  # the initialized one; it outlasts the close
        self._is_used = False  # the core's attempt has been started
        self._is_spawning = self._has_failed = self._is_leaving = False
        core.is_job, core.on_exit = True, self._react
        launcher.bind(core)

    @property
    def was_ready(self) -> bool:
        return self._ready_attempt is not None

    def check_initialized(self, or_restarting: bool = False) -> None:
        self._core.monitor.check()
        with self._core.monitor.lock:
            if self._ready_attempt is None and not (or_restarting and (self._run.is_restarting or self._run.error)):
                raise NotInitializedError("the job is not initialized: a call of reconfigure() must succeed first")

    def reconfigure(self, n: int, ready_timeout: float | None) -> None:
        def change() -> None:
            run = self._begin_run(n, ready_timeout)
            if not self._replace_attempt(run):
                if run.has_timed_out:
                    raise TimeoutError("the job's timeout ran out while its ranks were starting")
                raise NotInitializedError("the job was stopped while its ranks were starting")

        # In turn, so that a halt which Ctrl-C kept its caller from waiting for cannot hit the new run.
        self._core.supervisor.call(lambda: self._run.is_restarting and self._halt(closing.TIMEOUT))
        self._change_attempt(change)

    def run(self, n: int) -> Attempt:
        """The only run of a job. It keeps a `halt` that came first, and a failed start uses up a restart."""
        self._change_attempt(lambda: self._replace_until_ready(self._begin_run(n, None, keeps_halt=True)))
        return self.finish(Deadline(None))

    def finish(self, deadline: Deadline) -> Attempt:
        """Waits for the present run's ranks, through its restarts. Returns the last attempt."""
        core, run = self._core, self._run
        core.check_not_in_sink("wait")
        while True:
            attempt = core.attempt
            self._wait_for_ranks(attempt, deadline)
            if not core.monitor.wait(lambda: not run.is_restarting, deadline):
                raise TimeoutError("timed out waiting for the job to restart")
            with core.monitor.lock:
                if error := run.error:
                    run.error = None
                    raise error
                if run is not self._run or (attempt is core.attempt and len(attempt.ended) == len(attempt.members)):
                    return attempt

    def halt(self, kill_after: float | None) -> list[RankState]:
        """Begins to stop the run, wherever it is, and returns the ranks that it has now."""
        return self._core.supervisor.call(lambda: self._halt(kill_after))

    def leave(self, has_waited: bool) -> None:
        if self._core.monitor.forked:
            return
        self._is_leaving = True
        must_halt = not has_waited and not self._core.monitor.crash
        if must_halt:
            self._core.check_not_in_sink("close")
        try:
            if must_halt:
                self.halt(closing.TIMEOUT)
        finally:
            self._close(has_waited)

    def _close(self, has_waited: bool) -> None:
        with self._changing:
            self.size = 0
            try:
                # Another thread may have started ranks since the wait.
                is_idle = has_waited and not any(member.is_running for member in self._core.attempt.members.values())
                closing.leave(self._core, is_idle)
            finally:
                self.launcher.end_attempt()

    def _halt(self, kill_after: float | None) -> list[RankState]:
        self._run.is_halted, self._run.kill_after = True, kill_after
        return [] if self._core.closing else self._core.stopper.begin(self._core.attempt.members.values(), kill_after)

    def _change_attempt(self, change: Callable[[], None]) -> None:
        core = self._core
        core.check_not_in_sink("reconfigure")
        with self._changing:
            core.check_open()
            try:
                with core.monitor.lock:
                    self.size, self._ready_attempt, core.attempt.is_retired = 0, None, self._is_used
                    core.more_to_come.add("change")  # or a loop over `Lines` would end in the gap before new ranks
                change()
            finally:
                core.more_to_come -= {"change"}  # no call, before which Ctrl-C could come
                core.monitor.notify()

    def _begin_run(self, n: int, ready_timeout: float | None, keeps_halt: bool = False) -> _Run:
        run = _Run(n, self._rules.ready_timeout if ready_timeout is None else ready_timeout)
        with self._core.monitor.lock:
            run.is_halted = self._is_leaving or (keeps_halt and self._run.is_halted)
            self._run = run
        if self._rules.timeout is not None:
            self._core.supervisor.call_later(self._rules.timeout, lambda: self._time_out(run))
        return run

    def _time_out(self, run: _Run) -> None:
        if run is not self._run:
            return
        attempt = self._core.attempt
        waits_for_eof = self._core.grace is None
        unfinished = (member.is_running or (waits_for_eof and not member.ended) for member in attempt.members.values())
        is_busy = run.is_restarting or self._ready_attempt is None or any(unfinished)
        if is_busy and not run.is_halted:
            run.has_timed_out = attempt.timed_out = True
            self._halt(closing.TIMEOUT)
        run.is_halted = True
        self.on_timeout()

    def _may_restart(self, run: _Run, why: str) -> bool:
        if run.is_halted or run.restarts >= self._rules.max_restarts:
            return False
        run.restarts += 1
        self._core.notices.warn(f"{why}\nstarting again: restart {run.restarts} of {self._rules.max_restarts}")
        return True

    def _replace_until_ready(self, run: _Run) -> None:
        while True:
            try:
                self._replace_attempt(run)
            except HandshakeError as error:
                if not self._may_restart(run, str(error)):
                    raise
            else:
                return

    def _replace_attempt(self, run: _Run) -> bool:
        """False if the run was halted before the new ranks were ready."""
        core = self._core
        if self._is_used:
            core.attempt.is_retired = True
            self._retire_attempt()
            if run.is_halted:
                return False
            core.next_attempt()
        self._is_used = True
        core.attempt.timed_out = run.has_timed_out
        try:
            size = core.uninterrupted(lambda: self._spawn(run), cancel=lambda: self.halt(closing.TIMEOUT))
            if self._handshake and not run.is_halted:
                self._handshake.wait(run.ready_timeout)
        except BaseException as error:
            core.stopper.stop(core.attempt.members.values(), closing.TIMEOUT)
            if not (run.is_halted and isinstance(error, HandshakeError)):
                raise
            return False
        with core.monitor.lock:
            if run.is_halted:
                return False
            self._ready_attempt, self.size = core.attempt, size
            self._restart_if_due()
        if self._rules.warn_silent:
            from rankpump._job.silence import SilenceWatch

            SilenceWatch(core, self._rules.warn_silent)
        return True

    def _retire_attempt(self) -> None:
        core = self._core
        core.supervisor.call(lambda: core.stopper.begin(core.attempt.members.values(), closing.TIMEOUT))
        self._wait_for_ranks(core.attempt, Deadline(None))
        self.launcher.end_attempt()
        # Not for consoles: a paused terminal must not hold up a restart.
        durable = (outlet for outlet, sink in core.outlets.items() if sink._is_durable)
        core.monitor.wait(waiting.are_written(durable), Deadline(None))
        waiting.conclude(core, core.attempt)

    def _wait_for_ranks(self, attempt: Attempt, deadline: Deadline) -> None:
        core = self._core
        with core.monitor.lock:
            have_ended = waiting.have_ended(core, attempt.members.values(), this_thread())
        if not core.monitor.wait(have_ended, deadline):
            raise waiting.timed_out(core, attempt)

    def _spawn(self, run: _Run) -> int:
        core, seats = self._core, self.launcher.seats(run.n)
        core.before_adding()
        if core.feeder:
            core.feeder.hold(True)  # or the first ranks would get input that the last do not
        # All ranks start even if the first has failed already, so that a result always has them all.
        self._is_spawning, self._has_failed = True, False
        try:
            core.supervisor.is_gathering = len(seats) > _MANY_RANKS
            self.launcher.start(seats, lambda: run.is_halted, self.on_start)
        finally:
            core.supervisor.is_gathering = False
            with core.monitor.lock:
                self._is_spawning, core.attempt.has_all_ranks = False, True
                if run.is_halted:
                    core.stopper.begin(core.attempt.members.values(), run.kill_after)
                elif self._has_failed:
                    self._stop_others()
                core.monitor.notify()
        if core.feeder:
            core.feeder.hold(False)
            if self.launcher.plan.stdin != "none" and not core.feeder.is_forwarding():
                core.feeder.forward(None)
        return self.launcher.world_size(seats)

    def _react(self, member: RankState) -> None:
        """A rank has exited."""
        if member.returncode and not (member.stopped or self._has_failed):
            self._has_failed = True
            self._stop_others()
        self._restart_if_due()

    def _stop_others(self) -> None:
        if not (self._rules.keep_going or self._is_spawning or self._core.closing):
            self._core.stopper.begin(self._core.attempt.members.values(), closing.TIMEOUT)

    def _restart_if_due(self) -> None:
        core, run, attempt = self._core, self._run, self._ready_attempt
        if not (attempt and self._has_failed and run.restarts < self._rules.max_restarts):
            return
        if run.is_halted or run.is_restarting or core.closing:
            return
        if not (self._rules.keep_going and any(member.is_running for member in attempt.members.values())):
            run.is_restarting = True
            core.more_to_come.add(run)
            core.start_helper("restart", lambda: self._restart(run, attempt))

    def _restart(self, run: _Run, attempt: Attempt) -> None:
        core = self._core
        try:
            self._wait_for_ranks(attempt, Deadline(None))
            with self._changing:
                if run is self._run and self._may_restart(run, core.snapshot().report()):
                    self._change_attempt(lambda: self._replace_until_ready(run))
        except BaseException as error:
            run.error = error
        with core.monitor.lock:
            run.is_restarting = False
            core.more_to_come.discard(run)
            self._restart_if_due()
            core.monitor.notify()
