"""`Pump`: takes over the pipes of a launcher's processes and drains them into its sinks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any

from rankpump._pump import closing, intake, waiting
from rankpump._pump.core import Core
from rankpump._util import checks
from rankpump._util.callers import this_thread
from rankpump._util.deadline import Deadline

if TYPE_CHECKING:
    from subprocess import Popen

    from rankpump._pump.intake import Command, Readable
    from rankpump._results.rank import Rank
    from rankpump._results.result import Result
    from rankpump._results.sink import Sink


class Pump:
    """Reads every rank's stdout and stderr to EOF, from the moment it is added. Any thread may use it.

    `engine` is "auto", "rust" or "python". If a descendant holds a pipe open, reading stops `grace` seconds after the
    rank's exit; None waits for EOF. A line of more than `max_line` bytes comes in pieces.
    """

    __module__ = "rankpump"

    def __init__(
        self, *sinks: Sink, engine: str | None = None, grace: float | None = 2.0, max_line: int = 1 << 20
    ) -> None:
        self._core = Core(sinks, engine, grace, max_line)

    @property
    def engine(self) -> str:
        """Either "rust" or "python"."""
        return self._core.engine_name

    def add(
        self,
        process: Popen[Any],
        *,
        rank: int | None = None,
        label: str | None = None,
        terminate: Callable[[], object] | None = None,
    ) -> Rank:
        """Takes over the process's pipes, sets its three attributes for them to None, and watches its exit.

        `terminate` is called on another thread, in place of SIGTERM, when the rank is stopped.
        """
        return self._core.uninterrupted(lambda: intake.add(self._core, process, rank, label, terminate))

    def add_pipes(
        self,
        stdout: Readable | None = None,
        stderr: Readable | None = None,
        *,
        rank: int | None = None,
        label: str | None = None,
    ) -> Rank:
        """Adds descriptors or file objects that have no process. The pump owns them, unless this raises."""
        files = _given(stdout=stdout, stderr=stderr)
        return self._core.uninterrupted(lambda: intake.add_pipes(self._core, files, rank, label))

    def spawn(
        self,
        args: Command,
        *,
        pty: bool = False,
        rank: int | None = None,
        label: str | None = None,
        **popen_options: Any,
    ) -> Rank:
        """Starts a process in a group of its own and adds it. Its stdin is the null device unless you ask."""
        core = self._core
        return core.uninterrupted(lambda: intake.spawn(core, core.reserve(rank, label), args, pty, popen_options))

    def follow(
        self,
        stdout: str | os.PathLike[str] | None = None,
        stderr: str | os.PathLike[str] | None = None,
        *,
        offset: int = 0,
        rank: int | None = None,
        label: str | None = None,
    ) -> Rank:
        """Adds files as they grow, from byte `offset`, until `rank.finish()`. They need not exist yet."""
        from rankpump._pump.sources.files import follow

        paths = {name: os.path.abspath(path) for name, path in _given(stdout=stdout, stderr=stderr).items()}
        offset = checks.whole_number("offset", offset)
        return self._core.uninterrupted(lambda: follow(self._core, paths, offset, rank, label))

    def wait(self, timeout: float | None = None) -> Result:
        """Waits until every rank added so far has ended and the sinks are written.

        Raises `SinkError` if a sink has failed, and `TimeoutError`, after which the pump is still usable.
        """
        return waiting.wait(self._core, self._core.attempt, Deadline(timeout))

    async def wait_async(self, timeout: float | None = None) -> Result:
        """`wait` for asyncio. Cancelling it loses nothing."""
        return await waiting.wait_async(self._core, self._core.attempt, Deadline(timeout))

    def as_completed(self, timeout: float | None = None) -> Iterator[Rank]:
        """Yields each rank as it ends, until none is left. `timeout` is for the whole loop, from this call."""
        core, attempt, deadline = self._core, self._core.attempt, Deadline(timeout)
        core.check_not_in_sink("as_completed")

        def ranks() -> Iterator[Rank]:
            seen = 0
            has_news = waiting.minding_sinks(core, lambda: len(attempt.ended) > seen, this_thread())
            while seen < len(attempt.members):
                if not core.monitor.wait(has_news, deadline):
                    raise waiting.timed_out(core, attempt)
                seen += 1
                yield attempt.ended[seen - 1].rank

        return ranks()

    def broadcast(self, data: bytes | str) -> None:
        """Queues input for every rank whose stdin is open, without waiting for any. Text is sent as UTF-8."""
        self._core.check_open()
        feeder = self._core.get_feeder()
        feeder.send(feeder.inlets(), data)

    def close_stdin(self) -> None:
        """Sends every rank EOF, after the input that is queued for it."""
        self._core.monitor.check()
        if feeder := self._core.feeder:
            feeder.end_all()

    def forward_stdin(self, file: IO[Any] | int | None = None) -> None:
        """Broadcasts a file, by default `sys.stdin`, in the background, and then its EOF. It is not closed."""
        self._core.check_open()
        self._core.get_feeder().forward(file)

    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates the ranks, goes on reading, and kills them after `timeout` seconds. Finishes followed files."""
        self._core.stopper.stop(self._core.attempt.members.values(), checks.seconds("timeout", timeout))

    def send_signal(self, signal: int) -> None:
        """Signals each running rank's own process, not its group. The rank does not count as stopped."""
        self._core.send_signal(signal)

    def snapshot(self) -> Result:
        """The result as of now."""
        return self._core.snapshot()

    def close(self, timeout: float | None = 5.0) -> None:
        """Reads what is waiting, writes it and frees everything. What is not written in time counts as lost.

        It sends no signal, but a rank that writes afterwards gets SIGPIPE.
        """
        closing.close(self._core, checks.seconds("timeout", timeout))

    def __enter__(self) -> Pump:
        self._core.check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        core, waited = self._core, False
        try:
            if kind is None and not core.monitor.forked:
                closing.finish_input(core)
                waiting.until_done(core, core.attempt, Deadline(None))
                waited = True
        finally:
            closing.leave(core, waited)

    async def __aenter__(self) -> Pump:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        import asyncio

        core, waited = self._core, False
        try:
            if kind is None:
                closing.finish_input(core)
                await waiting.until_done_async(core, core.attempt, Deadline(None))
                waited = True
        finally:
            await asyncio.shield(asyncio.to_thread(closing.leave, core, waited))


def _given(**streams: Any) -> dict[str, Any]:
    given = {name: source for name, source in streams.items() if source is not None}
    if not given:
        raise ValueError("give stdout, stderr or both")
    return given
