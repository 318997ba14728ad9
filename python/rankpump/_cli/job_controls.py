"""What `rankpump run` does to its job. Any thread may use it."""

from collections.abc import Callable

from rankpump._cli.console import CommandConsole
from rankpump._cli.controls import Controls
from rankpump._job.attempts import RunRequest
from rankpump._job.driver import JobTimedOut
from rankpump._job.inherited_input import InheritedInput
from rankpump._job.supervisor import Supervisor
from rankpump._model.errors import Error
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Steps


class JobControls(Controls):
    def __init__(self, supervisor: Supervisor, console: CommandConsole) -> None:
        super().__init__(supervisor.parts, console)
        self.error: Exception | None = None  # why the ranks did not start or get ready
        self._supervisor, self._driver = supervisor, supervisor.driver
        self._is_taking_stacks = False
        self.ranks_suspended = supervisor.attempts.ranks_suspended
        self._parts.processes.leave_size_to_caller()

    def let_rank_0_inherit_stdin(self) -> None:
        if InheritedInput.is_there():
            may_restart = self._supervisor.options.max_restarts > 0
            self._supervisor.attempts.inherited_input = InheritedInput(self._parts.loop.warn, may_restart)

    def on_timeout(self, react: Callable[[], object]) -> None:
        self._parts.loop.subscribe(JobTimedOut, lambda _: react())

    def run_and_close(self, n: int | None) -> None:
        self._supervisor.close(self._run(self._supervisor.new_run(n, is_only=True)), None)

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
        self._parts.loop.post(self._parts.processes.follow_size)

    def _run(self, run: RunRequest) -> Steps[None]:
        try:
            yield from self._driver.run_once(run)
        except (OSError, Error, ValueError, NotImplementedError) as error:
            self.error = error
        yield from self._supervisor.finish()

    def _tell_of_stacks(self) -> Steps[None]:
        if self._is_taking_stacks:  # a key that is held down must not start py-spy hundreds of times
            return
        running = [rank.number for rank in self._parts.table.ranks() if rank.is_running]
        self._parts.loop.warn(f"{name_ranks(running) if running else 'no rank'} still running; Ctrl-C stops the job")
        if running:
            self._is_taking_stacks = True
            self._parts.loop.warn((yield from self._supervisor.describe_stacks()))
            self._is_taking_stacks = False
