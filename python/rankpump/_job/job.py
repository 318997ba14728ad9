"""`Job` and `run`: start the ranks too, stop them when one fails, and start them again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Literal

from rankpump._job.driver import Driver, Run
from rankpump._job.states import State
from rankpump._launch.choice import choose_launcher
from rankpump._launch.plan import MOST_RANKS, Args, Env, Plan
from rankpump._launch.request import StartRequest
from rankpump._launch.watchdog import Watchdog
from rankpump._pump.assembly import Assembly
from rankpump._pump.stopping import STOP_TIMEOUT
from rankpump._pump.table import Attempt
from rankpump._results.names import Sink
from rankpump._results.result import Result
from rankpump._sinks.console.sink import Console
from rankpump._sinks.handshake import Handshake, Marker
from rankpump._util import checks
from rankpump._util.threads import Reply
from rankpump._util.waiting import NEVER, Deadline, Steps, Until

_MAX_LINE = 1 << 20


class Job:
    """A set of ranks that can be replaced by another, of any size, while the sinks go on. Any thread may use it.

    It starts nothing until `reconfigure`. `ready` is a marker, or a `Handshake`, that each rank must print before the
    job counts as initialized. docs/api.md has the other keywords, which are those of `run`.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        args: Args,
        *,
        ready: Marker | Handshake | None = None,
        sinks: Iterable[Sink] | None = None,
        env: Env = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        keep_going: bool = False,
        check: bool = False,
        engine: str | None = None,
        grace: float | None = 2.0,
        merge_stderr: bool = False,
        stdin: Literal["none", "0", 0, "all"] | None = "none",
        pty: bool = False,
        ready_timeout: float | None = None,
        max_restarts: int = 0,
        warn_silent: float | None = None,
        hosts: str | Iterable[str] | None = None,
        hostfile: str | os.PathLike[str] | None = None,
        ssh: str | Sequence[str] | None = None,
    ) -> None:
        readers = checks.one_of("stdin", "none" if stdin is None else str(stdin), ("none", "0", "all"))
        plan = Plan(args, env, cwd, readers, merge_stderr, pty)
        state = State(keep_going, checks.whole_number("max_restarts", max_restarts))
        timeout, warn_silent = checks.seconds("timeout", timeout), checks.seconds("warn_silent", warn_silent)
        self._ready_timeout = checks.seconds("ready_timeout", ready_timeout)
        if ready is None and ready_timeout is not None:
            raise ValueError("ready_timeout needs a marker to wait for: give ready too")
        if warn_silent == 0:
            raise ValueError("warn_silent must be more than 0 seconds")
        self._launcher = launcher = choose_launcher(plan, hosts, hostfile, ssh, state.max_restarts)
        handshake = ready if ready is None or isinstance(ready, Handshake) else Handshake(ready)
        self._check = check
        self._checked: Attempt | None = None  # the last whose result a `wait` has checked
        all_sinks, disconnect = _all_sinks(sinks, handshake), launcher.end_attempt if launcher.is_remote else None
        self._parts = parts = Assembly(all_sinks, engine, grace, _MAX_LINE, "filling", launcher.node, disconnect)
        self._driver = Driver(
            parts.loop,
            parts.table,
            parts.stopper,
            parts.waiters,
            self._launch,
            self._release,
            handshake,
            state,
            timeout,
            warn_silent,
        )

    @property
    def is_initialized(self) -> bool:
        """True from a successful `reconfigure` until the next one begins, or the job is closed."""
        return self._driver.size > 0

    @property
    def size(self) -> int:
        """The number of ranks on all hosts; 0 while it is not initialized."""
        return self._driver.size

    def reconfigure(self, n: int, timeout: float | None = None) -> None:
        """Stops and drains the present ranks, starts `n` new ones (on each host), and waits until they are ready.

        `timeout`, by default `ready_timeout`, is for the markers. If it fails, the new ranks are stopped too.
        """
        n, limit = checks.whole_number("n", n, 1, MOST_RANKS), checks.seconds("timeout", timeout)
        self._parts.loop.check_may_wait("reconfigure")
        run = self._new_run(n, limit)
        try:
            self._parts.loop.run(self._driver.reconfigure(run))
        except BaseException:
            self._parts.loop.run(self._driver.give_up(run))
            raise

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until the ranks have ended and the sinks are written. That includes any restarts."""
        return self._parts.loop.wait("wait", self._wait(Deadline(timeout)))

    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates the ranks, goes on reading, and kills them after `timeout` seconds. It is safe at any time."""
        self._parts.loop.run(self._driver.stop(checks.seconds("timeout", timeout)))

    def send_signal(self, signal: int) -> None:
        """Signals each running rank's own process."""
        self._parts.loop.call(self._driver.check_initialized)
        self._parts.loop.run(self._parts.stopper.send_signal(signal))

    def close(self) -> None:
        """Stops the ranks that still run, writes the sinks and frees everything."""
        self._parts.loop.check_may_wait("close")
        self._parts.leave(None, self._driver.leave)

    def __enter__(self) -> Job:
        self._parts.loop.check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._parts.loop.check_may_wait("close")
        self._parts.leave(None if kind else self._finish(), self._driver.leave)
        if not (kind or self._parts.loop.is_forked):
            self._parts.raise_new_failures()
            if self._check and self._checked is not self._parts.table.attempt and self._driver.was_ready():
                self._parts.snapshot().check()

    def _new_run(self, n: int, ready_timeout: float | None = None, watchdog: Watchdog | None = None) -> Run:
        limit = self._ready_timeout if ready_timeout is None else ready_timeout
        return Run(n, limit, self._parts.starter.prepare(), watchdog)

    def _wait(self, deadline: Deadline) -> Steps[Result]:
        self._driver.check_initialized(or_restarting=True)
        attempt = yield from self._driver.finish(deadline)
        return (yield from self._conclude(attempt, deadline))

    def _conclude(self, attempt: Attempt, deadline: Deadline) -> Steps[Result]:
        result = yield from self._parts.waiters.final_result(attempt, deadline)
        if self._check:
            self._checked = attempt
            result.check()
        return result

    def _finish(self) -> Steps[None]:
        attempt = yield from self._driver.finish(NEVER)
        yield from self._parts.waiters.until_done(attempt, NEVER)
        yield from self._driver.leave(STOP_TIMEOUT, has_waited=True)

    def _launch(self, run: Run) -> Steps[Reply[int]]:
        started = self._parts.starter.submit(lambda: self._start_ranks(run), run.cpus)
        started.on_done(self._parts.loop.wake)
        yield Until(lambda: started.is_done and not self._parts.intake.being_added)
        return started

    def _start_ranks(self, run: Run) -> int:
        """On the starter. Returns the number of ranks on all hosts."""
        parts, launcher, seats = self._parts, self._launcher, self._launcher.seats(run.n)
        request = StartRequest(
            attempt=run.attempt.number,
            intake=parts.intake,
            processes=lambda: parts.processes,
            files_per_stream=sum(sink._files_per_stream for sink in parts.sinks.all),
            watchdog=run.watchdog,
            is_cancelled=self._driver.is_halted,
            on_remote_exit=lambda rank: parts.loop.post(lambda: parts.exits.notice(rank.key)),
        )
        parts.sinks.before_adding()
        parts.stdin.hold_forwarding(True)  # or the first ranks would get input that the last do not
        launcher.start(seats, request)
        parts.stdin.hold_forwarding(False)
        if launcher.plan.stdin != "none" and not parts.stdin.forwarder and not request.is_cancelled():
            parts.stdin.forward(None)
        return launcher.world_size(seats)

    def _release(self, attempt: Attempt) -> Steps[None]:
        if self._launcher.is_remote:
            yield from self._parts.loop.on_helper("disconnect", self._launcher.end_attempt)
        yield Until(self._parts.sinks.are_written(only_durable=True))  # a paused terminal must not hold up a restart
        yield from self._parts.sinks.store(attempt)


