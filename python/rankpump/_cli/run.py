"""`rankpump run`."""

import argparse
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

from rankpump._cli import output, ranks_to_run
from rankpump._cli.controls import Controls
from rankpump._job import refusal
from rankpump._job.attempts import RunRequest
from rankpump._job.driver import JobTimedOut
from rankpump._job.inherited_input import InheritedInput
from rankpump._job.job import DEFAULT_OPTIONS
from rankpump._job.supervisor import Supervisor
from rankpump._launch.commands import NodeSignalled
from rankpump._model.errors import BAD_USAGE, Error
from rankpump._model.sink import Sink
from rankpump._os.signal_server import serve_signals
from rankpump._os.signals import ENDING, FORWARDED, QUIT, RESIZE, SUSPENDING, act_by_default, is_second_ctrl_c
from rankpump._pump.stopping import Timeout
from rankpump._results import Result
from rankpump._util.clock import CLOCK
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Steps


def record_bad_usage(argv: Sequence[str]) -> None:
    """Records a wrong command line. A `--log-dir` in it may be the program's, so only a log folder is touched."""
    words = [part for word in argv for part in word.split("=", word.startswith("--log"))]
    for flag, path in itertools.pairwise(words):
        if flag in ("--log-dir", "--log_dir"):
            from rankpump._logdir.format.paths import RECORDS  # deferred, like `LogDir`
            from rankpump._logdir.writing.naming import latest_folder

            if os.path.isdir(os.path.join(latest_folder(path), RECORDS)):
                refusal.record(_log_dirs(path), "the command line was wrong", BAD_USAGE)
            return


def _log_dirs(path: str | None) -> Iterator[Sink]:
    """Yields the sink for `--log-dir`, if any. It is made only when a refusal needs it."""
    if path is not None:
        from rankpump._logdir.writing.sink import LogDir  # deferred: it takes 10 ms to import

        with contextlib.suppress(OSError, ValueError):
            yield LogDir(path)


class RunCommand:
    def __init__(self, options: argparse.Namespace) -> None:
        with refusal.recorded_in(_log_dirs(options.log_dir), output.describe):
            self._n = ranks_to_run.count(options)
            if options.group and options.stdin not in (None, "none") and os.isatty(0):
                raise ValueError("--group would hold back the prompts that --stdin is to answer")
            console, sinks = output.sinks_for(options)
        given = {name: value for name, value in vars(options).items() if value is not None}
        given.update(args=ranks_to_run.command(options), env=dict(options.env), sinks=sinks)
        inherits = options.stdin is None and InheritedInput.is_there()
        given |= {"stdin": 0} if inherits and options.slurm else {}
        self._supervisor = Supervisor(DEFAULT_OPTIONS | given, is_command=True)
        self._parts, self._loop = self._supervisor.parts, self._supervisor.parts.loop
        self._controls = Controls(self._parts, console)
        self._start_error: Exception | None = None  # why the ranks did not start or get ready
        self._interrupted_at: float | None = None
        self._is_taking_stacks = False
        if inherits:
            inherited = InheritedInput(self._loop.warn, bool(options.max_restarts), is_forwarded=options.slurm)
            self._supervisor.attempts.inherited_input = inherited
        self._parts.processes.leave_size_to_caller()
        self._controls.on_reader_left(lambda: self._halt(output.READER_LEFT - 128, ...))  # as if by SIGPIPE
        self._loop.subscribe(NodeSignalled, self._on_node_signalled)
        self._loop.subscribe(JobTimedOut, lambda _: self._controls.hurry_after_timeout())

    def run(self) -> int:
        loop, parts = self._loop, self._parts
        handlers: dict[int, Callable[[int], object]] = dict.fromkeys(ENDING, self._interrupt)
        handlers |= dict.fromkeys(FORWARDED, lambda number: loop.start_task(parts.signaller.send_signal(number)))
        handlers |= dict.fromkeys(SUSPENDING, self._suspend)
        handlers |= dict.fromkeys(RESIZE, lambda _: loop.post(parts.processes.follow_size))
        handlers |= dict.fromkeys(QUIT, lambda _: loop.run_in_background(self._tell_of_stacks()))
        return serve_signals(self._work, handlers)

    def _work(self) -> int:
        self._supervisor.close(self._run_job(self._supervisor.new_run(self._n, is_only_run=True)), None)
        result = Result(diagnosis := self._parts.diagnosis())
        words = [output.describe(self._start_error)] if self._start_error else []
        if not words and (diagnosis.has_trouble_to_report or self._controls.has_unexplained_loss(result)):
            words.append(result.report())
        sink_status = self._controls.say_last_words(words)
        return _as_status(result.returncode) or sink_status

    def _run_job(self, run: RunRequest) -> Steps[None]:
        try:
            yield from self._supervisor.driver.run_once(run)
        except (OSError, Error, ValueError, NotImplementedError) as error:
            self._start_error = error
        yield from self._supervisor.finish()

    def _halt(self, signal: int, kill_after: Timeout) -> None:
        self._loop.post(lambda: self._parts.table.record_signal(signal))
        self._loop.post(lambda: self._supervisor.driver.halt(kill_after))

    def _interrupt(self, number: int) -> None:
        if self._interrupted_at is None:
            self._interrupted_at = CLOCK.now()
            self._halt(number, ...)
            self._controls.hurry_after_signal(number)
        elif is_second_ctrl_c(number, self._interrupted_at):
            self._halt(number, 0)
            self._controls.drop_console_backlog()
        else:
            self._loop.post(lambda: self._parts.table.record_signal(number))

    def _on_node_signalled(self, event: NodeSignalled) -> None:
        if event.number in QUIT:
            self._loop.run_in_background(self._tell_of_stacks())

    def _tell_of_stacks(self) -> Steps[None]:
        if self._is_taking_stacks:  # a key that is held down must not start py-spy hundreds of times
            return
        running = [rank.number for rank in self._parts.table.ranks() if rank.is_running]
        self._loop.warn(f"{name_ranks(running) if running else 'no rank'} still running; Ctrl-C stops the job")
        if running:
            self._is_taking_stacks = True
            self._loop.warn((yield from self._supervisor.describe_stacks()))
            self._is_taking_stacks = False

    def _suspend(self, number: int) -> None:
        from rankpump._console.screen import clear_screens  # deferred, like the painters that draw there

        with self._supervisor.attempts.ranks_suspended():
            clear_screens()
            act_by_default(number)  # which returns when we are continued


def _as_status(code: int | None) -> int:
    if code is None:
        return 1
    if code < 0:
        return 128 - code
    return code - (1 << 32) if code >= 1 << 31 else code  # Windows has 32 bits, and `sys.exit` takes them signed
