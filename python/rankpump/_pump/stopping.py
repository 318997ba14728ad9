"""Stops ranks: asks them to end, and kills what is left at the deadline. It also begins each exited rank's grace."""

import functools
import math
import time
from collections.abc import Callable

from rankpump._engine.interface import Engine
from rankpump._os.process import ProcessControl
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.table import RankEvent, RankExited, RankState, RankTable
from rankpump._util.waiting import NEVER, Deadline, Steps, Until

STOP_TIMEOUT = 5.0  # from the request to the kill, for the stops that rankpump itself begins

_SURVIVOR_CHECK = 0.02
_DYING_TIME = 1.0  # a killed process can hang in a driver, so descendants are waited for no longer than this
_UNKILLABLE_AFTER = 10.0  # and the rank itself no longer than this
_GRACE_AFTER_STOP = 2.0  # in place of no limit: a stop must end, even if a daemon outside the group holds the pipe
_GRACE_ALLOWANCE = 1 << 20  # the grace's timer stops while a slow sink pauses the stream, for this many bytes


class GraceBegan(RankEvent):
    """It has exited, no stop is waiting for its descendants, and one of its streams is still open."""


def finish_files(ranks: list[RankState]) -> None:
    for rank in ranks:
        if rank.finish_files:
            rank.finish_files("eof")


class Stopper:
    """A rank is being stopped until it has exited and its group is empty. Only then does its grace begin."""

    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable, grace: float | None) -> None:
        self.grace = grace  # how long a descendant may hold a pipe after the rank's exit; None waits for EOF
        self.grace_after_stop = _GRACE_AFTER_STOP if grace is None else grace
        self._engine, self._loop, self._table = engine, loop, table
        self._stopping: dict[RankState, ProcessControl] = {}
        self._kill_at: dict[RankState, float] = {}  # for those of them that are yet to be killed
        self._killed_at: dict[RankState, float] = {}  # for those that have been
        self._next_kill = Deadline(None)
        self._has_new_exits = False
        loop.subscribe(RankExited, self._on_exited)
        loop.run_in_background(self._kill_when_due())
        loop.run_in_background(self._release_when_gone())

    def is_stopping(self, rank: RankState) -> bool:
        return rank in self._stopping

    def begin(self, ranks: list[RankState], timeout: float | None) -> None:
        """A rank that is being stopped already is not asked again, but gets the earlier of the two deadlines."""
        if self._loop.is_closed:
            return
        finish_files(ranks)
        fresh = {rank: rank.control for rank in ranks if rank.control and rank not in self._stopping}
        # All are polled before any is signalled, so that a rank which dies of another's end is not blamed.
        for rank, control in fresh.items():
            rank.stopped |= control.poll() is None
        for rank, control in fresh.items():
            self._terminate(rank, control)
        self._stopping |= fresh
        self._has_new_exits = True  # some may have exited before now
        due = Deadline(timeout).at
        for rank in filter(self.is_stopping, ranks):
            self._kill_at[rank] = min(due, self._kill_at.get(rank, due))
        self._next_kill.at = min(self._next_kill.at, due)

    def stop(self, timeout: float | None, only: list[RankState] | None = None) -> Steps[None]:
        ranks = self._table.ranks() if only is None else only
        if not self._loop.is_closing:
            self.begin(ranks, timeout)
            yield from self.wait(ranks, timeout)

    def wait(self, ranks: list[RankState], timeout: float | None) -> Steps[None]:
        """Waits for a stop that has begun with this timeout. It gives up on ranks that cannot be made to end."""
        if ranks := [rank for rank in ranks if rank.control]:
            deadline = Deadline(None if timeout is None else timeout + _UNKILLABLE_AFTER)
            yield Until(lambda: self._loop.is_closing or not any(map(self.is_stopping, ranks)), deadline)
            # The streams may be paused by a stuck sink, or by the very callback that is waiting here.
            yield Until(lambda: all(rank.ended for rank in ranks), Deadline(self.grace_after_stop + 1))

    def send_signal(self, number: int) -> Steps[None]:
        for rank in self._table.ranks():
            if (control := rank.control) and rank.is_running:
                if control.may_block:
                    yield from self._loop.on_helper("signal", functools.partial(control.send_signal, number))
                else:
                    control.send_signal(number)

    def kill_all(self) -> None:
        """The pump is closing, so the deadlines that were set would never come."""
        self._kill_overdue(math.inf)
        self._stopping.clear()
        self._kill_at.clear()

    def _on_exited(self, event: RankExited) -> None:
        if self.is_stopping(event.rank):
            self._has_new_exits = True
        else:
            self._begin_grace(event.rank, self.grace)

    def _begin_grace(self, rank: RankState, seconds: float | None) -> None:
        if (keys := rank.open_stream_keys()) and rank.control and not self._loop.is_closing:
            self._loop.publish(GraceBegan(rank))
            if seconds is not None:
                delay, size = rank.control.late_output
                self._engine.end_streams(keys, "grace", seconds + delay, _GRACE_ALLOWANCE + size)

    def _terminate(self, rank: RankState, control: ProcessControl) -> None:
        def call_users_function(function: Callable[[], object]) -> None:
            try:
                function()
            except Exception as error:
                self._loop.warn(f"the terminate function of rank {rank.number} failed: {error!r}")
                control.terminate()

        if (function := control.custom_terminate) and rank.returncode is None:
            self._signal(rank, lambda: call_users_function(function), may_block=True)
        else:
            self._signal(rank, control.terminate, control.may_block)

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
            self._kill_overdue(time.monotonic())

    def _kill_overdue(self, now: float) -> None:
        for rank in [rank for rank, due in self._kill_at.items() if due <= now and due != math.inf]:
            del self._kill_at[rank]
            self._killed_at[rank] = now
            self._signal(rank, self._stopping[rank].kill, self._stopping[rank].may_block)
        self._next_kill.at = min(self._kill_at.values(), default=math.inf)

    def _release_when_gone(self) -> Steps[None]:
        """Ends the stop of each rank that has exited, once its descendants have gone too."""
        survivors: set[ProcessControl] = set()
        while True:
            yield Until(lambda: self._has_new_exits, Deadline(_SURVIVOR_CHECK) if survivors else NEVER)
            self._has_new_exits = False
            exited = {rank: control for rank, control in self._stopping.items() if not rank.is_running}
            survivors = {control for control in exited.values() if control.may_have_survivors()}
            if survivors:
                from rankpump._os.descendants import confirm_survivors  # deferred: it imports `subprocess`

                survivors = set(
                    (yield from self._loop.on_helper("scan", functools.partial(confirm_survivors, survivors)))
                )
            now = time.monotonic()
            for rank, control in exited.items():
                if control not in survivors or now >= self._killed_at.get(rank, now) + _DYING_TIME:
                    for records in (self._stopping, self._kill_at, self._killed_at):
                        records.pop(rank, None)
                    self._begin_grace(rank, self.grace_after_stop)
