"""Sees to it that the ranks which a pump has started do not outlive the launcher."""

import sys

from rankpump._pump.closing import RanksGone
from rankpump._pump.stopping import Stopper
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.table import RankAdded, RankEnded, RankEvent, RankForgotten, RankTable
from rankpump._util.waiting import Steps, Until, pause

_SWEEPING_DELAY = 1.0  # the watchdog hears of the ranks that end within this time all at once

if sys.platform == "win32":
    from rankpump._os.job_object import Tree

    class Watching:
        """Each rank's Job Object kills it when Windows closes our handles, until the pump lets go of the rank."""

        def __init__(self, loop: PumpLoop, table: RankTable, stopper: Stopper) -> None:
            self._table = table
            loop.subscribe(RankForgotten, lambda event: self._let_go(event.rank.control))
            loop.subscribe(RanksGone, self._let_all_go)

        def begin(self) -> None:
            pass

        def _let_all_go(self, _: RanksGone) -> None:
            for rank in self._table.ranks():
                self._let_go(rank.control)

        def _let_go(self, control: object) -> None:
            if isinstance(control, Tree):
                control.job.kill_on_close(False)

else:
    from rankpump._os.unix import SessionLeader
    from rankpump._os.watchdog import WATCHDOG
    from rankpump._os.watchdog_script import limit_word

    class Watching:
        """A rank is watched from its start, which tells the watchdog. This keeps the watchdog up to date."""

        def __init__(self, loop: PumpLoop, table: RankTable, stopper: Stopper) -> None:
            self._loop, self._table, self._stopper = loop, table, stopper
            self._has_begun = self._has_ended_ranks = False
            self._told = ""  # the limit of this pump's ranks, as the watchdog knows it
            self._untold: list[int] = []  # the new ranks, whose limit it has yet to hear
            loop.subscribe(RanksGone, lambda event: event.cleanups.append(self._let_go))

        def begin(self) -> None:
            """On the starter, before each start."""
            if not self._has_begun:
                self._has_begun, self._told = True, self._limit()
                try:
                    WATCHDOG.acquire(self._told)
                except OSError as error:
                    self._loop.warn(f"without /bin/sh ({error.strerror}), the ranks would outlive a killed launcher")
                self._loop.post(self._follow_ranks)

        def _follow_ranks(self) -> None:
            self._loop.subscribe(RankAdded, self._on_added)
            self._loop.subscribe(RankEnded, self._on_ended)
            self._loop.subscribe(
                RankForgotten, lambda event: WATCHDOG.send_for_ranks("forget", _ids([event.rank.control]))
            )
            self._loop.run_in_background(self._tell_of_limits())
            self._loop.run_in_background(self._tell_of_ends())

        def _on_added(self, event: RankEvent) -> None:
            if self._told != WATCHDOG.usual_limit:
                self._untold += _ids([event.rank.control])

        def _on_ended(self, event: RankEvent) -> None:
            self._has_ended_ranks = True

        def _all_ids(self) -> list[int]:
            return _ids([rank.control for rank in self._table.ranks()])

        def _limit(self) -> str:
            return limit_word(*self._stopper.timeouts_without_launcher())

        def _tell_of_limits(self) -> Steps[None]:
            while (yield Until(lambda: self._untold or self._limit() != self._told)):
                ids = self._untold if self._limit() == self._told else self._all_ids()
                self._told, self._untold = self._limit(), []
                WATCHDOG.send_for_ranks(f"limit {self._told}", ids)

        def _tell_of_ends(self) -> Steps[None]:
            while (yield Until(lambda: self._has_ended_ranks)):
                yield from pause(_SWEEPING_DELAY)
                self._has_ended_ranks = False
                if WATCHDOG.descriptor() and not (WATCHDOG.send_line("sweep") or self._loop.is_closing):
                    self._loop.warn("the watchdog has been killed, so the ranks would outlive a killed launcher")
                    return

        def _let_go(self) -> None:
            """On a helper, at the close. A rank that still runs is the program's own from now on."""
            if self._has_begun:
                WATCHDOG.release(self._all_ids())

    def _ids(controls: list[object]) -> list[int]:
        return [control.process.pid for control in controls if isinstance(control, SessionLeader)]
