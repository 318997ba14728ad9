"""`Job` and `run`: start the ranks too, stop them when one fails, and start them again."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from types import EllipsisType, TracebackType
from typing import Any, Literal

from rankpump._engine.choice import EngineName
from rankpump._job import refusal
from rankpump._job.supervisor import Supervisor, sinks_of_job
from rankpump._launch.options import Args, Env, checked_size
from rankpump._model.sink import Sink
from rankpump._os import signals
from rankpump._pump.grace import GRACE
from rankpump._pump.parts import PumpOwner
from rankpump._pump.stopping import checked_timeout
from rankpump._results import Result
from rankpump._sinks.handshake import Handshake
from rankpump._sinks.handshake_wait import Marker
from rankpump._util import checks
from rankpump._util.waiting import NEVER, Deadline


class Job(PumpOwner):
    """A set of ranks that you can replace with another set, of any size, while the sinks stay open.

    It starts nothing until you call `reconfigure`. It takes the same keywords as `run`: see `help(rankpump.run)`. Any
    thread may use it. At the end of a `with` block it waits and closes. If an exception ends the block, it stops the
    ranks first.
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
        engine: EngineName | None = None,
        grace: float | None = GRACE,
        merge_stderr: bool = False,
        stdin: Literal["none", "0", "all", "prompt"] | int | None = "none",
        pty: bool = False,
        ready_timeout: float | None = None,
        max_restarts: int = 0,
        warn_silent: float | None = None,
        hosts: str | Iterable[str] | None = None,
        hostfile: str | os.PathLike[str] | None = None,
        ssh: str | Sequence[str] | None = None,
        stop_timeout: float | EllipsisType | None = ...,
        handle_signals: bool = False,
        hang_timeout: float | None = None,
        nnodes: int | None = None,
        node_rank: int | None = None,
        master_addr: str | None = None,
        master_port: int | None = None,
        restart_delay: float = 0,
        progress: str | re.Pattern[str] | None = None,
        slurm: bool = False,
        srun: str | Sequence[str] | None = None,
    ) -> None:
        self._supervisor = supervisor = Supervisor(locals())
        self._parts, self._driver = supervisor.parts, supervisor.driver
        self._parts.leaver.warn_if_dropped(self)

    @property
    def is_initialized(self) -> bool:
        """True from a successful `reconfigure` until the next one begins, or the job is closed."""
        return self._driver.size > 0

    @property
    def size(self) -> int:
        """The number of ranks on all hosts; 0 while it is not initialized."""
        return self._driver.size

    def reconfigure(self, n: int | None = None, timeout: float | None = None) -> None:
        """Stops the present ranks, reads their last output, starts new ones, and waits until those are ready.

        If that fails, the new ranks are stopped too. Each call begins the job's `timeout` and its count of restarts
        afresh.

        Args:
            n: How many ranks to start, as in `run`.
            timeout: How many seconds they have to print the `ready` marker. By default `ready_timeout`.
        """
        n, limit = checked_size(n), checks.seconds("timeout", timeout)
        self._parts.loop.check_may_wait("reconfigure")
        self._supervisor.run_due_signal_action()
        run = self._supervisor.new_run(n, limit)
        try:
            self._parts.loop.run(self._driver.reconfigure(run))
        except BaseException as error:
            self._parts.loop.run(self._driver.give_up(run, signals.behind(error)))
            raise
        finally:
            self._supervisor.run_due_signal_action()

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until the ranks have ended, after any restarts, and the sinks have all the output.

        Restarts happen in the background. If the ranks of a restart cannot be started, this raises that error. It
        raises `NotInitializedError` if the job has no ranks, and otherwise raises as `Pump.wait` does.
        """
        try:
            return self._parts.loop.wait("wait", self._supervisor.wait(Deadline(timeout)))
        finally:
            self._supervisor.run_due_signal_action()

    def stop(self, timeout: float | EllipsisType | None = ..., *, wait: bool = True) -> None:
        """Asks the ranks to end, and kills those that are left after `timeout` seconds, by default `stop_timeout`.

        It is safe at any time. It also ends a `reconfigure` that is under way, and prevents restarts. With `wait=False`
        it returns at once, and the stop goes on.
        """
        self._parts.loop.run(self._driver.stop(checked_timeout("timeout", timeout), wait))

    def send_signal(self, signal: int) -> None:
        """Signals each running rank's program. Raises `NotInitializedError` if the job has no ranks."""
        self._parts.loop.call(self._driver.check_initialized)
        self._parts.loop.run(self._parts.signaller.send_signal(checks.signal_number(signal)))

    def stacks(self) -> str:
        """Says where in their code the running ranks are, with equal stacks grouped. The ranks keep running.

        It needs py-spy. For a rank whose stack it cannot get, the text says why.
        """
        return self._parts.loop.run(self._supervisor.describe_stacks())

    def close(self) -> None:
        """Stops the ranks that still run, writes the sinks and frees everything."""
        self._supervisor.close(None, sys.exc_info()[1])  # it may be called from a `finally`

    def __enter__(self) -> Job:
        self._supervisor.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._supervisor.__exit__(kind, error, traceback)


