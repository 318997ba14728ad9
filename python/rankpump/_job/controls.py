"""All that the command may do to a `Pump` or a `Job` beyond what any launcher can. Any thread may use it."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._job.driver import JobTimedOut, Run
from rankpump._job.inherited_input import InheritedInput
from rankpump._job.job import Job
from rankpump._pump.pump_loop import Drained, Warned
from rankpump._pump.sink_set import SinkFailed
from rankpump._pump.stopping import RanksKilled, finish_files
from rankpump._results.names import Error
from rankpump._results.result import Result, SinkError
from rankpump._sinks.console.sink import Console
from rankpump._sinks.host import SinkQueue
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import NEVER, Deadline, Steps, Until, UntilRead

if TYPE_CHECKING:
    from rankpump._pump.pump import Pump
    from rankpump._pump.sources.playback import Playback

_SINK_CHECK = 0.1
_READING_CHECK = 0.5


def claim_terminal(console: Console) -> None:
    """Before it is given to a pump. Nothing else in this process prints, so it may erase lines that a rank redraws."""
    console._options.is_only_writer = True


def keep_stderr_for_messages(console: Console) -> None:
    console._options.stderr_is_for_messages = True


class Controls:
    def __init__(self, owner: "Pump | Job", console: Console) -> None:
        """From now on warnings go to the console, between the ranks' lines."""
        self._parts = parts = owner._parts
        self.is_hurried = False  # the command must end, even if nobody reads what it says
        self._console = console
        parts.closer.tells_of_losses = False  # the command's report does
        parts.sinks.tell_of_failure = self._tell_of_failure
        self.late_warnings: list[str] = []  # those that came when the console had closed
        self._is_console_closed = False
        parts.loop.subscribe(Drained, lambda _: setattr(self, "_is_console_closed", True))
        parts.loop.subscribe(Warned, self._show_warning)

    @property
    def playback(self) -> "Playback":
        return self._parts.playback

    def say(self, text: str, is_cut_short: Callable[[], bool] = lambda: True) -> None:
        """It keeps its place among the lines that this thread is playing back.

        Stdout and stderr may have a queue each and still end in one place, as in a pipe on Windows. So it waits.
        """
        self._await_console(is_cut_short)
        self._console._say(f"rankpump: {text}", "stderr")
        self._await_console(is_cut_short)

    def on_reader_left(self, react: Callable[[], object]) -> None:
        """`react` is called on the loop when nobody reads the console's stdout any more."""
        self._parts.loop.subscribe(SinkFailed, lambda _: self.has_reader_left() and react())

    def has_reader_left(self) -> bool:
        return self._console._has_lost_its_reader()

    def hurry_after_signal(self, number: int) -> None:
        """Once the ranks are gone, gives up on any sink that is stuck, and after Ctrl-C on a terminal's backlog."""
        self.is_hurried, stuck_sinks = True, self._parts.stuck_sinks
        self._parts.loop.post(stuck_sinks.cut_terminals if number == signal.SIGINT else stuck_sinks.watch)

    def hurry_after_timeout(self) -> None:
        self.hurry_after_signal(signal.SIGINT)

    def drop_console_backlog(self) -> None:
        """Once the ranks are gone, wherever the console writes."""
        self.hurry_after_timeout()
        self._parts.loop.run_in_background(self._parts.stuck_sinks.drop_backlog(self._console_queues(), delay=0))

    def finish_files(self, is_cut_short: Callable[[], bool]) -> None:
        """Waits until the followed files are read, unless `is_cut_short`, and then until the sinks are written."""

        def steps() -> Steps[None]:
            waiters, table = self._parts.waiters, self._parts.table
            finish_files(table.ranks())
            while not (yield UntilRead(waiters.have_ended(table.attempt), Deadline(_READING_CHECK))):
                if is_cut_short():
                    return
            yield from waiters.until_done(table.attempt, NEVER)

        self._parts.loop.run(steps())

    def result(self) -> Result:
        return self._parts.snapshot()

    def sink_error(self, result: Result) -> SinkError | None:
        return self._parts.sinks.error(result)

    def has_unexplained_loss(self, result: Result) -> bool:
        """A sink that has failed explains its own loss, in its error."""
        return not {self._parts.sinks.queues[queue] for queue in self._parts.sinks.failed()}.issuperset(result.lost)

    def _await_console(self, is_cut_short: Callable[[], bool]) -> None:
        queues = self._console_queues()
        while queues[1:] and any(map(SinkQueue.is_behind, queues)) and not is_cut_short():
            self._parts.loop.run(_until_caught_up(queues))

    def _show_warning(self, event: Warned) -> None:
        if self._is_console_closed:
            self.late_warnings.append(event.text)
        else:
            self._console._say(f"rankpump: {event.text}", "stderr")

    def _console_queues(self) -> list[SinkQueue]:
        return [queue for queue, sink in self._parts.sinks.queues.items() if sink is self._console]

    def _tell_of_failure(self, event: SinkFailed) -> None:
        if not self.has_reader_left():  # after `| head`, a command ends without a word
            self._parts.loop.warn(event.text)


