"""`rankpump run`."""

import argparse
import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

from rankpump._cli import output, ranks_to_run, signals
from rankpump._cli.job_controls import JobControls
from rankpump._job import refusal
from rankpump._job.supervisor import Supervisor
from rankpump._model.errors import BAD_USAGE
from rankpump._model.sink import Sink
from rankpump._os.signals import ENDING, FORWARDED, is_second_ctrl_c
from rankpump._util.clock import CLOCK


def run(options: argparse.Namespace) -> int:
    return _Command(options).run()


def record_bad_usage(argv: Sequence[str]) -> None:
    """The words cannot be parsed, so a `--log-dir` among them may be the program's. Only a log folder is touched."""
    words = [part for word in argv for part in word.split("=", word.startswith("--log"))]
    for flag, path in itertools.pairwise(words):
        if flag in ("--log-dir", "--log_dir"):
            from rankpump._logdir.format.paths import RECORDS  # deferred, like `LogDir`
            from rankpump._logdir.writing.naming import latest_folder

            if os.path.isdir(os.path.join(latest_folder(path), RECORDS)):
                refusal.record(_log_dirs(path), "the command line was wrong", BAD_USAGE)
            return


def _log_dirs(path: str | None) -> Iterator[Sink]:
    """It makes the sink only when it is asked for one."""
    if path is not None:
        from rankpump._logdir.writing.sink import LogDir  # deferred: it imports json

        with contextlib.suppress(OSError, ValueError):
            yield LogDir(path)


class _Command:
    def __init__(self, options: argparse.Namespace) -> None:
        with refusal.recorded_in(_log_dirs(options.log_dir), output.describe):
            self._n = ranks_to_run.count(options)
            if options.group and options.stdin not in (None, "none") and os.isatty(0):
                raise ValueError("--group would hold back the prompts that --stdin is to answer")
            console, sinks = output.sinks_for(options)
        args, env = ranks_to_run.command(options), dict(options.env)
        supervisor = Supervisor(vars(options) | {"args": args, "env": env, "sinks": sinks}, is_command=True)
        self._controls = controls = JobControls(supervisor, console)
        if options.stdin is None:
            controls.let_rank_0_inherit_stdin()
        self._interrupted_by: int | None = None
        self._interrupted_at = 0.0
        controls.on_reader_left(self._end_as_if_by_sigpipe)
        controls.on_timeout(controls.hurry_after_timeout)

    def run(self) -> int:
        controls = self._controls
        handlers: dict[int, Callable[[int], None]] = dict.fromkeys(ENDING, self._interrupt)
        handlers |= dict.fromkeys(FORWARDED, controls.send_signal)
        if sys.platform != "win32":
            handlers[signal.SIGTSTP] = self._suspend
            handlers[signal.SIGWINCH] = lambda _: controls.follow_terminal_size()
            handlers[signal.SIGQUIT] = lambda _: controls.tell_of_stacks()
        return signals.serve(self._work, handlers)

    def _work(self) -> int:
        controls = self._controls
        controls.run_and_close(self._n)
        result = controls.result()
        words = [output.describe(controls.error)] if controls.error else []
        if not words and (
            any(rank.returncode and not rank.stopped for rank in result)
            or result.timed_out
            or controls.has_unexplained_loss(result)
        ):
            words.append(result.report())
        sink_status = output.say_last_words(controls, result, words)
        return _as_status(result.returncode) or sink_status

    def _end_as_if_by_sigpipe(self) -> None:
        self._controls.note_signal(output.READER_LEFT - 128)
        self._controls.halt()

    def _interrupt(self, number: int) -> None:
        self._controls.note_signal(number)
        if self._interrupted_by and is_second_ctrl_c(number, self._interrupted_at):
            self._controls.halt(at_once=True)
            self._controls.drop_console_backlog()
        elif not self._interrupted_by:
            self._interrupted_by, self._interrupted_at = number, CLOCK.now()
            self._controls.halt()
            self._controls.hurry_after_signal(number)

    if sys.platform != "win32":

        def _suspend(self, number: int) -> None:
            with self._controls.ranks_suspended():
                signals.suspend_self()


def _as_status(code: int | None) -> int:
    if code is None:
        return 1
    if code < 0:
        return 128 - code
    return code - (1 << 32) if code >= 1 << 31 else code  # Windows has 32 bits, and `sys.exit` takes them signed
