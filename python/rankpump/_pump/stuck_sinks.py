"""When the launcher is on its way out, it gives up on the sinks that are stuck. A slow one gets all of its output."""

from rankpump._pump.sink_set import SinkSet
from rankpump._sinks.queue import SinkQueue
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.table import RankTable
from rankpump._util.waiting import Deadline, Steps, Until, pause

_STUCK_AFTER = 10.0  # without taking a byte
_TERMINAL_TIME = 2.0
_CHECK = 0.1


class StuckSinks:
    def __init__(self, loop: PumpLoop, table: RankTable, sinks: SinkSet) -> None:
        self.is_watching = False
        self._loop, self._table, self._sinks = loop, table, sinks
        self._cuts_terminals = False

    def watch(self) -> None:
        """Gives up on any sink that is stuck, from now on."""
        if not self.is_watching:
            self.is_watching = True
            self._loop.run_in_background(self._drop_stuck())

    def cut_terminals(self) -> None:
        """Also drops a terminal's backlog, which could take minutes to draw. It is for Ctrl-C and timeouts."""
        self.watch()
        if not self._cuts_terminals:
            self._cuts_terminals = True
            terminals = [queue for queue in self._sinks.queues if queue.is_for_terminal]
            self._loop.run_in_background(self.drop_backlog(terminals, _TERMINAL_TIME))

    def drop_backlog(self, queues: list[SinkQueue], delay: float) -> Steps[None]:
        """Gives up on these queues if they are behind at any time from `delay` seconds after the ranks have gone."""
        yield from pause(_CHECK)
        yield Until(self._have_ranks_gone)
        yield from pause(delay)
        while queues:
            for queue in filter(SinkQueue.is_behind, queues):
                queue.drop_all()
            yield from pause(_CHECK)

    def _have_ranks_gone(self) -> bool:
        return self._loop.is_closing or not self._table.attempt.running_processes

    def _drop_stuck(self) -> Steps[None]:
        seen: dict[SinkQueue, tuple[object, Deadline]] = {}  # each queue's progress, and when it counts as stuck there
        while True:
            for queue in self._sinks.queues:
                holds_us_up = queue.is_blocked() or (
                    queue.empties_itself and queue.is_behind() and self._have_ranks_gone()
                )
                if not holds_us_up:
                    seen.pop(queue, None)
                elif queue not in seen or queue.progress() != seen[queue][0]:
                    seen[queue] = queue.progress(), Deadline(_STUCK_AFTER)
                elif seen[queue][1].has_passed():
                    queue.drop_all() if queue.empties_itself else queue.refuse_new()
            yield from pause(_CHECK)
