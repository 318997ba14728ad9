"""`add` and `spawn` without a wait for another thread. With thousands of ranks, those waits cost more than the output.

The caller only hands the process over, and the loop numbers and routes it later, with any others that have come.
Every later call on the pump goes through the loop too, and so finds the rank there. This way is taken only where
nothing that the loop has left to do can block or be refused; all other calls go through the starter.

Ctrl-C can break in at any point of the caller's part. So that part changes nothing until it hands the rank over, and
hands it over again if it was interrupted. The loop ignores the second time.
"""

import functools
import subprocess
from collections.abc import Callable
from typing import Any

from rankpump._engine.interface import Engine, Started
from rankpump._model.rank import Rank
from rankpump._os.buffers import take_files
from rankpump._os.process import Command
from rankpump._pump.intake import Intake
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.sources import processes
from rankpump._pump.sources.processes import Processes
from rankpump._pump.sources.start_plan import plan_start
from rankpump._pump.watchdog_link import WatchdogLink
from rankpump._sinks.base import AddingRanks
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util import checks


class Express:
    """Its two calls return None, with nothing done, if the starter must do the work."""

    def __init__(
        self, engine: Engine, loop: PumpLoop, sinks: SinkSet, intake: Intake, local: Processes, watchdog: WatchdogLink
    ) -> None:
        self._engine, self._loop, self._intake, self._local, self._watchdog = engine, loop, intake, local, watchdog
        self._are_sinks_quick = all(outlet.routes_at_once for outlet in sinks.outlets.values())

    def add(
        self,
        process: subprocess.Popen[Any],
        number: int | None,
        label: str | None,
        terminate: Callable[[], object] | None,
    ) -> Rank | None:
        is_plain = type(process) is subprocess.Popen and process.stdin is None and processes.ADDED not in vars(process)
        if not (is_plain and (rank := self._new_rank(number, label))):
            return None
        if terminate is not None:
            checks.terminate_function(terminate)
        rank.control, rank.terminate, files = (
            processes.control_of_added(process),
            terminate,
            processes.pipes_of(process),
        )

        def admit() -> None:
            try:
                self._intake.admit(rank, files, lambda: dict(take_files(files)))
            except BaseException:  # the pipes stay the caller's
                vars(process).update(files, **{processes.ADDED: False})
                raise

        def hand_over() -> None:
            processes.mark_as_added(process)
            self._intake.exits.watch(rank)  # now, so that exits keep their order
            self._intake.expect(rank, admit)

        return self._finish(rank, number, lambda: None, hand_over)

    def spawn(self, args: Command, number: int | None, label: str | None, given: dict[str, Any]) -> Rank | None:
        is_plain = self._watchdog.has_begun and given.get("stdin") != subprocess.PIPE
        if not (is_plain and (rank := self._new_rank(number, label))):
            return None
        if not (plan := plan_start(rank.key, args, processes.popen_options_for(args, False, given))):
            return None
        rank.variables = given.get("env") or {}
        outcomes: list[tuple[list[Started], Exception | None]] = []

        def start() -> None:
            outcomes.extend(map(self._engine.start, [plan[0]], [plan[1]]))  # no Ctrl-C can come between these two calls

        def hand_over() -> None:
            for started in outcomes[0][0] if outcomes else ():
                pipes = self._local.take_charge(rank, args, started)
                self._intake.expect(rank, functools.partial(self._local.admit_started, rank, pipes))

        return self._finish(rank, number, start, hand_over)

    def _new_rank(self, number: int | None, label: str | None) -> RankState | None:
        self._loop.check_open()
        rank = self._intake.new_expected_rank(number, label) if self._are_sinks_quick else None
        if rank:
            self._loop.publish(AddingRanks())
        return rank

    def _finish(
        self, rank: RankState, number: int | None, start: Callable[[], None], hand_over: Callable[[], None]
    ) -> Rank | None:
        try:
            start()
            hand_over()
        except BaseException:
            hand_over()
            raise
        if not rank.control:
            return None
        self._intake.confirm(rank, number)
        return rank.handle
