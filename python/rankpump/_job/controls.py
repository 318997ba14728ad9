"""All that the command may do to a `Pump` or a `Job` beyond what any launcher can. Any thread may use it."""

import contextlib
import functools
import signal
import sys
from collections.abc import Callable, Iterator

from rankpump._job.driver import JobTimedOut
from rankpump._job.job import Job
from rankpump._launch.watchdog import Watchdog
from rankpump._pump.events import RankEnded, SinkFailed
from rankpump._pump.hurry import Hurry
from rankpump._pump.pump import Pump
from rankpump._pump.state import RankState
from rankpump._pump.stopping import STOP_TIMEOUT
from rankpump._results.errors import HandshakeError
from rankpump._results.result import Result, SinkError
from rankpump._results.sink import Sink
from rankpump._sinks.console.sink import Console
from rankpump._util.callers import this_thread
from rankpump._util.deadline import NEVER, Deadline
from rankpump._util.steps import Steps, Until, pause

_WATCHDOG_DELAY = 0.1  # it hears of the ranks that end within this time all at once


class Controls:
    def __init__(self, owner: Pump | Job, console: Console) -> None:
        """From now on warnings go to the console, between the ranks' lines."""
        self._parts = parts = owner._parts
        self.is_hurried = False
        self._console = console
        self._hurry = Hurry(parts.loop, parts.table, parts.sinks)
        parts.notices.divert(console._say)

    def on_reader_left(self, react: Callable[[], object]) -> None:
        """`react` is called on the loop when nobody reads the console's stdout any more."""
        self._parts.events.subscribe(SinkFailed, lambda _: self.has_reader_left() and react())

    def has_reader_left(self) -> bool:
        return self._console._has_lost_its_reader()

    def hurry(self, console_time: float | None) -> None:
        """Once the ranks are gone, gives up on any sink that is stuck, and on the console after `console_time`."""
        self.is_hurried = True
        limits: dict[Sink, float] = {} if console_time is None else {self._console: console_time}
        self._parts.loop.post(lambda: self._hurry.begin(limits))

    def end_input(self) -> None:
        """Finishes the followed files."""
        self._parts.loop.call(self._parts.end_input)

    def wait_for_ranks(self, timeout: float) -> bool:
        """Unlike `wait`, it does not wait for the sinks. False at the timeout."""
        parts = self._parts
        return parts.loop.run(parts.waiters.wait_for_ends(parts.table.attempt, Deadline(timeout), this_thread()))

    def wait_for_all(self) -> None:
        """Unlike `wait`, it raises no `SinkError`."""
        parts = self._parts
        parts.loop.run(parts.results.until_done(parts.table.attempt, NEVER, this_thread()))

    def result(self) -> Result:
        return self._parts.snapshot()

    def sink_error(self) -> SinkError | None:
        return self._parts.sink_error() if self.failed_sinks() else None

    def failed_sinks(self) -> set[Sink]:
        return {self._parts.sinks.queues[queue] for queue in self._parts.sinks.failed_queues()}


class JobControls(Controls):
    def __init__(self, job: Job, console: Console) -> None:
        super().__init__(job, console)
        self._job = job
        self._parts.ptys.rely_on_signal()

    def on_timeout(self, react: Callable[[], object]) -> None:
        self._parts.events.subscribe(JobTimedOut, lambda _: react())

    def run_and_close(self, n: int) -> HandshakeError | None:
        """Runs the job under a watchdog. If its ranks were not ready, it returns the error that says why."""
        watchdog = Watchdog(self._parts.notices.warn)
        self._job._starter.act_for_command(watchdog.watch)
        self._parts.loop.spawn(self._tell_of_ends(watchdog))
        not_ready, has_waited = None, False
        try:
            try:
                self._job._run_once(n)
            except HandshakeError as error:
                not_ready = error
            self.wait_for_all()
            has_waited = True
        finally:
            self._job._leave(has_waited)
            watchdog.dismiss(self._parts.table.ranks())
        return not_ready

    def halt(self, kill_after: float = STOP_TIMEOUT) -> None:
        """Like `Job.stop`, but it does not wait."""
        self._parts.loop.post(lambda: self._job._driver.halt(kill_after))

    def send_signal(self, number: int) -> None:
        """Like `Job.send_signal`, but it also works while the ranks are not ready."""
        self._parts.loop.run(self._parts.signal_all(number))

    def follow_terminal_size(self) -> None:
        self._parts.loop.post(self._parts.ptys.follow_size)

    if sys.platform != "win32":

        @contextlib.contextmanager
        def ranks_suspended(self) -> Iterator[None]:
            # Not by SIGTSTP: the kernel drops that for a group in a session of its own.
            self._parts.loop.call(functools.partial(self._signal_groups, signal.SIGSTOP))
            self._job._launcher.flush_signals()
            try:
                yield
            finally:
                self._parts.loop.call(functools.partial(self._signal_groups, signal.SIGCONT))

    def _signal_groups(self, number: int) -> None:
        for rank in self._parts.table.ranks():
            if rank.control and not rank.ended:
                rank.control.signal_group(number)

    def _tell_of_ends(self, watchdog: Watchdog) -> Steps[None]:
        ended: list[RankState] = []
        self._parts.events.subscribe(RankEnded, lambda event: ended.append(event.rank))
        while True:
            yield Until(lambda: ended)
            yield from pause(_WATCHDOG_DELAY)
            told, ended[:] = list(ended), []
            yield from self._parts.helpers.aside("watchdog", functools.partial(watchdog.note_ended, told))
