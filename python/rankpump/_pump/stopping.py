"""Stops ranks: asks them to end, and kills what is left at the deadline."""

import functools
import math
import signal
from collections.abc import Callable
from types import EllipsisType

from rankpump._model.events import StopBegan
from rankpump._os import descendants, signals
from rankpump._os.process import ProcessControl
from rankpump._pump.grace import Grace
from rankpump._pump.signalling import scan_sessions
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankExited, RankTable
from rankpump._util import checks
from rankpump._util.clock import CLOCK
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import NEVER, Deadline, Steps, Until, pause, wait_and_tell

STOP_TIMEOUT = 30.0
"""From SIGTERM to SIGKILL by default, in a stop that we begin."""
TIMEOUT_AFTER_SIGNAL = 600.0
"""The same after a signal from outside. It is long, because the sender has a deadline of its own."""
TIMEOUT_AFTER_DEATH = 20.0
"""The same after a rank has died and not exited. JAX ignores SIGTERM, and its job is to end within a minute."""

Timeout = float | EllipsisType | None
"""Seconds, None for no limit, or `...` for the default."""

_FIRST_SURVIVOR_CHECK, _LONGEST_SURVIVOR_CHECK = 0.01, 0.25
_DYING_TIME = 1.0  # a killed process can hang in a driver, so descendants are waited for no longer than this
_UNKILLABLE_AFTER = 10.0  # and the rank itself no longer than this
_ANSWERING_TIME = 4.0  # for another host to confirm a kill
_READING_TIME = 3.0  # how long `stop` waits for the last output of ranks that have gone
_GRACE_IN_A_HURRY = 1.0  # after a kill that the user wanted at once


def checked_timeout(name: str, timeout: Timeout) -> Timeout:
    return timeout if timeout is ... else checks.seconds(name, timeout)


class RanksKilled:
    """An event: these ranks, or descendants of theirs, are dead, killed `timeout` seconds after the request."""

    def __init__(self, numbers: list[int], timeout: float, have_exited: bool) -> None:
        self.timeout = timeout
        self.who = f"what was left of {name_ranks(numbers)}" if have_exited else name_ranks(numbers)


