"""Sees to it that the ranks which a pump has started do not outlive the launcher."""

from rankpump._os.watchdog import WATCHDOG
from rankpump._os.watchdog_script import limit_word
from rankpump._pump.closing import RanksGone
from rankpump._pump.stopping import Stopper
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankAdded, RankEnded, RankEvent, RankForgotten, RankTable
from rankpump._util.waiting import Steps, Until, pause

_SWEEPING_DELAY = 1.0  # the watchdog hears of the ranks that end within this time all at once


class WatchdogLink:
    """The watchdog hears of each rank as that starts. This tells it of their limits and their ends."""

    def __init__(self, loop: PumpLoop, table: RankTable, stopper: Stopper) -> None:
        self._loop, self._table, self._stopper = loop, table, stopper
        self.has_begun = self._has_ended_ranks = False
        self._sent_limit = ""  # that of this pump's ranks, as the watchdog knows it
        self._without_limit: list[RankState] = []  # the new ranks, whose limit it has yet to hear
        loop.subscribe(RanksGone, lambda event: event.cleanups.append(self._let_all_go))

    def begin(self) -> None:
        """Makes sure that the watchdog runs. The starter calls it before each start."""
        if not self.has_begun:
            self._sent_limit = self._limit()
            try:
                WATCHDOG.acquire(self._sent_limit)
            except OSError as error:
                self._loop.warn(f"without /bin/sh ({error.strerror}), the ranks would outlive a killed launcher")
            self._loop.post(self._follow_ranks)
            self.has_begun = True

    def _follow_ranks(self) -> None:
        self._loop.subscribe(RankAdded, self._on_added)
        self._loop.subscribe(RankEnded, self._on_ended)
        self._loop.subscribe(RankForgotten, lambda event: WATCHDOG.send_for_ranks("forget", _let_go([event.rank])))
        self._loop.run_in_background(self._send_limits())
        self._loop.run_in_background(self._send_sweeps())

    def _on_added(self, event: RankEvent) -> None:
        if self._sent_limit != WATCHDOG.usual_limit:
            self._without_limit.append(event.rank)

    def _on_ended(self, event: RankEvent) -> None:
        self._has_ended_ranks = True

    def _limit(self) -> str:
        return limit_word(*self._stopper.timeouts_without_launcher())

    def _send_limits(self) -> Steps[None]:
        while (yield Until(lambda: self._without_limit or self._limit() != self._sent_limit)):
            ranks = self._without_limit if self._limit() == self._sent_limit else self._table.ranks()
            self._sent_limit, self._without_limit = self._limit(), []
            WATCHDOG.send_for_ranks(f"limit {self._sent_limit}", _ids(ranks))

    def _send_sweeps(self) -> Steps[None]:
        while (yield Until(lambda: self._has_ended_ranks)):
            yield from pause(_SWEEPING_DELAY)
            self._has_ended_ranks = False
            if WATCHDOG.descriptor() and not (WATCHDOG.send_line("sweep") or self._loop.is_closing):
                self._loop.warn("the watchdog has been killed, so the ranks would outlive a killed launcher")
                return

    def _let_all_go(self) -> None:
        """Leaves the ranks that still run to the program. It runs on a helper, at the close."""
        if self._sent_limit:
            WATCHDOG.release(_let_go(self._table.ranks()))


def _ids(ranks: list[RankState]) -> list[int]:
    return [rank.control.process.pid for rank in ranks if rank.control and rank.control.is_session]


def _let_go(ranks: list[RankState]) -> list[int]:
    """Lets these ranks outlive us, and gives the ids that the watchdog must forget for that."""
    for rank in ranks:
        if rank.control:
            rank.control.let_outlive_us()
    return _ids(ranks)
