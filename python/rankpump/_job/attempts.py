"""Joins a job's launcher to its pump: starts each attempt's ranks, and frees what they held."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator

from rankpump._job.driver import Run
from rankpump._job.inherited_input import InheritedInput
from rankpump._launch.local import Launcher
from rankpump._launch.request import StartRequest
from rankpump._os import cgroup
from rankpump._pump.assembly import Assembly
from rankpump._pump.closing import RanksGone
from rankpump._pump.table import Attempt, RankExited
from rankpump._util.ranges import name_ranks
from rankpump._util.threads import Parker, Reply
from rankpump._util.waiting import Deadline, Steps, Until

_SIGKILL_CODES = (-9, 128 + 9)  # of the process itself, and of a shell around it
_START_PATIENCE = 2.0  # Ctrl-Z waits no longer than this for ranks whose start is under way


class Attempts:
    def __init__(self, parts: Assembly, launcher: Launcher) -> None:
        self.launcher = launcher
        self.is_command = False  # then messages name flags, and the limit on open files may be raised
        self.inherited_input: InheritedInput | None = None  # only the command has one
        self._parts = parts
        self._memory_kills: int | None = None  # the cgroup's count when the attempt began
        self._is_mid_start = False  # some ranks may run that are not in the table yet
        self._is_suspended, self._resumed = False, Parker()
        self._choose_reader = None
        if launcher.plan.stdin == "prompt":
            from rankpump._job.prompts import Prompts  # deferred: few jobs ask for it

            self._choose_reader = Prompts(parts.loop, parts.table, parts.sinks).choose_reader
        parts.loop.subscribe(RankExited, self._look_for_memory_kill)
        parts.loop.subscribe(RanksGone, lambda event: event.cleanups.append(self._disconnect))

    def launch(self, run: Run, is_cancelled: Callable[[], bool]) -> Steps[Reply[int]]:
        """The reply is the number of ranks on all hosts, or why they could not start."""
        started = self._parts.starter.submit(lambda: self._start_ranks(run, is_cancelled), run.cpus)
        started.on_done(self._parts.loop.wake)
        yield Until(lambda: started.is_done and not self._parts.intake.being_added)
        return started

    def _start_ranks(self, run: Run, is_cancelled: Callable[[], bool]) -> int:
        """On the starter."""
        parts, launcher, seats = self._parts, self.launcher, self.launcher.seats(run.n)
        size, reader = launcher.world_size(seats), launcher.plan.stdin
        launcher.plan.check_reader(size)
        request = StartRequest(
            attempt=run.attempt.number,
            intake=parts.intake,
            processes=lambda: parts.processes,
            start_processes=parts.start_processes,
            files_per_stream=sum(sink._files_per_stream for sink in parts.sinks.all),
            stop_timeout=parts.stopper.timeout(),
            may_raise_limit=self.is_command,
            warn=parts.loop.warn,
            is_cancelled=is_cancelled,
            may_start_more=lambda: self._may_start_more(is_cancelled),
            on_remote_exit=lambda rank: parts.loop.post(lambda: parts.exits.notice(rank.key)),
        )
        run.attempt.planned_size, run.attempt.has_other_nodes = len(seats), size > len(seats)
        self._memory_kills = None if launcher.is_remote else cgroup.count_memory_kills()
        parts.sinks.before_adding()
        if not launcher.is_remote:
            parts.watching.begin()
        if self.inherited_input:
            is_rank_0_elsewhere = launcher.is_remote or seats[0].rank != 0
            launcher.plan.is_stdin_inherited = self.inherited_input.prepare(run.attempt.number, is_rank_0_elsewhere)
        if parts.stdin.forwarder and reader != "prompt":
            self._repeat_input(is_restart=run.is_only or run.was_ready)
        parts.stdin.hold_forwarding(True)  # or the first ranks would get input that the last do not
        if run.is_only and not run.attempt.number:
            self._warn_of_absent_ranks(size)
        try:
            launcher.start(seats, request)
        finally:
            self._is_mid_start = False
        parts.stdin.hold_forwarding(False)
        if reader != "none" and not parts.stdin.forwarder and not request.is_cancelled():
            parts.stdin.forward(None, self._choose_reader)
        return size

    def _repeat_input(self, is_restart: bool) -> None:
        stdin = self._parts.stdin
        if not stdin.rewind() and is_restart and stdin.forwarder and not stdin.forwarder.is_terminal:
            option = "--stdin" if self.is_command else "stdin="
            self._parts.loop.warn(f"what {option} has forwarded cannot be sent again, unless stdin is a file")

    def _may_start_more(self, is_cancelled: Callable[[], bool]) -> bool:
        """On the starter. It sets its own flag before it reads the other, so that it and Ctrl-Z never both go ahead."""
        self._is_mid_start = True
        while self._is_suspended:
            self._is_mid_start = False
            self._parts.loop.wake()
            self._resumed.park()
            self._is_mid_start = True
        return not is_cancelled()

    def _warn_of_absent_ranks(self, size: int) -> None:
        for sink in self._parts.sinks.all:
            for flag, chosen in (("--ranks", sink._ranks), ("--stderr-ranks", sink._stderr_ranks)):
                if absent := [number for number in chosen or () if isinstance(number, int) and number >= size]:
                    chooser = flag if self.is_command else repr(sink)
                    self._parts.loop.warn(
                        f"{chooser} names {name_ranks(absent)}, but the job has only {name_ranks(range(size))}"
                    )
                if sink._stderr_ranks is sink._ranks:
                    break

    def _look_for_memory_kill(self, event: RankExited) -> None:
        rank, before = event.rank, self._memory_kills
        is_unexplained = rank.returncode in _SIGKILL_CODES and not (rank.stopped or rank.killer)
        if is_unexplained and before is not None and (cgroup.count_memory_kills() or 0) > before:
            rank.killer = "memory"

    def release(self, attempt: Attempt, is_cancelled: Callable[[], bool]) -> Steps[None]:
        """Its ranks have ended, and another attempt may follow."""
        loop = self._parts.loop
        if self.launcher.is_remote and (doubt := (yield from loop.on_helper("disconnect", self.launcher.end_attempt))):
            loop.warn(f"{doubt}: waiting for that")
            yield from loop.on_helper("doubt", lambda: doubt.wait_until_sure(is_cancelled))
        yield Until(self._parts.sinks.are_written(only_durable=True))  # a paused terminal must not hold up a restart
        yield from self._parts.sinks.store(attempt)

    def _disconnect(self) -> None:
        """On a helper, at the close."""
        if self.inherited_input:
            self.inherited_input.tell_if_undelivered()
        if doubt := self.launcher.end_attempt():
            self._parts.loop.warn(str(doubt))

    @contextlib.contextmanager
    def ranks_suspended(self) -> Iterator[None]:
        if sys.platform == "win32":
            yield
        else:
            try:
                self._is_suspended = True
                self._parts.loop.run(self._await_ranks_in_mid_start())
                # Not by SIGTSTP: the kernel drops that for a group in a session of its own.
                self._parts.loop.run(self._parts.signaller.signal_sessions(signal.SIGSTOP))
                self.launcher.flush_signals()
                yield
            finally:
                self._is_suspended = False
                self._resumed.unpark()
                self._parts.loop.run(self._parts.signaller.signal_sessions(signal.SIGCONT))

    def _await_ranks_in_mid_start(self) -> Steps[None]:
        yield Until(lambda: not (self._is_mid_start or self._parts.intake.being_added), Deadline(_START_PATIENCE))
