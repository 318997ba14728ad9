"""Stops ranks: asks them to end, and kills what is left at the deadline. It also begins each exited rank's grace."""

import functools
import math
import time
from collections.abc import Callable, Collection

from rankpump._engine.interface import Engine
from rankpump._os.process import ProcessControl
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.table import Attempt, RankEvent, RankExited, RankState, RankTable
from rankpump._results.exit_codes import signal_name
from rankpump._util import checks
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import NEVER, Deadline, Steps, Until

STOP_TIMEOUT = 5.0  # from the request to the kill, unless the user says otherwise

_SIGKILL = 9  # the `signal` module lacks it on Windows
_SURVIVOR_CHECK = 0.02
_SCAN_PATIENCE = 0.5  # after this a signal goes out without the scan for process groups, which can hang
_DYING_TIME = 1.0  # a killed process can hang in a driver, so descendants are waited for no longer than this
_UNKILLABLE_AFTER = 10.0  # and the rank itself no longer than this
_GRACE_AFTER_STOP = 2.0  # in place of no limit: a stop must end, even if a daemon outside the session holds the pipe
_GRACE_ALLOWANCE = 1 << 20  # the grace's timer stops while a slow sink pauses the stream, for this many bytes


class GraceBegan(RankEvent):
    """It has exited, no stop is waiting for its descendants, and one of its streams is still open."""


class RanksKilled:
    """An event: these ranks, or descendants of theirs, had not ended `timeout` seconds after the request."""

    def __init__(self, numbers: list[int], timeout: float, have_exited: bool) -> None:
        self.timeout = timeout
        self.who = f"what was left of {name_ranks(numbers)}" if have_exited else name_ranks(numbers)


class _Stop:
    def __init__(self, control: ProcessControl) -> None:
        self.control = control
        self.is_asked = False
        self.timeout = self.kill_at = math.inf
        self.killed_at: float | None = None
        self.has_survivors = False  # the rank has exited, and descendants of it were seen running


def finish_files(ranks: list[RankState]) -> None:
    for rank in ranks:
        if rank.finish_files:
            rank.finish_files("eof")


def mark_stopped(ranks: list[RankState]) -> list[RankState]:
    """Marks those that still run, and returns them."""
    running = [rank for rank in ranks if rank.control and rank.control.poll() is None]
    for rank in running:
        rank.mark_stopped()
    return running


