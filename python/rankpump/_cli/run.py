"""`rankpump run`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable

from rankpump._cli import signals
from rankpump._cli.output import CONSOLE_TIME, Output
from rankpump._job.job import Job
from rankpump._launch.plan import MOST_RANKS
from rankpump._launch.watchdog import Watchdog
from rankpump._pump import closing, waiting
from rankpump._results.errors import HandshakeError
from rankpump._util import checks
from rankpump._util.deadline import Deadline

_TIMED_OUT = 124
_JOB_KEYWORDS = (
    *("engine", "grace", "timeout", "keep_going", "merge_stderr", "stdin", "pty", "ready", "ready_timeout"),
    *("max_restarts", "warn_silent", "hosts", "hostfile", "ssh"),
)


def run(options: argparse.Namespace) -> int:
    return _Command(options).run()


class _Command:
    def __init__(self, options: argparse.Namespace) -> None:
        self._n = checks.whole_number("-n", options.n, 1, MOST_RANKS)
        if options.group and options.stdin != "none" and os.isatty(0):
            raise ValueError("--group would hold back the prompts that --stdin is to answer")
        self._output = output = Output(options)
        keywords = {name: getattr(options, name) for name in _JOB_KEYWORDS}
        job = Job(options.command, sinks=output.sinks, env=dict(options.env or ()), **keywords)
        self._core, self._driver = job._core, job._driver
        self._interrupted_by: int | None = None
        output.attach(self._core, lambda: self._driver.halt(closing.TIMEOUT))
        self._driver.on_timeout = lambda: output.hurry(None)
        self._driver.launcher.may_raise_limit = self._core.size_is_followed = True

    def run(self) -> int:
        handlers: dict[signal.Signals, Callable[[int], None]] = dict.fromkeys(signals.ENDING, self._interrupt)
        if sys.platform != "win32":
            handlers |= dict.fromkeys((signal.SIGUSR1, signal.SIGUSR2), self._core.send_signal)
            handlers |= {signal.SIGTSTP: self._suspend, signal.SIGWINCH: self._resize}
        unready = signals.serve(self._work, handlers)
        result = self._core.snapshot()
        has_failed = result._blamed is not None and not result._blamed.stopped
        words = [str(unready)] if unready else []
        if not unready and (has_failed or result.timed_out or self._output.unexplained_loss(result)):
            words.append(result.report())
        sink_status = self._output.last_words(result, words)
        if self._interrupted_by:
            return 128 + self._interrupted_by
        if self._output.reader_left:
            return sink_status
        if has_failed and result.returncode and not (unready and unready.timed_out):
            return _as_status(result.returncode)
        if result.timed_out or (unready and unready.timed_out):
            return _TIMED_OUT
        return 1 if unready else sink_status

    def _work(self) -> HandshakeError | None:
        watchdog = Watchdog(self._core)
        self._driver.on_start = watchdog.watch
        unready, has_waited = None, False
        try:
            try:
                self._driver.run(self._n)
            except HandshakeError as error:
                unready = error
            waiting.until_done(self._core, self._core.attempt, Deadline(None))
            has_waited = True
        finally:
            self._core.errors_raised = sys.maxsize  # `last_words` tells of them
            self._driver.leave(has_waited)
            watchdog.dismiss()
        return unready

    def _interrupt(self, number: int) -> None:
        # Only Ctrl-C escalates: a scheduler and a closing terminal may each send their signal twice.
        is_repeated = self._interrupted_by is not None and number == signal.SIGINT
        self._interrupted_by = self._interrupted_by or number
        self._driver.halt(0 if is_repeated else closing.TIMEOUT)
        self._output.hurry(0 if is_repeated else CONSOLE_TIME)

    if sys.platform != "win32":

        def _suspend(self, number: int) -> None:
            with self._core.monitor.lock:
                controls = [member.control for member in self._core.attempt.members.values() if not member.ended]
                # Not TSTP: the kernel drops that for a group in a session of its own.
                for control in filter(None, controls):
                    control.signal_group(signal.SIGSTOP)
                self._driver.launcher.flush_signals()
                signals.suspend_self()
                for control in filter(None, controls):
                    control.signal_group(signal.SIGCONT)

        def _resize(self, number: int) -> None:
            if self._core.resizers:
                from rankpump._pump.sources.ptys import follow_size

                follow_size(self._core)


def _as_status(code: int) -> int:
    if code < 0:
        return 128 - code
    return code - (1 << 32) if code >= 1 << 31 else code  # Windows has 32 bits, and `sys.exit` takes them signed