class _Stop:
    def __init__(self, control: ProcessControl) -> None:
        self.control = control
        self.is_asked = False
        self.given = math.inf, math.inf  # the earliest deadline that a caller has given, and its timeout
        self.default_since = math.inf  # when the first stop with the default timeout began
        self.is_due = False  # it is being killed, or has been
        self.killed_with: list[RankState] = []  # if it had to be killed: all that had to at that moment
        self.killed_at: float | None = None
        self.had_exited = False  # only descendants of it were left to kill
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

    def __init__(self, loop: PumpLoop, table: RankTable, grace: Grace) -> None:
        self.users_timeout: Timeout = ...  # a job's `stop_timeout`
        self.tells_of_slow_stops = True
        self.hears_signals = False  # the launcher has handlers, so it does not simply die of SIGTERM
        self._loop, self._table, self.grace = loop, table, grace
        self._stops: dict[RankState, _Stop] = {}
        self._unasked: list[RankState] = []  # those whose sessions are yet to be scanned and asked to end
        self._next_kill = Deadline(None)
        self._has_new_exits = False
        loop.subscribe(RankExited, self._on_exited)
        for steps in (self._ask_sessions, self._kill_when_due, self._release_when_gone, self._tell_of_slow_stops):
            loop.run_in_background(steps())

    def timeout(self) -> float:
        """The default, as of now. A signal from outside also gives a stop that is under way more time."""
        if self.users_timeout is not ...:
            return math.inf if self.users_timeout is None else self.users_timeout
        if self._table.attempt.launcher.signal_number in signals.ENDING:
            return TIMEOUT_AFTER_SIGNAL
        return TIMEOUT_AFTER_DEATH if self._table.attempt.has_dead_rank else STOP_TIMEOUT

    def timeouts_without_launcher(self) -> tuple[float, float]:
        """Gives the timeouts that hold if we die: for a rank that does not catch SIGTERM, and for one that does."""
        may_die_of_signal = self.users_timeout is ... and not self.hears_signals
        return self.timeout(), TIMEOUT_AFTER_SIGNAL if may_die_of_signal else self.timeout()

    def is_stopping(self, rank: RankState) -> bool:
        return rank in self._stops

    def is_stopping_any(self, last_key: int) -> bool:
        """Says whether any rank whose key is at most `last_key` is being stopped."""
        return any(rank.key <= last_key for rank in self._stops)

    def has_asked_all(self) -> bool:
        return not self._unasked

    def begin(self, ranks: list[RankState], timeout: Timeout) -> None:
        """Begins to stop these ranks. One that is being stopped is not asked again, but gets the earlier deadline."""
        if self._loop.is_closed:
            return
        finish_files(ranks)
        fresh = {rank: _Stop(rank.control) for rank in ranks if rank.control and rank not in self._stops}
        # All are polled before any is signalled, so that a rank which dies of another's end is not blamed.
        piped = [rank for rank in ranks if not (rank.control or rank.exited) and rank.terminate]
        if running := mark_stopped(list(fresh)) + self._terminate_piped(piped):
            self._loop.publish(StopBegan([rank.number for rank in running]))
        if piped:
            self._loop.run_in_background(self._give_up_on_piped(piped, self._seconds(timeout)))
        self._stops |= fresh
        now = CLOCK.now()
        for stop in (self._stops[rank] for rank in ranks if rank.control):
            if timeout is ...:
                stop.default_since = min(stop.default_since, now)
            elif timeout is not None:
                stop.given = min(stop.given, (now + timeout, timeout))
            if stop.is_asked and not stop.is_due:
                self._next_kill.at = min(self._next_kill.at, self._kill_at(stop))
        self._unasked += (rank for rank, stop in fresh.items() if stop.control.is_session)
        self._ask([rank for rank, stop in fresh.items() if not stop.control.is_session])

    def stop(self, timeout: Timeout, only: list[RankState] | None = None, must_wait: bool = True) -> Steps[None]:
        ranks = self._table.ranks() if only is None else only
        if not self._loop.is_closing:
            self.begin(ranks, timeout)
            if must_wait:
                yield from self.wait(ranks, timeout)

    def wait(self, ranks: list[RankState], timeout: Timeout) -> Steps[None]:
        """Waits for a stop that has begun with this timeout. It gives up on ranks that cannot be made to end."""

        def have_gone() -> bool:
            return self._loop.is_closing or not any(map(self.is_stopping, ranks))

        def are_killed() -> bool:
            return self._loop.is_closing or all(self._stops[rank].killed_at for rank in filter(self.is_stopping, ranks))

        if ranks := [rank for rank in ranks if rank.control or rank.terminate]:
            yield self._until_exited([rank for rank in ranks if not rank.control], self._seconds(timeout))
            yield Until(are_killed)
            yield Until(have_gone, Deadline(_UNKILLABLE_AFTER))
            # The streams may be paused by a stuck sink, or by the very callback that is waiting here.
            reading_time = min(self.grace.after_stop + 1, _READING_TIME)
            yield Until(lambda: all(rank.ended for rank in ranks), Deadline(reading_time))

    def kill_all(self) -> None:
        """Kills the ranks that have a deadline now, since the pump is closing and it would never come."""
        self._ask(self._unasked)
        self._unasked = []
        stops = {rank: stop for rank, stop in self._stops.items() if self._kill_at(stop) < math.inf}
        self._mark_due([rank for rank, stop in stops.items() if not stop.is_due])
        self._kill(list(stops))
        for rank in list(self._stops):
            self._end_stop(rank)

    def begin_grace(self, rank: RankState) -> None:
        """Begins the grace of a rank with no process of ours, whose writer has exited or is given up on."""
        self.grace.begin(rank, self.grace.after_stop if rank.stopped else self.grace.seconds)

    def _seconds(self, timeout: Timeout) -> float:
        return self.timeout() if timeout is ... else math.inf if timeout is None else timeout

    def _kill_at(self, stop: _Stop) -> float:
        return min(stop.given[0], stop.default_since + self.timeout())

    def _timeout_of(self, stop: _Stop) -> float:
        return stop.given[1] if stop.given[0] == self._kill_at(stop) else self.timeout()

    def _on_exited(self, event: RankExited) -> None:
        if self.is_stopping(event.rank):
            self._has_new_exits = True
        else:
            self.grace.begin(event.rank, self.grace.seconds)

    def _tell_of_slow_stops(self) -> Steps[None]:
        def tell() -> None:
            waited_for = {rank.number: self._kill_at(stop) for rank, stop in self._stops.items() if not stop.is_due}
            (deadline := Deadline(None)).at = min(waited_for.values(), default=0)
            if self.tells_of_slow_stops and deadline.at >= CLOCK.now() + 1:
                advice = "; another Ctrl-C kills at once" * (
                    self._table.attempt.launcher.signal_number == signal.SIGINT
                )
                self._loop.warn(f"waiting{deadline.describe_left()} for {name_ranks(waited_for)} to end{advice}")

        while (yield Until(lambda: self._stops)):
            yield from wait_and_tell(Until(lambda: not self._stops), tell)

    def _terminate_piped(self, ranks: list[RankState]) -> list[RankState]:
        """Calls the user's function for ranks with no process of ours. Returns those that were not asked before."""
        fresh = [rank for rank in ranks if not rank.stopped]
        for rank in fresh:
            rank.mark_stopped()
            self._call_users_function(rank)
        return fresh

    def _give_up_on_piped(self, ranks: list[RankState], timeout: float) -> Steps[None]:
        yield self._until_exited(ranks, timeout)
        if (left := [rank for rank in ranks if not rank.exited]) and not self._loop.is_closing:
            who = name_ranks(rank.number for rank in left)
            self._loop.warn(f"{who} did not end within {timeout:g} s of the stop, and cannot be killed from here")
            for rank in left:
                self.begin_grace(rank)

    def _until_exited(self, ranks: list[RankState], timeout: float) -> Until:
        return Until(lambda: self._loop.is_closing or all(rank.exited for rank in ranks), Deadline(timeout))

    def _ask_sessions(self) -> Steps[None]:
        """Scans sessions and then asks them to end. A later scan could find a process that is there to save."""
        while (yield Until(lambda: self._unasked)):
            ranks = list(self._unasked)
            yield from scan_sessions(self._loop, [self._stops[rank].control for rank in ranks])
            del self._unasked[: len(ranks)]
            self._ask(ranks)

    def _ask(self, ranks: list[RankState]) -> None:
        stops = {rank: self._stops[rank] for rank in filter(self.is_stopping, ranks)}
        for rank, stop in stops.items():
            stop.is_asked = self._has_new_exits = True  # it may have exited before now
            self._next_kill.at = min(self._next_kill.at, self._kill_at(stop))
            if rank.terminate and rank.returncode is None:
                self._call_users_function(rank)
            elif not stop.control.is_session:
                self._signal(rank, stop.control.terminate, stop.control.may_block)
        descendants.terminate_sessions([stop.control for stop in stops.values()])

    def _call_users_function(self, rank: RankState) -> None:
        def call() -> None:
            try:
                checks.has_run("terminate", rank.terminate and rank.terminate())
            except Exception as error:
                self._loop.warn(f"the terminate function of rank {rank.number} failed: {error!r}")
                if rank.control:
                    rank.control.terminate()

        self._signal(rank, call, may_block=True)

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
            times = {
                rank: self._kill_at(stop) for rank, stop in self._stops.items() if stop.is_asked and not stop.is_due
            }
            now = CLOCK.now()
            self._next_kill.at = min((at for at in times.values() if at > now), default=math.inf)
            self._mark_due(due := [rank for rank, at in times.items() if at <= now])
            later = [rank for rank in due if rank.before_kill and self._timeout_of(self._stops[rank])]
            self._kill(list(set(due).difference(later)))
            if later:
                self._loop.run_in_background(self._kill_after_last_request(later))

    def _mark_due(self, ranks: list[RankState]) -> None:
        alive: list[RankState] = []
        for rank in ranks:
            stop = self._stops[rank]
            stop.is_due, stop.had_exited = True, stop.control.poll() is not None
            if stop.has_survivors or not stop.had_exited:
                stop.killed_with = alive
                alive.append(rank)

    def _end_stop(self, rank: RankState) -> None:
        """Ends a rank's stop. Ranks that were killed together are announced when the last of them has gone."""
        stop = self._stops.pop(rank)
        if stop.killed_with and not stop.control.may_still_run():
            rank.killed = True
            self._table.attempt.invalidate_evidence(rank)
        is_last = not any(map(self.is_stopping, reversed(stop.killed_with)))
        if is_last and (killed := [other.number for other in stop.killed_with if other.killed]):
            self._loop.publish(RanksKilled(killed, self._timeout_of(stop), stop.had_exited))

    def _kill_after_last_request(self, ranks: list[RankState]) -> Steps[None]:
        for request in {rank.before_kill for rank in ranks if rank.before_kill}:
            yield from request([rank for rank in ranks if rank.before_kill == request])
        self._kill(ranks)

    def _kill(self, ranks: list[RankState]) -> None:
        for rank in filter(self.is_stopping, ranks):
            stop = self._stops[rank]
            stop.killed_at, self._has_new_exits = CLOCK.now(), True
            self._signal(rank, stop.control.kill, stop.control.may_block)
        if remote := [rank.control for rank in ranks if rank.control and rank.control.is_remote]:
            self._loop.run_in_background(_give_up_unless_answered(remote))

    def _release_when_gone(self) -> Steps[None]:
        """Ends the stop of each rank that has exited, once its descendants have gone too."""
        survivors: set[ProcessControl] = set()
        interval = _FIRST_SURVIVOR_CHECK
        while True:
            has_new_exits = yield Until(lambda: self._has_new_exits, Deadline(interval) if survivors else NEVER)
            interval = _FIRST_SURVIVOR_CHECK if has_new_exits else min(interval * 1.3, _LONGEST_SURVIVOR_CHECK)
            self._has_new_exits = False
            exited = {rank: stop for rank, stop in self._stops.items() if stop.is_asked and not rank.is_running}
            survivors = {stop.control for stop in exited.values() if stop.control.may_have_survivors()}
            if any(control.is_session for control in survivors):
                survivors = yield from self._loop.on_helper(
                    "scan", functools.partial(descendants.find_running, survivors)
                )
                descendants.terminate_sessions(survivors)
            for rank, stop in exited.items():
                stop.has_survivors = stop.control in survivors
                if stop.killed_at is None and (stop.has_survivors or stop.is_due):
                    continue
                dying_time = _ANSWERING_TIME if stop.control.is_remote else _DYING_TIME
                if stop.has_survivors and CLOCK.now() < (stop.killed_at or 0) + dying_time:
                    if stop.control.is_session:
                        stop.control.kill()  # the scan may have found groups that the first kill did not know
                elif self.is_stopping(rank):
                    self._end_stop(rank)
                    most = _GRACE_IN_A_HURRY if stop.given[1] == 0 else math.inf
                    self.grace.begin(rank, min(self.grace.after_stop, most))


def _give_up_unless_answered(controls: list[ProcessControl]) -> Steps[None]:
    yield from pause(_ANSWERING_TIME)
    for control in controls:
        control.give_up()
