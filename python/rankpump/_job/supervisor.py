"""Puts a job together from its options. `Job`, `run` and the command each have one supervisor, and drive it."""

from collections.abc import Mapping
from typing import Any

from rankpump._console.sink import Console
from rankpump._job import refusal
from rankpump._job.attempts import Attempts, RunRequest
from rankpump._job.driver import Driver
from rankpump._job.handlers import Handlers
from rankpump._job.signs_of_life import SignsOfLife
from rankpump._job.watches import Watches
from rankpump._launch.choice import choose_launcher
from rankpump._launch.options import JobOptions
from rankpump._model.sink import Sink
from rankpump._os import host, signals
from rankpump._pump.parts import PumpParts
from rankpump._pump.sink_set import Sinks, listed_sinks
from rankpump._pump.stopping import RanksKilled
from rankpump._results import Result
from rankpump._state.attempt import Attempt
from rankpump._text.kinds import MAX_LINE
from rankpump._util.waiting import NEVER, Deadline, Steps


class Supervisor:
    def __init__(self, given: Mapping[str, Any], is_command: bool = False) -> None:
        """`given` has the keywords of `run`. The command's messages name flags in their place."""
        sinks = sinks_of_job(given["sinks"])
        with refusal.recorded_in(sinks):
            self.options = options = JobOptions(given)
            host.refuse_patched("subprocess")
            launcher = choose_launcher(options)
            sinks += [options.ready] if options.ready and options.ready not in sinks else []
            sinks += (life := SignsOfLife(options.progress)).sinks
            self.parts = parts = PumpParts(
                sinks,
                options.engine,
                options.grace,
                MAX_LINE,
                "filling",
                launcher.node,
                options.stdin == "prompt",
            )
        self.attempts = Attempts(parts, launcher, is_command)
        self.driver = Driver(parts, options, self.attempts, Watches(parts, options, life, launcher.node))
        self._is_command = is_command
        self._checked: Attempt | None = None  # the last whose result a `wait` has checked
        parts.stopper.users_timeout = options.stop_timeout
        parts.stopper.hears_signals = options.handle_signals or is_command
        parts.leaver.stop_ranks = self.driver.leave
        parts.loop.subscribe(RanksKilled, self._tell_of_kill)
        self._handlers = Handlers(parts, self.driver, self.attempts) if options.handle_signals else None

    def new_run(self, n: int | str | None, ready_timeout: float | None = None, is_only_run: bool = False) -> RunRequest:
        limit = self.options.ready_timeout if ready_timeout is None else ready_timeout
        return RunRequest(n, limit, self.parts.starter.prepare(), is_only_run)

    def wait(self, deadline: Deadline) -> Steps[Result]:
        self.driver.check_initialized(or_restarting=True)
        attempt = yield from self.driver.finish(deadline)
        return (yield from self.checked_result(attempt, deadline))

    def checked_result(self, attempt: Attempt, deadline: Deadline) -> Steps[Result]:
        result = yield from self.parts.waiters.final_result(attempt, deadline)
        if self.options.check:
            self._checked = attempt
            result.check()
        return result

    def finish(self) -> Steps[None]:
        """Waits for the ranks and the sinks, and then refuses any further run."""
        attempt = yield from self.driver.finish(NEVER)
        yield from self.parts.waiters.until_done(attempt, NEVER)
        yield from self.driver.leave(..., has_waited=True)

    def describe_stacks(self) -> Steps[str]:
        from rankpump._job.stack_taking import describe  # deferred: it needs the diagnosis

        return (yield from describe(self.parts.loop, self.parts.table.ranks()))

    def run_due_signal_action(self) -> None:
        if self._handlers:
            self._handlers.run_due_action()

    def close(self, finishing: Steps[None] | None, error: BaseException | None) -> None:
        try:
            self.parts.loop.check_may_wait("close")
            self.parts.leaver.leave(finishing, error)
        finally:
            self.run_due_signal_action()

    def __enter__(self) -> None:
        self.parts.loop.check_open()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(None if kind else self.finish(), error)
        if not (kind or self.parts.loop.is_forked):
            self.parts.raise_new_failures()
            if self.options.check and self._checked is not self.parts.table.attempt and self.driver.was_ready():
                self.parts.snapshot().check()

    def _tell_of_kill(self, event: RanksKilled) -> None:
        option = "--stop-timeout" if self._is_command else "stop_timeout"
        if event.timeout == self.parts.stopper.timeout():
            when = f"{event.timeout:g} s after {signals.REQUEST_TO_END}"
            self.parts.loop.warn(f"killed {event.who}, {when}: for more time to save work, raise {option}")
        elif self._is_command:  # in the library, the program itself has just asked for it
            self.parts.loop.warn(f"killed {event.who} without waiting for {option}")


def sinks_of_job(given: Sinks) -> list[Sink]:
    return [Console()] if given is None else listed_sinks(given)