class Stopper:
    """A rank is being stopped until it has exited and its session is empty. Only then does its grace begin."""

    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable, grace: float | None) -> None:
        self.grace = grace  # how long a descendant may hold a pipe after the rank's exit; None waits for EOF
        self.grace_after_stop = _GRACE_AFTER_STOP if grace is None else grace
        self._engine, self._loop, self._table = engine, loop, table
        self._stops: dict[RankState, _Stop] = {}
        self._unasked: list[RankState] = []  # those whose sessions are yet to be scanned and asked to end
        self._next_kill = Deadline(None)
        self._has_new_exits = False
        loop.subscribe(RankExited, self._on_exited)
        loop.run_in_background(self._ask_sessions())
        loop.run_in_background(self._kill_when_due())
        loop.run_in_background(self._release_when_gone())

    def is_stopping(self, rank: RankState) -> bool:
        return rank in self._stops

    def is_stopping_any(self, last_key: int) -> bool:
        """Says whether any rank whose key is at most `last_key` is being stopped."""
        return any(rank.key <= last_key for rank in self._stops)

    def is_busy(self) -> bool:
        return bool(self._stops)

    def outstanding(self) -> tuple[list[int], float]:
        """The ranks that have been asked to end and have not, and the seconds until the first is killed."""
        stops = {rank.number: stop.kill_at for rank, stop in self._stops.items() if stop.killed_at is None}
        return list(stops), min(stops.values(), default=math.inf) - time.monotonic()

    def begin(self, ranks: list[RankState], timeout: float | None) -> None:
        """A rank that is being stopped already is not asked again, but gets the earlier of the two deadlines."""
        if self._loop.is_closed:
            return
        finish_files(ranks)
        fresh = {rank: _Stop(rank.control) for rank in ranks if rank.control and rank not in self._stops}
        # All are polled before any is signalled, so that a rank which dies of another's end is not blamed.
        piped = [rank for rank in ranks if rank.terminate and not rank.exited]
        if running := mark_stopped(list(fresh)) + self._terminate_piped(piped):
            self._loop.note("stop", ranks=[rank.number for rank in running])
        if piped:
            self._loop.run_in_background(self._give_up_on_piped(piped, timeout))
        self._stops |= fresh
        due = Deadline(timeout).at
        for stop in (self._stops[rank] for rank in ranks if rank.control):
            if timeout is not None and due < stop.kill_at:
                stop.timeout, stop.kill_at = timeout, due
            if stop.is_asked and stop.killed_at is None:
                self._next_kill.at = min(self._next_kill.at, stop.kill_at)
        self._unasked += (rank for rank, stop in fresh.items() if stop.control.is_session)
        self._ask([rank for rank, stop in fresh.items() if not stop.control.is_session])

    def stop(self, timeout: float | None, only: list[RankState] | None = None, must_wait: bool = True) -> Steps[None]:
        ranks = self._table.ranks() if only is None else only
        if not self._loop.is_closing:
            self.begin(ranks, timeout)
            if must_wait:
                yield from self.wait(ranks, timeout)

    def wait(self, ranks: list[RankState], timeout: float | None) -> Steps[None]:
        """Waits for a stop that has begun with this timeout. It gives up on ranks that cannot be made to end."""
        if ranks := [rank for rank in ranks if rank.control or rank.terminate]:
            deadline = Deadline(None if timeout is None else timeout + _UNKILLABLE_AFTER)
            yield self._until_exited([rank for rank in ranks if rank.terminate], timeout)
            yield Until(lambda: self._loop.is_closing or not any(map(self.is_stopping, ranks)), deadline)
            # The streams may be paused by a stuck sink, or by the very callback that is waiting here.
            yield Until(lambda: all(rank.ended for rank in ranks), Deadline(self.grace_after_stop + 1))

    def send_signal(self, number: int) -> Steps[None]:
        """It also reaches a job's ranks whose start is under way. They may be running, but are not in the table yet."""
        self._loop.note("signal", signal=signal_name(number) or f"signal {number}", to="ranks")
        asked_at, attempt, known = time.monotonic(), self._table.attempt, self._table.ranks()
        was_filling = self._table.is_filling()
        yield from self._send_signal_to(known, number)
        if was_filling:
            yield Until(lambda: attempt.stage != "filling" or _has_later_rank(attempt, asked_at))
            added_since = set(attempt.ranks.values()).difference(known)
            yield from self._send_signal_to([rank for rank in added_since if rank.reserved_at <= asked_at], number)

    def _send_signal_to(self, ranks: list[RankState], number: int) -> Steps[None]:
        for rank in ranks:
            if (control := rank.control) and rank.is_running:
                if number == _SIGKILL:
                    rank.killer = "launcher"
                if control.may_block:
                    yield from self._loop.on_helper("signal", functools.partial(control.send_signal, number))
                else:
                    control.send_signal(number)

    def signal_descendants_too(self, number: int) -> Steps[None]:
        controls = [rank.control for rank in self._table.ranks() if rank.control and not rank.ended]
        yield from self._find_groups(controls)
        for control in controls:
            control.signal_group(number)

    def kill_all(self) -> None:
        """The pump is closing, so the deadlines that were set would never come."""
        self._ask(self._unasked)
        self._unasked = []
        self._kill([rank for rank, stop in self._stops.items() if stop.killed_at is None and stop.kill_at < math.inf])
        self._stops.clear()

    def begin_grace(self, rank: RankState) -> None:
        """For a rank with no process of ours, whose writer has exited or is given up on."""
        self._begin_grace(rank, self.grace_after_stop if rank.stopped else self.grace)

    def _on_exited(self, event: RankExited) -> None:
        if self.is_stopping(event.rank):
            self._has_new_exits = True
        else:
            self._begin_grace(event.rank, self.grace)

    def _terminate_piped(self, ranks: list[RankState]) -> list[RankState]:
        """They have no process of ours, only their user's function. Returns those that had not been asked before."""
        fresh = [rank for rank in ranks if not rank.stopped]
        for rank in fresh:
            rank.mark_stopped()
            self._signal(rank, functools.partial(self._call_users_function, rank, rank.terminate), may_block=True)
        return fresh

    def _give_up_on_piped(self, ranks: list[RankState], timeout: float | None) -> Steps[None]:
        yield self._until_exited(ranks, timeout)
        if (left := [rank for rank in ranks if not rank.exited]) and not self._loop.is_closing:
            who = name_ranks(rank.number for rank in left)
            self._loop.warn(f"{who} did not end within {timeout:g} s of the stop, and cannot be killed from here")
            for rank in left:
                self.begin_grace(rank)

    def _until_exited(self, ranks: list[RankState], timeout: float | None) -> Until:
        return Until(lambda: self._loop.is_closing or all(rank.exited for rank in ranks), Deadline(timeout))

    def _begin_grace(self, rank: RankState, seconds: float | None) -> None:
        """A stream that we feed, such as a file, needs none: it ends when it is read."""
        keys = [stream.facts.key for stream in rank.streams.values() if not (stream.reason or stream.is_fed)]
        if keys and not self._loop.is_closing:
            self._loop.publish(GraceBegan(rank))
            if seconds is not None:
                delay, size = (rank.control or ProcessControl).late_output
                self._engine.end_streams(keys, "grace", seconds + delay, _GRACE_ALLOWANCE + size)

    def _ask_sessions(self) -> Steps[None]:
        """The scan comes first, or it could find a process that a rank's handler has just started to save with."""
        while (yield Until(lambda: self._unasked)):
            ranks = list(self._unasked)
            yield from self._find_groups([self._stops[rank].control for rank in ranks])
            del self._unasked[: len(ranks)]
            self._ask(ranks)

    def _find_groups(self, controls: list[ProcessControl]) -> Steps[None]:
        scan = self._loop.start_helper_or_run_here("scan", functools.partial(_find_running, controls))
        yield Until(lambda: scan not in self._loop.helpers, Deadline(_SCAN_PATIENCE))

    def _ask(self, ranks: list[RankState]) -> None:
        for rank in filter(self.is_stopping, ranks):
            stop = self._stops[rank]
            stop.is_asked = self._has_new_exits = True  # it may have exited before now
            self._next_kill.at = min(self._next_kill.at, stop.kill_at)
            self._terminate(rank, stop.control)

    def _terminate(self, rank: RankState, control: ProcessControl) -> None:
        if control.custom_terminate and rank.returncode is None:
            self._signal(rank, lambda: self._call_users_function(rank, control.custom_terminate), may_block=True)
        else:
            self._signal(rank, control.terminate, control.may_block)

    def _call_users_function(self, rank: RankState, terminate: Callable[[], object] | None) -> None:
        assert terminate
        try:
            checks.has_run("terminate", terminate())
        except Exception as error:
            self._loop.warn(f"the terminate function of rank {rank.number} failed: {error!r}")
            if rank.control:
                rank.control.terminate()

    def _signal(self, rank: RankState, send: Callable[[], None], may_block: bool) -> None:
        def send_or_warn() -> None:
            try:
                send()
            except Exception as error:
                self._loop.warn(f"cannot signal rank {rank.number}: {error!r}")

        if may_block:
            self._loop.start_helper_or_run_here("terminate", send_or_warn)
        else:
            send_or_warn()

    def _kill_when_due(self) -> Steps[None]:
        while True:
            yield Until(lambda: False, self._next_kill)
            stops = {rank: stop for rank, stop in self._stops.items() if stop.is_asked and stop.killed_at is None}
            now = time.monotonic()
            self._kill([rank for rank, stop in stops.items() if stop.kill_at <= now])
            self._next_kill.at = min((stop.kill_at for stop in stops.values() if stop.kill_at > now), default=math.inf)

    def _kill(self, ranks: list[RankState]) -> None:
        stops = {rank: self._stops[rank] for rank in ranks}
        for rank, stop in stops.items():
            rank.killed |= stop.has_survivors or stop.control.poll() is None
            stop.killed_at = time.monotonic()
            self._table.attempt.revise(rank)
            self._signal(rank, stop.control.kill, stop.control.may_block)
        if killed := [rank for rank in ranks if rank.killed]:
            have_exited = not any(rank.is_running for rank in killed)
            self._loop.publish(RanksKilled([rank.number for rank in killed], stops[killed[0]].timeout, have_exited))

    def _release_when_gone(self) -> Steps[None]:
        """Ends the stop of each rank that has exited, once its descendants have gone too."""
        survivors: set[ProcessControl] = set()
        while True:
            yield Until(lambda: self._has_new_exits, Deadline(_SURVIVOR_CHECK) if survivors else NEVER)
            self._has_new_exits = False
            exited = {rank: stop for rank, stop in self._stops.items() if stop.is_asked and not rank.is_running}
            survivors = {stop.control for stop in exited.values() if stop.control.may_have_survivors()}
            if any(control.is_session for control in survivors):
                survivors = yield from self._loop.on_helper("scan", functools.partial(_find_running, survivors))
            for rank, stop in exited.items():
                stop.has_survivors = stop.control in survivors
                if stop.has_survivors and stop.killed_at is None:
                    continue
                if stop.has_survivors and time.monotonic() < (stop.killed_at or 0) + _DYING_TIME:
                    if stop.control.is_session:
                        stop.control.kill()  # the scan may have found groups that the first kill did not know
                elif self._stops.pop(rank, None):
                    self._begin_grace(rank, self.grace_after_stop)


def _find_running(controls: Collection[ProcessControl]) -> set[ProcessControl]:
    from rankpump._os import descendants  # deferred: a healthy job stops no rank

    return descendants.find_running(controls)


def _has_later_rank(attempt: Attempt, moment: float) -> bool:
    """Ranks are added in the order of their start, so then all those from before the moment are there."""
    newest = next(reversed(attempt.ranks.values()), None)
    return newest is not None and newest.reserved_at > moment
