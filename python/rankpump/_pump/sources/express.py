"""`add` and `spawn` without a wait for another thread. At thousands of ranks, such waits cost much CPU.

The caller only hands the process over, and the loop numbers and routes it later, with any others that have come.
Every later call on the pump goes through the loop too, and so finds the rank there. This way is taken only where
nothing that the loop has left to do can block or be refused; all other calls go through the starter.

Ctrl-C can break in at any point of the caller's part. So that part changes nothing until it hands the rank over, and
hands it over again if it was interrupted. The loop ignores the second time.
"""

import functools
import itertools
import os
import subprocess
from collections.abc import Callable
from typing import Any

from rankpump._engine.interface import Engine, Started
from rankpump._model.rank import Rank
from rankpump._os.buffers import binary_reader_of, peek_buffer
from rankpump._os.process import Command
from rankpump._pump.intake import Intake, Sources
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
        self._engine, self._loop, self._intake, self._processes, self._watchdog = engine, loop, intake, local, watchdog
        self._are_sinks_quick = all(outlet.routes_at_once for outlet in sinks.outlets.values())

    def add(
        self,
        process: subprocess.Popen[Any],
        number: int | None,
        label: str | None,
        terminate: Callable[[], object] | None,
    ) -> Rank | None:
        if type(process) is not subprocess.Popen or processes.ADDED in vars(process):
            return None
        pipes = processes.pipes_of(process)
        # A piped stdin has no reader, so a process with one is added by the slower, general path.
        readers = list(filter(None, map(binary_reader_of, pipes.values())))
        if not (len(readers) == len(pipes) and (rank := self._new_rank(number, label))):
            return None
        if terminate is not None:
            checks.terminate_function(terminate)
        rank.control, rank.terminate = processes.control_of_added(process), terminate
        # The caller's files stay as they are until the rank is accepted. The loop gets copies, and never touches them.
        buffered = list(map(peek_buffer, readers))
        copies: list[int] = []

        def admit() -> None:
            try:
                self._intake.admit(rank, pipes, take_copies)
            except BaseException:  # the pipes stay the caller's
                close_copies()
                vars(process).update(pipes)
                setattr(process, processes.ADDED, False)
                raise

        def take_copies() -> Sources:
            sources: Sources = dict(zip(pipes, zip(copies, buffered, strict=True), strict=True))
            copies.clear()
            return sources

        def close_copies() -> None:
            while copies:
                os.close(copies.pop())

        def hand_over() -> None:
            processes.mark_as_added(process)
            self._intake.exits.watch(rank)  # now, so that exits keep their order
            self._intake.expect(rank, admit)

        def close_pipes() -> None:
            if not rank.refusal:
                for pipe in pipes.values():
                    pipe.close()

        is_copied = False
        try:
            # One statement in C stores each copy as it is made, so that no Ctrl-C can lose one.
            copies.extend(map(os.dup, [pipe.fileno() for pipe in pipes.values()]))
            is_copied = True
            hand_over()
            self._intake.confirm(rank, number)
            close_pipes()
        except BaseException:
            if not is_copied:
                close_copies()
            elif not rank.refusal:
                hand_over()
                close_pipes()
            raise
        return rank.handle

    def spawn(self, args: Command, number: int | None, label: str | None, given: dict[str, Any]) -> Rank | None:
        is_usual = self._watchdog.has_begun and given.get("stdin") != subprocess.PIPE
        if not (is_usual and (rank := self._new_rank(number, label))):
            return None
        if not (plan := plan_start(rank.key, args, processes.popen_options_for(args, False, given))):
            return None
        rank.variables = given.get("env") or {}
        outcomes: list[tuple[list[Started], Exception | None]] = []

        def hand_over() -> None:
            if outcomes and (started := outcomes[0][0]):
                pipes = self._processes.take_charge(rank, args, started[0])
                self._intake.expect(rank, functools.partial(self._processes.admit_started, rank, pipes))

        try:
            # One statement in C starts the process and stores the outcome, so that no Ctrl-C can lose it.
            outcomes.extend(itertools.starmap(self._engine.start, [plan]))
            hand_over()
        except BaseException:
            hand_over()
            raise
        if not rank.control:
            return None
        self._intake.confirm(rank, number)
        return rank.handle

    def _new_rank(self, number: int | None, label: str | None) -> RankState | None:
        self._loop.check_open()
        rank = self._intake.new_expected_rank(number, label) if self._are_sinks_quick else None
        if rank:
            self._loop.publish(AddingRanks())
        return rank