def run(
    args: Args,
    n: int = 1,
    *,
    sinks: Iterable[Sink] | None = None,
    env: Env = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    keep_going: bool = False,
    check: bool = False,
    ready: Marker | Handshake | None = None,
    engine: str | None = None,
    grace: float | None = 2.0,
    merge_stderr: bool = False,
    stdin: Literal["none", "0", 0, "all"] | None = "none",
    pty: bool = False,
    ready_timeout: float | None = None,
    max_restarts: int = 0,
    warn_silent: float | None = None,
    hosts: str | Iterable[str] | None = None,
    hostfile: str | os.PathLike[str] | None = None,
    ssh: str | Sequence[str] | None = None,
) -> Result:
    """Runs `n` ranks of a command (on each host) to their end, by default showing their output on a `Console`.

    `args` and `env` may be functions of the rank; `env` adds to the environment. The first failure stops the other
    ranks unless `keep_going`. At `timeout` they are stopped, and the result says `timed_out`. With `check`, a failure
    raises `RankError`. docs/api.md has the other keywords.
    """
    keywords = dict(locals())  # every argument but `n` is also one of `Job`
    n = checks.whole_number("n", keywords.pop("n"), 1, MOST_RANKS)
    with Job(**keywords) as job:
        attempt = job._parts.loop.run(job._driver.run_once(job._new_run(n)))
        return job._parts.loop.run(job._conclude(attempt, NEVER))


def _all_sinks(given: Iterable[Sink] | None, handshake: Handshake | None) -> list[Sink]:
    sinks: list[Sink] = [Console()] if given is None else [given] if isinstance(given, Sink) else list(given)
    return [*sinks, handshake] if handshake and handshake not in sinks else sinks
