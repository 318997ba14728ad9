"""Joins a job's launcher to its pump: starts each attempt's ranks, and frees what they held."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from rankpump._job.inherited_input import InheritedInput
from rankpump._launch.commands import StartRequest
from rankpump._launch.local import Launcher
from rankpump._model.errors import OptionError
from rankpump._os import cgroup, signals
from rankpump._os.threads import Cpus, Parker, Reply
from rankpump._pump.closing import RanksGone
from rankpump._pump.parts import PumpParts
from rankpump._sinks.base import AddingRanks
from rankpump._state.attempt import Attempt
from rankpump._state.table import RankExited
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps, Until

_SIGKILL_CODES = (-9, 128 + 9)  # of the process itself, and of a shell around it
_START_PATIENCE = 2.0  # Ctrl-Z waits no longer than this for ranks whose start is under way


class RunRequest:
    """What one `reconfigure` has asked for, and how that has turned out."""

    attempt: Attempt
    """The run's latest attempt."""

    def __init__(self, n: int | str | None, ready_timeout: float | None, cpus: Cpus, is_only_run: bool) -> None:
        self.n, self.ready_timeout, self.cpus = n, ready_timeout, cpus
        self.is_only_run = is_only_run  # no other will follow, as with `run` and the command
        self.was_ready = self.is_over = self.has_timed_out = False
        self.error: BaseException | None = None  # why its latest start failed, until a caller has raised that


