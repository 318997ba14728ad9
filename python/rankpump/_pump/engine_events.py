"""Waits for the engine's events, and passes each to the part of the pump that it is for."""

import time
from typing import cast

from rankpump._engine.interface import Engine
from rankpump._model.evidence import EndOfReading
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.flushing import Flusher
from rankpump._pump.sink_set import SinkSet
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.table import RankTable
from rankpump._util.ranges import name_ranks

_MANY_RANKS = 32
_GATHERING_TIME = 0.02
_QUEUE_EVENTS = ("progress", "write failed", "mishaps", "spill failed", "freed")


class EngineEvents:
    def __init__(
        self, engine: Engine, loop: PumpLoop, table: RankTable, sinks: SinkSet, exits: ExitWatcher, flusher: Flusher
    ) -> None:
        self._engine, self._loop, self._table = engine, loop, table
        self._sinks, self._exits, self._flusher = sinks, exits, flusher

    def handle(self, timeout: float | None) -> None:
        # While many ranks start, events are left to pile up. Waking for each would take the GIL from the starter.
        if self._is_starting_many() and (timeout is None or timeout > _GATHERING_TIME):
            self._loop.nap(_GATHERING_TIME)
            timeout = 0
        events, exited, held_open, warn = self._engine.events(timeout), [], [], self._loop.warn
        self._loop.run_commands()  # they may add the ranks that the events are about
        for kind, key, tag, error in events:
            if kind == "exited":
                exited.append(key)
            elif kind in _QUEUE_EVENTS:
                self._handle_for_queue(kind, key, tag, error)
            elif kind == "caught up":
                self._flusher.on_caught_up()
            elif kind == "crashed":
                raise error or RuntimeError("the engine has crashed")
            elif stream := self._table.end_stream(key, cast(EndOfReading, kind)):
                if kind == "grace":
                    held_open.append(stream.facts.rank.number)
                elif error:
                    warn(f"cannot read the {stream.facts.name} of rank {stream.facts.rank.number}: {error}")
        for key in exited:  # last, so that no grace is begun for a stream that has just ended
            self._exits.notice(key)
        if held_open:
            warn(f"stopped reading {name_ranks(held_open)}: another process held the pipe open until the grace ran out")

    def _is_starting_many(self) -> bool:
        attempt = self._table.attempt
        if len(attempt.ranks) <= _MANY_RANKS:
            return False
        is_adding = time.monotonic() < attempt.last_added_at + _GATHERING_TIME
        return self._table.is_filling() or (is_adding and not self._loop.has_waiting_caller())

    def _handle_for_queue(self, kind: str, number: int, tag: int, error: BaseException | None) -> None:
        if number not in self._sinks.by_number:  # the event was on its way when the queue was freed
            return
        queue, _ = self._sinks.by_number[number]
        self._sinks.note_change(number)
        if kind == "write failed":
            queue.fail(error or OSError(), tag)
        elif kind == "mishaps":
            queue.take_mishaps()
        elif kind == "spill failed":
            self._loop.warn(f"the backlog of {self._sinks.queues[queue]!r} cannot go to disk, so ranks wait: {error}")
        elif kind == "freed":
            self._sinks.note_freed(number)
