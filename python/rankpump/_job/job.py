"""`Job` and `run`: start the ranks too, stop them when one fails, and start them again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Literal

from rankpump._job.driver import Driver, Rules
from rankpump._launch.choice import choose_launcher
from rankpump._launch.plan import MOST_RANKS, Args, Env, Plan
from rankpump._pump import waiting
from rankpump._pump.core import Core
from rankpump._results.sink import Sink
from rankpump._util import checks
from rankpump._util.deadline import Deadline

if TYPE_CHECKING:
    from rankpump._pump.table import Attempt
    from rankpump._results.result import Result
    from rankpump._sinks.handshake.explain import Marker
    from rankpump._sinks.handshake.sink import Handshake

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
        rules = Rules(
            keep_going,
            checks.seconds("timeout", timeout),
            checks.seconds("ready_timeout", ready_timeout),
            checks.whole_number("max_restarts", max_restarts),
            checks.seconds("warn_silent", warn_silent),
        )
        if ready is None and ready_timeout is not None:
            raise ValueError("ready_timeout needs a marker to wait for: give ready too")
        if rules.warn_silent == 0:
            raise ValueError("warn_silent must be more than 0 seconds")
        launcher = choose_launcher(plan, hosts, hostfile, ssh, rules.max_restarts)
        handshake = _as_handshake(ready)
        self._check = check
        self._checked: Attempt | None = None
        self._core = Core(_all_sinks(sinks, handshake), engine, grace, _MAX_LINE)
        self._driver = Driver(self._core, launcher, handshake, rules)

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
        self._driver.reconfigure(checks.whole_number("n", n, 1, MOST_RANKS), checks.seconds("timeout", timeout))

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until the ranks have ended and the sinks are written. That includes any restarts."""
        deadline = Deadline(timeout)
        self._driver.check_initialized(or_restarting=True)
        return self._conclude(self._driver.finish(deadline), deadline)

    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates the ranks, goes on reading, and kills them after `timeout` seconds. It is safe at any time."""
        timeout = checks.seconds("timeout", timeout)
        self._core.stopper.stop(self._driver.halt(timeout), timeout)

    def send_signal(self, signal: int) -> None:
        """Signals each running rank's own process."""
        self._driver.check_initialized()
        self._core.send_signal(signal)

    def close(self) -> None:
        """Stops the ranks that still run, writes the sinks and frees everything."""
        self._driver.leave(has_waited=False)

    def __enter__(self) -> Job:
        self._core.check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        has_waited = False
        try:
            if kind is None and not self._core.monitor.forked:
                attempt = self._driver.finish(Deadline(None))
                waiting.until_done(self._core, attempt, Deadline(None))
                has_waited = True
        finally:
            self._driver.leave(has_waited)
        if has_waited and self._check and self._checked is not self._core.attempt and self._driver.was_ready:
            self._core.snapshot().check()

    def _conclude(self, attempt: Attempt, deadline: Deadline) -> Result:
        result = waiting.wait(self._core, attempt, deadline)
        if self._check:
            self._checked = attempt
            result.check()
        return result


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
    n = checks.whole_number("n", n, 1, MOST_RANKS)
    with Job(
        args,
        ready=ready,
        sinks=sinks,
        env=env,
        cwd=cwd,
        timeout=timeout,
        keep_going=keep_going,
        check=check,
        engine=engine,
        grace=grace,
        merge_stderr=merge_stderr,
        stdin=stdin,
        pty=pty,
        ready_timeout=ready_timeout,
        max_restarts=max_restarts,
        warn_silent=warn_silent,
        hosts=hosts,
        hostfile=hostfile,
        ssh=ssh,
    ) as job:
        return job._conclude(job._driver.run(n), Deadline(None))


def _as_handshake(ready: Marker | Handshake | None) -> Handshake | None:
    if ready is None:
        return None
    from rankpump._sinks.handshake.sink import Handshake

    return ready if isinstance(ready, Handshake) else Handshake(ready)


def _all_sinks(given: Iterable[Sink] | None, handshake: Handshake | None) -> list[Sink]:
    if given is None:
        from rankpump._sinks.console.sink import Console

        given = [Console()]
    sinks: list[Sink] = [given] if isinstance(given, Sink) else list(given)
    return [*sinks, handshake] if handshake and handshake not in sinks else sinks
