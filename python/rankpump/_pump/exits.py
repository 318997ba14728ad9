"""Learns of the ranks' exits, and of their order."""

import itertools

from rankpump._engine.interface import Engine
from rankpump._os import host
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import AttemptReplaced, RankAdded, RankForgotten, RankTable
from rankpump._util.waiting import Steps, pause

_POLL_INTERVAL = 0.02


class ExitWatcher:
    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable) -> None:
        self._engine, self._loop, self._table = engine, loop, table
        self._order = itertools.count(1)
        self._running: dict[int, RankState] = {}  # by key
        self._noticed: dict[int, int] = {}  # by key: the order of each exit whose code is not yet recorded
        self._polled: list[RankState] = []  # those for which no event will come
        self._has_seen_a_process = False
        loop.subscribe(RankAdded, self._on_added)
        loop.subscribe(RankForgotten, lambda event: self._noticed.pop(event.rank.key, 0))
        loop.subscribe(AttemptReplaced, lambda _: self._noticed.clear())

    def watch(self, rank: RankState) -> None:
        """Has the engine watch for the exit. Call it early, so that an exit before the adding keeps its order."""
        # A process that has been reaped is not watched, since its pid may be another's by now.
        if rank.control and rank.control.process.returncode is None and not rank.is_watched:
            rank.is_watched = self._engine.watch(rank.key, rank.control.process.pid)

    def notice(self, key: int) -> None:
        """Notes that the rank with this key has exited. It may not have been added yet."""
        self._noticed.setdefault(key, next(self._order))
        # `Popen.poll` gives None while another thread is in that Popen's `wait`.
        if (rank := self._running.get(key)) and not self._reap(rank):
            self._poll_for(rank)

    def finish(self, rank: RankState, returncode: int | None) -> None:
        """Records the exit of a rank that has no process of ours. The first code that it is given stands."""
        if rank.returncode is None:
            self._table.record_exit(rank, returncode, rank.exit_order or next(self._order))

    def reap_all(self) -> None:
        """Polls all running ranks. It is for a pump that is closed or about to be, where no event will come."""
        for rank in list(self._running.values()):
            self._reap(rank)

    def _on_added(self, event: RankAdded) -> None:
        if not (rank := event.rank).control:
            return
        if not self._has_seen_a_process and host.ignores_children():
            self._loop.warn("this process ignores SIGCHLD, so the system throws the ranks' exit codes away")
        self._running[rank.key], self._has_seen_a_process = rank, True
        if rank.key in self._noticed or not rank.is_watched:
            self._poll_for(rank)

    def _reap(self, rank: RankState) -> bool:
        """Says whether it has exited."""
        if rank.control and rank.returncode is None and (code := rank.control.poll()) is not None:
            del self._running[rank.key]
            rank.stopped |= rank.control.was_stopped_by_its_owner(code)
            self._table.record_exit(rank, code, self._noticed.pop(rank.key, 0) or next(self._order))
        return rank.returncode is not None

    def _poll_for(self, rank: RankState) -> None:
        if not self._polled:
            self._loop.run_in_background(self._poll())
        self._polled.append(rank)

    def _poll(self) -> Steps[None]:
        while True:
            self._polled = [rank for rank in self._polled if not self._reap(rank)]
            if not self._polled:
                return
            yield from pause(_POLL_INTERVAL)
