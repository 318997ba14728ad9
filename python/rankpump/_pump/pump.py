"""`Pump`: takes over the pipes of a launcher's processes and drains them into its sinks."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Iterator
from types import EllipsisType, TracebackType
from typing import IO, Any, Literal, NoReturn

from rankpump._engine.choice import EngineName
from rankpump._model.rank import MILESTONES, Milestone, Rank
from rankpump._model.sink import Sink
from rankpump._os import signals
from rankpump._os.files import absolute
from rankpump._os.process import Command, Initializer, Readable
from rankpump._pump.grace import GRACE
from rankpump._pump.parts import PumpOwner, PumpParts
from rankpump._pump.sink_set import Sinks, listed_sinks
from rankpump._pump.stopping import STOP_TIMEOUT, checked_timeout, finish_files
from rankpump._pump.waiters import RanksInTurn
from rankpump._results import Result
from rankpump._sinks.base import AddingRanks
from rankpump._util import checks, deferred
from rankpump._util.waiting import NEVER, Deadline, Steps, pause

_LARGEST_OFFSET = 1 << 62  # the system counts in 63 bits, and a read adds to it


class Pump(PumpOwner):
    """Reads the stdout and stderr of many processes to EOF, and hands the output to sinks. Any thread may use it.

    Each process is a rank. You can add one at any time, and reading starts at once. Every call that adds a rank takes
    `rank`, its number (by default the lowest that is free), and `label`, a name for it.

    Those calls also take `sinks`: one or several for that rank alone, besides the pump's. They are closed when the rank
    has ended and they have its output, and the rank's `wait` returns only then. So one pump can serve callers that know
    nothing of each other.

    At the end of a `with` or `async with` block the pump reads followed files to their present end, sends EOF to the
    ranks' stdin unless `forward_stdin` is running, waits, and closes. If an exception ends the block, the pump stops
    the ranks that it has started itself, and closes. It does not stop ranks that you only added.

    Args:
        *sinks: Where the output goes.
        engine: "auto", "rust" or "python". By default the variable RANKPUMP_ENGINE decides, else "auto".
        grace: How many seconds to go on reading after a rank's exit, if one of its descendants still holds a pipe open.
            None waits for EOF, or for 10 s after a stop.
        max_line: A line of more bytes than this comes in pieces. Like every size, it may be text such as "4M".
    """

    __module__ = "rankpump"

    def __init__(
        self, *sinks: Sink, engine: EngineName | None = None, grace: float | None = GRACE, max_line: int | str = 1 << 20
    ) -> None:
        self._parts = PumpParts(sinks, engine, grace, max_line)
        self._parts.leaver.warn_if_dropped(self)

    @property
    def engine(self) -> Literal["rust", "python"]:
        """The engine that this pump runs on."""
        return self._parts.engine_name

    def add(
        self,
        process: subprocess.Popen[Any],
        *,
        rank: int | None = None,
        label: str | None = None,
        sinks: Sinks = None,
        terminate: Callable[[], object] | None = None,
    ) -> Rank:
        """Makes a rank of a `Popen` that you have started, and watches its exit.

        The pump takes over whichever pipes the process has, with any output that Python had already buffered. It sets
        `process.stdin`, `process.stdout` and `process.stderr` to None.

        If you give `terminate`, a stop calls it on another thread, in place of sending SIGTERM.
        """
        if (
            sinks is None
            and (express := self._parts.express)
            and (added := express.add(process, rank, label, terminate))
        ):
            return added
        return self._start(lambda: self._parts.processes.add(process, rank, label, terminate, listed_sinks(sinks)))

    def add_pipes(
        self,
        stdout: Readable | None = None,
        stderr: Readable | None = None,
        *,
        rank: int | None = None,
        label: str | None = None,
        sinks: Sinks = None,
        terminate: Callable[[], object] | None = None,
    ) -> Rank:
        """Makes a rank of descriptors or file objects, for a process that is not a `Popen`. The rank ends at their EOF.

        The pump owns the files from now on, unless this call raises. It cannot see the process, so call
        `rank.finish(code)` to give the rank an exit code. A stop calls `terminate`, on another thread.
        """
        files = _given(stdout=stdout, stderr=stderr)
        return self._start(lambda: self._parts.pipes.add(files, rank, label, terminate, own_sinks=listed_sinks(sinks)))

    def spawn(
        self,
        args: Command,
        *,
        pty: bool = False,
        rank: int | None = None,
        label: str | None = None,
        sinks: Sinks = None,
        **popen_options: Any,
    ) -> Rank:
        """Starts a process and makes it a rank. Other keywords, such as `env` and `cwd`, go to `Popen`.

        The process gets a Unix session of its own, or a Job Object on Windows, so a stop reaches its descendants too.
        Its stdin is the null device, unless you pass `stdin=subprocess.PIPE`. With `pty=True` each output stream is a
        pseudo-terminal, so that C programs do not buffer and progress bars draw themselves.
        """
        express = self._parts.express if sinks is None and not pty else None
        if express and (started := express.spawn(args, rank, label, popen_options)):
            return started
        processes, reserve, own = self._parts.processes, self._parts.intake.reserve, listed_sinks(sinks)
        return self._start(lambda: processes.spawn(reserve(rank, label, own), args, pty, popen_options))

    def start(
        self,
        process: deferred.multiprocessing.process.BaseProcess,
        *,
        rank: int | None = None,
        label: str | None = None,
        sinks: Sinks = None,
    ) -> Rank:
        """Starts a `multiprocessing.Process`, in place of its own `start()`, with its stdout and stderr going here.

        It works under fork, spawn and forkserver. What C code writes comes here too, and `join()` still works.
        """
        return self._parts.starter.call(lambda: self._parts.workers).start(process, rank, label, listed_sinks(sinks))

    def initializer(self) -> Initializer:
        """A function that can be pickled. A process on this machine that calls it becomes a rank, from then on.

        Give it as `initializer=` to a `ProcessPoolExecutor` or a `Pool`, or call it first in a worker's function. It
        takes `rank` and `label`, and returns the rank's number.
        """
        return self._parts.starter.call(lambda: self._parts.workers.initializer())

    def follow(
        self,
        stdout: str | os.PathLike[str] | None = None,
        stderr: str | os.PathLike[str] | None = None,
        *,
        offset: int | str = 0,
        rank: int | None = None,
        label: str | None = None,
        sinks: Sinks = None,
    ) -> Rank:
        """Makes a rank of files, and reads them from byte `offset` as they grow, until `rank.finish()`.

        It waits for files that do not exist yet, and follows them through rotation and truncation.
        """
        paths = {
            name: absolute(f"the followed {name}", path) for name, path in _given(stdout=stdout, stderr=stderr).items()
        }
        offset = checks.size("offset", offset, 0, _LARGEST_OFFSET)
        return self._start(lambda: self._parts.follower.follow(paths, offset, rank, label, listed_sinks(sinks)))

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until every rank that was added so far has ended, and the sinks have all the output.

        Raises:
            SinkError: A sink has failed.
            TimeoutError: The time ran out. The pump is still usable.
        """
        return self._parts.loop.wait("wait", self._parts.final_result(timeout))

    async def wait_async(self, timeout: float | None = None) -> Result:
        """`wait` for asyncio. Cancelling it loses nothing."""
        self._parts.loop.check_may_wait("wait_async")
        return await self._parts.loop.run_async(self._parts.final_result(timeout))

    def as_completed(self, timeout: float | None = None, *, until: Milestone = "end") -> Iterator[Rank]:
        """Yields each rank as it ends, until none is left. `timeout` is for the whole loop, from this call.

        Ranks that are added meanwhile count too. With `until="exit"` each comes at its exit, even while a descendant
        holds one of its pipes open.
        """
        ranks = self._ranks_in_turn("as_completed", until, Deadline(timeout))
        return (rank for rank in ranks)

    def as_completed_async(self, timeout: float | None = None, *, until: Milestone = "end") -> AsyncIterator[Rank]:
        """`as_completed` for `async for`."""
        return self._ranks_in_turn("as_completed_async", until, Deadline(timeout))

    def broadcast(self, data: bytes | str) -> None:
        """Queues input for every rank whose stdin is open, without waiting for any. Text is sent as UTF-8.

        A rank that is added later does not get it.
        """
        self._parts.loop.check_open()
        self._parts.stdin.send(data)

    def close_stdin(self) -> None:
        """Sends every rank EOF, after the input that is queued for it."""
        self._parts.loop.check()
        self._parts.stdin.end().get()

    def forward_stdin(self, file: IO[Any] | int | None = None) -> None:
        """Sends a file, by default `sys.stdin`, to every rank in the background, and then EOF.

        It reads the file as fast as the fastest rank takes it, and does not close it.
        """
        self._parts.starter.call(lambda: self._parts.stdin.forward(file))

    def stop(self, timeout: float | None = STOP_TIMEOUT, *, wait: bool = True) -> None:
        """Asks the ranks to end with SIGTERM, and kills those that are left after `timeout` seconds.

        The pump goes on reading meanwhile. Followed files are read to their present end, and no further. For a rank
        from `spawn`, its program is asked first, and then the rest of its session. For one from `add`, the signals go
        to its own process alone. With `wait=False` the call returns at once, and the stop goes on.
        """
        self._parts.loop.run(self._parts.stopper.stop(checks.seconds("timeout", timeout), must_wait=wait))

    def send_signal(self, signal: int) -> None:
        """Signals each running rank, which does not count as stopped for that.

        A rank from `spawn` gets it in its program, also behind a shell, and one from `add` in its own process.
        """
        self._parts.loop.run(self._parts.signaller.send_signal(checks.signal_number(signal)))

    def snapshot(self) -> Result:
        """The result as of now, without waiting. Like `wait`, it also works after `close`."""
        return self._parts.snapshot()

    def close(self, timeout: float | EllipsisType | None = ...) -> None:
        """Reads what is in the pipes now, writes it to the sinks and frees everything.

        By default it gives up only on a sink that takes nothing for 10 s. If you give `timeout`, what is not written
        by then counts as lost. No signal is sent, but a rank that writes afterwards gets SIGPIPE.

        If a pump is still open when the interpreter exits, it stops the ranks that it has started, and closes.
        """
        self._parts.leaver.close(checked_timeout("timeout", timeout))

    def __enter__(self) -> Pump:
        self._parts.loop.check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._leave(None if kind else self._finish(), error)

    async def __aenter__(self) -> Pump:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        finished = None
        try:
            if kind is None:
                await self._parts.loop.run_async(self._finish())
                finished = pause(0)
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            # Only this thread, and only now, can tell that a cancellation is a Ctrl-C.
            cause = KeyboardInterrupt() if signals.behind(error) == signal.SIGINT else error
            await deferred.asyncio.shield(deferred.asyncio.to_thread(self._leave, finished, cause))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pump cannot go to another process: pass pump.initializer(), with the parentheses")

    def _leave(self, finishing: Steps[None] | None, error: BaseException | None) -> None:
        self._parts.leaver.leave(finishing, error)
        if finishing and not self._parts.loop.is_forked:
            self._parts.raise_new_failures()

    def _start(self, add_rank: Callable[[], Rank]) -> Rank:
        def work() -> Rank:
            self._parts.loop.publish(AddingRanks())
            return add_rank()

        return self._parts.starter.call(work)

    def _finish(self) -> Steps[None]:
        """Waits for the ranks. It first finishes followed files and closes stdin, or the wait would never end."""
        finish_files(self._parts.table.ranks())
        if not self._parts.stdin.forwarder:
            self._parts.stdin.end()
        yield from self._parts.waiters.until_done(self._parts.table.attempt, NEVER)

    def _ranks_in_turn(self, call: str, until: Milestone, deadline: Deadline) -> RanksInTurn:
        self._parts.loop.check()
        self._parts.loop.check_may_wait(call)
        return RanksInTurn(
            self._parts.loop, self._parts.table.attempt, checks.one_of("until", until, MILESTONES), deadline
        )


def _given(**streams: Any) -> dict[str, Any]:
    given = {name: source for name, source in streams.items() if source is not None}
    if not given:
        raise ValueError("give stdout, stderr or both")
    return given
