"""Takes the engine's events, and passes each to the part of the pump that it concerns."""

from rankpump._engine.interface import Engine
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.notices import Warn
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.table import RankTable
from rankpump._util.parker import Parker
from rankpump._util.ranges import name_ranks

_GATHERING_TIME = 0.02


class EngineEvents:
    def __init__(
        self, engine: Engine, table: RankTable, exits: ExitWatcher, sinks: SinkSet, grace: float, warn: Warn
    ) -> None:
        self._engine, self._table, self._exits, self._sinks = engine, table, exits, sinks
        self._grace, self._warn = grace, warn
        self._gathering = Parker()
        self._is_gathering = False

    def gather(self, is_wanted: bool) -> None:
        """Lets events gather for a moment. Waking for each would keep taking the GIL from the start of many ranks."""
        self._is_gathering = is_wanted

    def interrupt(self) -> None:
        """Ends the wait in `handle_next`. Any thread may call it."""
        self._engine.wake()
        self._gathering.unpark()

    def handle_next(self, timeout: float | None) -> None:
        if self._is_gathering and (timeout is None or timeout > _GATHERING_TIME):
            self._gathering.park(_GATHERING_TIME)
            timeout = timeout and timeout - _GATHERING_TIME
        held_open = []
        for kind, key, tag, error in self._engine.events(timeout):
            if kind == "exited":
                self._exits.notice(key)
            elif kind == "write failed":
                self._sinks.by_queue_number(key)[0].fail(error or OSError(), tag)
            elif kind == "spill failed":
                sink = self._sinks.by_queue_number(key)[1]
                self._warn(f"the backlog of {sink!r} cannot go to disk, so ranks wait: {error}")
            elif kind == "crashed":
                raise error or RuntimeError("the engine has crashed")
            elif kind != "progress" and (stream := self._table.end_stream(key, kind)):
                if kind == "grace":
                    held_open.append(stream.facts.rank.number)
                elif error:
                    self._warn(f"cannot read the {stream.facts.name} of rank {stream.facts.rank.number}: {error}")
        if held_open:
            self._warn(
                f"stopped reading {name_ranks(held_open)}: another process still held the pipe open "
                f"{self._grace:g} s after the exit (the grace)"
            )
