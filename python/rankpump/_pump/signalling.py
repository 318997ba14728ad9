"""Passes signals on to the ranks, without stopping them."""

import functools
import time
from collections.abc import Collection

from rankpump._model.events import Signalled
from rankpump._os import descendants, signals
from rankpump._os.process import ProcessControl
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankTable
from rankpump._util.waiting import Deadline, Steps, Until

_SIGKILL = 9  # the `signal` module lacks it on Windows
_SCAN_PATIENCE = 0.5  # after this a signal goes out without the scan of the sessions, which can hang


def scan_sessions(loop: PumpLoop, controls: Collection[ProcessControl]) -> Steps[None]:
    """Tells each of these that leads a session which processes are in it."""
    if any(control.is_session for control in controls):
        scan = loop.start_helper_or_run_here("scan", lambda: descendants.find_running(controls))
        yield Until(lambda: scan not in loop.helpers, Deadline(_SCAN_PATIENCE))


class Signaller:
    def __init__(self, loop: PumpLoop, table: RankTable) -> None:
        self._loop, self._table = loop, table
        self._is_sending = False

    def send_signal(self, number: int) -> Steps[None]:
        """Signals the ranks' programs, also of a job's ranks that are running but are not in the table yet."""
        self._loop.publish(Signalled(signals.name(number), "ranks", number, self._table.attempt.number))
        asked_at, attempt, known = time.monotonic(), self._table.attempt, self._table.ranks()
        was_filling = self._table.is_filling()
        yield from self.send_signal_to(known, number)
        if was_filling:
            yield Until(lambda: attempt.stage != "filling" or _has_later_rank(attempt, asked_at))
            added_since = set(attempt.ranks.values()).difference(known)
            yield from self.send_signal_to([rank for rank in added_since if rank.reserved_at <= asked_at], number)

    def signal_sessions(self, number: int) -> Steps[None]:
        """Signals every process of each rank."""
        controls = [rank.control for rank in self._table.ranks() if rank.control and not rank.ended]
        yield from scan_sessions(self._loop, controls)
        for control in controls:
            control.signal_group(number)

    def send_signal_to(self, ranks: list[RankState], number: int) -> Steps[None]:
        yield Until(lambda: not self._is_sending)  # or a signal whose scan is quicker would overtake this one
        self._is_sending = True
        try:
            is_for_program = number not in signals.ABOUT_THE_PROCESS
            if is_for_program and (
                sessions := {rank: rank.control for rank in ranks if rank.control and rank.control.is_session}
            ):
                yield from scan_sessions(self._loop, sessions.values())
                descendants.signal_programs([sessions[rank] for rank in sessions if rank.is_running], number)
                ranks = [rank for rank in ranks if rank not in sessions]
        finally:
            self._is_sending = False
        for rank in ranks:
            if (control := rank.control) and rank.is_running:
                if number == _SIGKILL:
                    rank.killer = "launcher"
                send = functools.partial(control.signal_program if is_for_program else control.send_signal, number)
                if control.may_block:
                    yield from self._loop.on_helper("signal", send)
                else:
                    send()


def _has_later_rank(attempt: Attempt, moment: float) -> bool:
    """Says whether a rank that started after the moment is there. Then all the earlier ones are there too."""
    newest = next(reversed(attempt.ranks.values()), None)
    return newest is not None and newest.reserved_at > moment