def run(
    args: Args,
    n: int | None = None,
    *,
    sinks: Iterable[Sink] | None = None,
    env: Env = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    keep_going: bool = False,
    check: bool = False,
    ready: Marker | Handshake | None = None,
    engine: EngineName | None = None,
    grace: float | None = GRACE,
    merge_stderr: bool = False,
    stdin: Literal["none", "0", "all", "prompt"] | int | None = "none",
    pty: bool = False,
    ready_timeout: float | None = None,
    max_restarts: int = 0,
    warn_silent: float | None = None,
    hosts: str | Iterable[str] | None = None,
    hostfile: str | os.PathLike[str] | None = None,
    ssh: str | Sequence[str] | None = None,
    stop_timeout: float | EllipsisType | None = ...,
    handle_signals: bool = False,
    hang_timeout: float | None = None,
    nnodes: int | None = None,
    node_rank: int | None = None,
    master_addr: str | None = None,
    master_port: int | None = None,
    restart_delay: float = 0,
    progress: str | re.Pattern[str] | None = None,
    slurm: bool = False,
    srun: str | Sequence[str] | None = None,
) -> Result:
    """Runs `n` ranks of a command (on each host) to their end, by default showing their output on a `Console`.

    Each rank gets RANK, WORLD_SIZE and torchrun's other variables. When one fails, the others are stopped.

    Args:
        args: The command, or a function of the rank's number that gives it.
        n: How many ranks to start, on each host. By default 1, or as many as a scheduler's host file has slots.
        sinks: Where the output goes. By default, to one `Console`.
        env: Variables to add to the environment, or a function of the rank's number that gives them.
        cwd: The folder that the ranks start in.
        timeout: After so many seconds, restarts included, the ranks are stopped and the result says `timed_out`.
        keep_going: Lets the other ranks go on when one fails.
        check: Raises `RankError` after a failure or a timeout. A `Job` does so in `wait`, or at the end of `with`.
        ready: A text, a pattern or a `Handshake`. The start counts as failed unless each rank prints such a line.
        engine: By default the variable RANKPUMP_ENGINE, else "auto".
        grace: How many seconds a descendant may hold a pipe open after its rank's exit. None waits for EOF.
        merge_stderr: Sends each rank's stderr into its stdout, which keeps the order of the two.
        stdin: Who gets the launcher's input: "none", "all", a rank's number, or "prompt" for the rank that last
            showed a prompt. After a restart, a file is sent again; of a pipe, the new ranks get the rest.
        pty: Gives the ranks pseudo-terminals, so that they print as they do at a terminal.
        ready_timeout: How many seconds the ranks have to print their `ready` lines.
        max_restarts: How often all ranks are started again after a failure or a hang.
        warn_silent: Warns of ranks that have printed nothing for so many seconds.
        hosts: Runs the ranks on these hosts, over ssh.
        hostfile: A file that names such hosts.
        ssh: The command that reaches a host, in place of `ssh`.
        stop_timeout: The seconds from SIGTERM to SIGKILL in any stop, or None for no limit. By default 30, and 600
            after a signal from outside. A kill is logged as a warning.
        handle_signals: Passes the launcher's signals on to the ranks, and reads their last output before it ends.
        hang_timeout: When no rank has printed for so many seconds, takes their stacks and stops them as timed out.
        nnodes: How many nodes the job has, if something else starts a launcher on each.
        node_rank: This node's number among those, from 0.
        master_addr: The ranks' MASTER_ADDR: the name or address of node 0.
        master_port: The ranks' MASTER_PORT.
        restart_delay: How many seconds to wait before each restart.
        progress: A regular expression. Only lines that have a match count for `hang_timeout` and `warn_silent`.
        slurm: Runs the ranks on all the nodes of the Slurm allocation that the launcher is in, or on `nnodes` of them.
        srun: The command that starts those nodes, in place of `srun`, such as "srun --container-image=x".
    """
    sinks = sinks_of_job(sinks)
    with refusal.recorded_in(sinks):
        n = checked_size(n)
    with (supervisor := Supervisor(locals())):
        attempt = supervisor.parts.loop.run(supervisor.driver.run_once(supervisor.new_run(n, is_only_run=True)))
        return supervisor.parts.loop.run(supervisor.checked_result(attempt, NEVER))


DEFAULT_OPTIONS: dict[str, Any] = run.__kwdefaults__ or {}
"""The command has these too, for each flag that is not given."""
