"""`rankpump run`."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable

from rankpump._cli import output, ranks_to_run, signals
from rankpump._job.controls import CONSOLE_TIME, JobControls, has_rank_failed
from rankpump._job.job import OneRunJob
from rankpump._os.signals import ENDING, FORWARDED, is_second_ctrl_c

_TIMED_OUT = 124
_JOB_KEYWORDS = (
    *("engine", "grace", "timeout", "keep_going", "merge_stderr", "stdin", "pty", "ready", "ready_timeout"),
    *("max_restarts", "warn_silent", "hang_timeout", "hosts", "hostfile", "ssh", "stop_timeout"),
    *("nnodes", "node_rank", "master_addr", "master_port", "restart_delay"),
)


def run(options: argparse.Namespace) -> int:
    return _Command(options).run()


class _Command:
    def __init__(self, options: argparse.Namespace) -> None:
        self._n = ranks_to_run.count(options)
        if options.group and options.stdin != "none" and os.isatty(0):
            raise ValueError("--group would hold back the prompts that --stdin is to answer")
        console, sinks = output.sinks_for(options)
        keywords = {name: getattr(options, name) for name in _JOB_KEYWORDS}
        job = OneRunJob(self._n, args=ranks_to_run.command(options), sinks=sinks, env=dict(options.env), **keywords)
        self._controls = controls = JobControls(job, console)
        self._interrupted_by: int | None = None
        self._interrupted_at = 0.0
        controls.on_reader_left(controls.halt)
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
        result, ready_error = controls.result(), controls.ready_error
        has_failed = has_rank_failed(result)
        words = [str(ready_error)] if ready_error else []
        if not ready_error and (has_failed or result.timed_out or controls.has_unexplained_loss(result)):
            words.append(result.report())
        sink_status = output.say_last_words(controls, result, words)
        if self._interrupted_by:
            return 128 + self._interrupted_by
        if controls.has_reader_left():
            return sink_status
        if has_failed and result.returncode and not (ready_error and ready_error.timed_out):
            return _as_status(result.returncode)
        if result.timed_out or (ready_error and ready_error.timed_out):
            return _TIMED_OUT
        return 1 if ready_error else sink_status

    def _interrupt(self, number: int) -> None:
        self._controls.note_signal(number)
        if self._interrupted_by and is_second_ctrl_c(number, self._interrupted_at):
            self._controls.halt(at_once=True)
            self._controls.hurry(console_time=0)
        elif not self._interrupted_by:
            self._interrupted_by, self._interrupted_at = number, time.monotonic()
            self._controls.halt()
            self._controls.hurry(CONSOLE_TIME)

    if sys.platform != "win32":

        def _suspend(self, number: int) -> None:
            with self._controls.ranks_suspended():
                signals.suspend_self()


def _as_status(code: int) -> int:
    if code < 0:
        return 128 - code
    return code - (1 << 32) if code >= 1 << 31 else code  # Windows has 32 bits, and `sys.exit` takes them signed