class JobControls(Controls):
    def __init__(self, job: Job, console: Console) -> None:
        super().__init__(job, console)
        self.error: Exception | None = None  # why the ranks did not start or get ready
        self._job, self._driver, self._has_ptys = job, job._driver, job._attempts.launcher.plan.pty
        self._is_taking_stacks = False
        job._attempts.is_command = self._parts.stopper.hears_signals = True
        self.ranks_suspended = job._attempts.ranks_suspended
        if self._has_ptys:
            self._parts.processes.leave_size_to_caller()
        self._parts.loop.subscribe(RanksKilled, self._tell_of_early_kill)

    def let_rank_0_inherit_stdin(self) -> None:
        if InheritedInput.is_there():
            may_restart = self._job._attempts.launcher.plan.max_restarts > 0
            self._job._attempts.inherited_input = inherited = InheritedInput(self._parts.loop.warn, may_restart)
            self._driver.why_no_restart = inherited.why_no_restart

    def on_timeout(self, react: Callable[[], object]) -> None:
        self._parts.loop.subscribe(JobTimedOut, lambda _: react())

    def run_and_close(self, n: int | None) -> None:
        self._job._close(self._run(self._job._new_run(n, is_only=True)))

    def halt(self, at_once: bool = False) -> None:
        """Like `Job.stop`, but it does not wait."""
        self._parts.loop.post(lambda: self._driver.halt(0 if at_once else ...))

    def note_signal(self, number: int) -> None:
        self._parts.loop.post(lambda: self._parts.table.record_signal(number))

    def tell_of_stacks(self) -> None:
        self._parts.loop.run_in_background(self._tell_of_stacks())

    def send_signal(self, number: int) -> None:
        """Like `Job.send_signal`, but it does not wait, and also works while the ranks are not ready."""
        self._parts.loop.start_task(self._parts.signaller.send_signal(number))

    def follow_terminal_size(self) -> None:
        if self._has_ptys:
            self._parts.loop.post(self._parts.processes.follow_size)

    def _run(self, run: Run) -> Steps[None]:
        try:
            yield from self._driver.run_once(run)
        except (OSError, Error, ValueError, NotImplementedError) as error:
            self.error = error
        yield from self._job._finish()

    def _tell_of_stacks(self) -> Steps[None]:
        if self._is_taking_stacks:  # a key that is held down must not start py-spy hundreds of times
            return
        running = [rank.number for rank in self._parts.table.ranks() if rank.is_running]
        self._parts.loop.warn(f"{name_ranks(running) if running else 'no rank'} still running; Ctrl-C stops the job")
        if running:
            self._is_taking_stacks = True
            self._parts.loop.warn((yield from self._job._stacks()))
            self._is_taking_stacks = False

    def _tell_of_early_kill(self, event: RanksKilled) -> None:
        if event.timeout != self._parts.stopper.timeout():
            self._parts.loop.warn(f"killed {event.who} without waiting for --stop-timeout")


def _until_caught_up(queues: list[SinkQueue]) -> Steps[None]:
    yield Until(lambda: all(queue.has_reached(queue.position_given()) for queue in queues), Deadline(_SINK_CHECK))