class Attempts:
    def __init__(self, parts: PumpParts, launcher: Launcher, is_command: bool) -> None:
        self.launcher = launcher
        self._is_command = is_command  # then messages name flags, and the limit on open files may be raised
        self.inherited_input: InheritedInput | None = None  # only the command has one
        self._parts = parts
        self._memory_kills: int | None = None  # the cgroup's count when the attempt began
        self._is_mid_start = False  # some ranks may run that are not in the table yet
        self._is_suspended, self._resumed = False, Parker()
        self._choose_reader = None
        if launcher.options.stdin == "prompt":
            from rankpump._job.prompts import Prompts  # deferred: it is slow to import, and few jobs ask for it

            self._choose_reader = Prompts(parts.loop, parts.table).choose_reader
        parts.loop.subscribe(RankExited, self._look_for_memory_kill)
        parts.loop.subscribe(RanksGone, lambda event: event.cleanups.append(self._disconnect))

    def launch(self, run: RunRequest, is_cancelled: Callable[[], bool]) -> Steps[Reply[int]]:
        """The reply is the number of ranks on all hosts, or why they could not start."""
        started = self._parts.starter.submit(lambda: self._start_ranks(run, is_cancelled), run.cpus)
        started.on_done(self._parts.loop.wake)
        yield Until(lambda: started.is_done and not self._parts.intake.being_added)
        return started

    def _start_ranks(self, run: RunRequest, is_cancelled: Callable[[], bool]) -> int:
        """Starts them all, on the starter, and gives their number on all hosts."""
        parts, launcher = self._parts, self.launcher
        if not launcher.connect(run.n, parts, is_cancelled):
            return 0
        placements = launcher.placements(None if isinstance(run.n, str) else run.n)
        size, reader = launcher.world_size(placements), launcher.options.stdin
        if isinstance(reader, int) and reader >= size:
            raise OptionError(f"`stdin` names rank {reader}, but the job has only {name_ranks(range(size))}")
        inherited, is_rank_0_elsewhere = self.inherited_input, launcher.is_remote or placements[0].rank != 0
        is_inherited = bool(inherited and inherited.prepare(run.attempt.number, is_rank_0_elsewhere))
        may_start_more = functools.partial(self._may_start_more, is_cancelled)
        request = StartRequest(parts, run.attempt.number, self._is_command, is_inherited, is_cancelled, may_start_more)
        run.attempt.planned_size, run.attempt.has_other_nodes = len(placements), size > len(placements)
        self._memory_kills = None if launcher.is_remote else cgroup.count_memory_kills()
        parts.loop.publish(AddingRanks())
        if not launcher.is_remote:
            parts.watchdog.begin()
        if parts.stdin.forwarder and reader != "prompt":
            self._repeat_input(is_restart=run.is_only_run or run.was_ready)
        parts.stdin.hold_forwarding(True)  # or the first ranks would get input that the last do not
        if run.is_only_run and not run.attempt.number:
            self._warn_of_absent_ranks(size)
        try:
            launcher.start(placements, request)
        finally:
            self._is_mid_start = False
        parts.stdin.hold_forwarding(False)
        if reader != "none" and not parts.stdin.forwarder and not request.is_cancelled():
            parts.stdin.forward(None, self._choose_reader)
        return size

    def _repeat_input(self, is_restart: bool) -> None:
        stdin = self._parts.stdin
        if not stdin.rewind() and is_restart and stdin.forwarder and not stdin.forwarder.is_terminal:
            option = "--stdin" if self._is_command else "stdin="
            self._parts.loop.warn(f"what {option} has forwarded cannot be sent again, unless stdin is a file")

    def _may_start_more(self, is_cancelled: Callable[[], bool]) -> bool:
        """Waits while the job is suspended, and says whether the starter may start more ranks.

        A rank that started during Ctrl-Z would go on running. These steps prevent that without a lock:

        1. The starter sets `_is_mid_start`, and then reads `_is_suspended`.
        2. Ctrl-Z sets `_is_suspended`, and then waits for `_is_mid_start` to be false.
        3. Whichever comes second sees the other's flag. The starter then gives way, or Ctrl-Z waits for its ranks.
        """
        self._is_mid_start = True
        while self._is_suspended:
            self._is_mid_start = False
            self._parts.loop.wake()
            self._resumed.park()
            self._is_mid_start = True
        return not is_cancelled()

    def _warn_of_absent_ranks(self, size: int) -> None:
        for sink, outlet in self._parts.sinks.outlets.items():
            choices = {outlet.choice.stderr_ranks: "--stderr-ranks"} | {outlet.choice.ranks: "--ranks"}
            for chosen, flag in choices.items():
                if absent := [number for number in chosen or () if isinstance(number, int) and number >= size]:
                    chooser, present = flag if self._is_command else repr(sink), name_ranks(range(size))
                    self._parts.loop.warn(f"{chooser} names {name_ranks(absent)}, but the job has only {present}")

    def _look_for_memory_kill(self, event: RankExited) -> None:
        rank, before = event.rank, self._memory_kills
        is_unexplained = rank.returncode in _SIGKILL_CODES and not (rank.stopped or rank.killer)
        if is_unexplained and before is not None and (cgroup.count_memory_kills() or 0) > before:
            rank.killer = "memory"

    def why_no_restart(self) -> Steps[str | None]:
        if why := self.inherited_input and self.inherited_input.why_no_restart():
            return why
        launcher = self.launcher
        return (
            (yield from self._parts.loop.on_helper("restart", launcher.why_no_restart)) if launcher.is_remote else None
        )

    def release(self, attempt: Attempt, is_cancelled: Callable[[], bool]) -> Steps[None]:
        """Frees what an attempt has held and stores its result, so that another may follow. Its ranks have ended."""
        loop = self._parts.loop
        if self.launcher.is_remote:
            yield from loop.on_helper("disconnect", lambda: self.launcher.end_attempt(loop.warn, is_cancelled))
        yield Until(self._parts.sinks.are_written(only_files=True))  # a paused terminal must not hold up a restart
        yield from self._parts.sinks.store(attempt)

    def _disconnect(self) -> None:
        """Ends the last attempt's connections, on a helper at the close."""
        if self.inherited_input:
            self.inherited_input.tell_if_undelivered()
        self.launcher.end_attempt(self._parts.loop.warn, None)

    @contextlib.contextmanager
    def ranks_suspended(self) -> Iterator[None]:
        try:
            self._is_suspended = True
            being_added = self._parts.intake.being_added
            self._parts.loop.wait_until(lambda: not (self._is_mid_start or being_added), Deadline(_START_PATIENCE))
            # Not by SIGTSTP: the kernel drops that for a group in a session of its own.
            self._parts.loop.run(self._parts.signaller.signal_sessions(signals.STOP))
            self.launcher.flush_signals()
            yield
        finally:
            self._is_suspended = False
            self._resumed.unpark()
            self._parts.loop.run(self._parts.signaller.signal_sessions(signals.CONTINUE))
