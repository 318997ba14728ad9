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
from rankpump._launch.watchdog import Watchdog
from rankpump._pump.assembly import Assembly
from rankpump._pump.table import Attempt
from rankpump._results.names import Sink
from rankpump._results.result import Result
from rankpump._sinks.console.sink import Console
from rankpump._sinks.handshake import Handshake, Marker
from rankpump._util import checks
from rankpump._util.waiting import NEVER, Deadline, Steps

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
        self._parts = Assembly(_all_sinks(sinks, handshake), engine, grace, _MAX_LINE, "filling", launcher.node)
        self._driver = Driver(self._parts, launcher, handshake, state, timeout, warn_silent)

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
        run = Run(n, self._ready_timeout if limit is None else limit, self._parts.starter.prepare())
        try:
            self._parts.loop.run(self._driver.reconfigure(run))
        except BaseException:
            self._parts.loop.run(self._driver.give_up(run))
            raise

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until the ranks have ended and the sinks are written. That includes any restarts."""
        self._parts.loop.check_may_wait("wait")
        return self._parts.loop.run(self._wait(Deadline(timeout)))

    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates the ranks, goes on reading, and kills them after `timeout` seconds. It is safe at any time."""
        self._parts.loop.run(self._driver.stop(checks.seconds("timeout", timeout)))

    def send_signal(self, signal: int) -> None:
        """Signals each running rank's own process."""
        self._parts.loop.call(self._driver.check_initialized)
        self._parts.send_signal(signal)

    def close(self) -> None:
        """Stops the ranks that still run, writes the sinks and frees everything."""
        self._leave(has_waited=False)

    def __enter__(self) -> Job:
        self._parts.loop.check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        has_waited = False
        try:
            if kind is None and not self._parts.loop.is_forked:
                self._parts.loop.check_may_wait("wait")
                self._parts.loop.run(self._finish())
                has_waited = True
        finally:
            self._leave(has_waited)
        if has_waited and self._check and self._checked is not self._parts.table.attempt and self._driver.was_ready():
            self._parts.snapshot().check()

    def _run_once(self, n: int, watchdog: Watchdog | None = None) -> Attempt:
        """For `run` and the command. Unlike after `reconfigure`, a start that is not ready uses up a restart."""
        run = Run(n, self._ready_timeout, self._parts.starter.prepare(), watchdog)
        return self._parts.loop.run(self._driver.run_once(run))

    def _leave(self, has_waited: bool, raises_failures: bool = True) -> None:
        loop, has_ended = self._parts.loop, False
        loop.check_may_wait("close")
        try:
            if not (loop.is_forked or loop.crash):
                has_ended = loop.run(self._driver.prepare_to_close(has_waited))
        finally:
            self._parts.leave(has_ended, raises_failures)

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
        return job._parts.loop.run(job._conclude(job._run_once(n), NEVER))


def _all_sinks(given: Iterable[Sink] | None, handshake: Handshake | None) -> list[Sink]:
    sinks: list[Sink] = [Console()] if given is None else [given] if isinstance(given, Sink) else list(given)
    return [*sinks, handshake] if handshake and handshake not in sinks else sinks
