"""Sinks that serve one rank alone. They open before the rank starts, and close when it has ended."""

import threading
from collections.abc import Callable, Sequence

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine.interface import Engine
from rankpump._model.sink import Sink
from rankpump._pump.sink_set import SinkSet, unused_sinks
from rankpump._results import Result, SinkError
from rankpump._sinks.base import (
    BaseSink,
    FileWork,
    Outlet,
    ResultTaken,
    TerminalsWanted,
    chooses_ranks,
    free_sink,
    open_sink,
    sink_error,
)
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._state.publisher import Publisher
from rankpump._state.pump_loop import Drained, PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankAdded, RankEnded, RankTable, TableOfOne
from rankpump._util.waiting import Deadline, Steps, Until

_ENDING_TIME = 1.0  # for a sink's thread to end and close its file, after it has delivered everything


class OwnSinks:
    """Keeps every rank's own sinks, and passes each rank's events on to them."""

    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable, sinks: SinkSet) -> None:
        self._engine, self._loop, self._table, self._sinks = engine, loop, table, sinks
        self._by_key: dict[int, _SinksOfRank] = {}  # the starter adds to it, so the loop never iterates over it
        self.closing: set[RankState] = set()  # the ranks that have ended, and whose sinks are still open
        loop.subscribe(RankAdded, self._on_added)
        loop.subscribe(RankEnded, self._on_ended)
        loop.subscribe(Drained, self._on_drained)

    def open(self, rank: RankState, given: Sequence[Sink]) -> None:
        """Runs on the starter. If it raises, call `withdraw`."""
        if chooser := next(filter(chooses_ranks, unopened := unused_sinks(given)), None):
            raise ValueError(f"{chooser!r} is for this rank alone, so it cannot choose ranks")
        own = self._by_key[rank.key] = _SinksOfRank(rank, self._loop, self._table, self._sinks)
        rank.has_open_sinks, rank.own_sinks_error = True, own.error
        for sink in unopened:
            own.open(sink)
        if any(outlet.needs_low_latency for outlet in own.outlets.values()):
            self._engine.allow_long_pauses(False)

    def outlets(self, rank: RankState) -> list[Outlet]:
        return list(own.outlets.values()) if (own := self._by_key.get(rank.key)) else []

    def ask_for_terminals(self, rank: RankState, question: TerminalsWanted) -> None:
        if own := self._by_key.get(rank.key):
            own.events.publish(question)

    def withdraw(self, rank: RankState) -> None:
        """Closes the sinks of a rank that was not added after all, and lets them be given again. It waits for that."""
        if own := self._by_key.pop(rank.key, None):
            self._loop.post(lambda: own.table.record_error("the rank could not be added", 1))
            self._loop.start_task(own.close()).get()
            for sink in own.given:
                free_sink(sink)

    def _on_added(self, event: RankAdded) -> None:
        if own := self._by_key.get(event.rank.key):
            own.table.attempt.add(event.rank)
            own.events.publish(event)

    def _on_ended(self, event: RankEnded) -> None:
        if own := self._by_key.pop(event.rank.key, None):
            own.table.attempt.ended.add(event.rank.number, event.rank)
            own.events.publish(event)
            self.closing.add(event.rank)
            self._loop.run_in_background(self._close(event.rank, own))

    def _on_drained(self, event: Drained) -> None:
        for rank in self.closing:
            self._loop.note_change(rank)

    def _close(self, rank: RankState, own: "_SinksOfRank") -> Steps[None]:
        yield from own.close()
        self.closing.remove(rank)
        self._table.note_sinks_closed(rank)


class _SinksOfRank:
    def __init__(self, rank: RankState, loop: PumpLoop, whole_table: RankTable, sinks: SinkSet) -> None:
        self.given: list[BaseSink] = []
        self.outlets: dict[BaseSink, Outlet] = {}
        self.events = Publisher()
        self.table = TableOfOne(whole_table, self.events.publish)
        self._rank, self._loop, self._sinks = rank, loop, sinks
        self._queues: dict[SinkQueue, BaseSink] = {}
        self._files: dict[BaseSink, FileWork] = {}
        self._files_lock = threading.Lock()  # the pump's regular check of the files runs on another helper than ours
        self._are_files_final = False

    def open(self, sink: BaseSink) -> None:
        def open_queue(spec: QueueSpec) -> SinkQueue:
            self._queues[queue := access.open_queue(spec)] = sink
            return queue

        self.given.append(sink)
        access = self._sinks.access_for(sink, self._rank)
        outlet = open_sink(sink, access._replace(table=self.table, events=self.events, open_queue=open_queue))
        self.outlets[sink] = outlet
        if work := outlet.files:
            self._files[sink] = work
            regular = FileWork(lambda is_final: self._check_unless_final(work), work.count_lost)
            self._loop.post(lambda: self._sinks.files.update({sink: regular}))

    def close(self) -> Steps[None]:
        """Takes the steps that the pump's own close does for its sinks."""
        written = [queue for queue in self._queues if queue.empties_itself]
        marks = [(queue, queue.mark()) for queue in written]

        def are_written() -> bool:
            return self._loop.is_drained or all(queue.has_reached(position) for queue, position in marks)

        yield Until(are_written, subject=self._rank)
        if self._files:
            yield from self._loop.on_helper("files", self._check_finally)
        self.events.publish(Drained())
        self._loop.note_change(self._rank)
        for queue in self._queues:
            queue.refuse_new()
        healthy = [queue for queue in written if not queue.has_dropped_all]
        yield Until(lambda: not any(queue.has_taker for queue in healthy), Deadline(_ENDING_TIME), self._rank)
        if stores := [work.store for work in self._files.values() if work.store]:
            yield from self._store(stores)
        for sink, work in self._files.items():
            del self._sinks.files[sink]
            self._sinks.add_loss(sink, work.count_lost())
        if not self._loop.is_closing:  # otherwise the engine's close frees everything
            for queue in self._queues:
                queue.free()
            yield Until(lambda: all(queue.is_freed for queue in healthy), Deadline(_ENDING_TIME), self._rank)

    def error(self) -> SinkError | None:
        """Gives the error for the sinks that have failed. The pump's own `wait` then leaves them out."""
        if not (failed := {queue: sink for queue, sink in self._queues.items() if queue.error}):
            return None
        for queue in failed:
            queue.is_error_raised = True
            self._sinks.drop_if_done(queue)
        return sink_error(failed, Result(self.table.attempt.diagnosis(self._lost())))

    def _store(self, stores: list[Callable[[Diagnosis, int, bool], None]]) -> Steps[None]:
        self.table.attempt.is_settled = True
        diagnosis = self.table.attempt.diagnosis(self._lost())
        self.events.publish(ResultTaken(diagnosis, 0))
        yield from self._loop.on_helper("files", lambda: [store(diagnosis, 0, True) for store in stores])

    def _lost(self) -> dict[Sink, int]:
        lost: dict[Sink, int] = {sink: work.count_lost() for sink, work in self._files.items()}
        for queue, sink in self._queues.items():
            lost[sink] = lost.get(sink, 0) + queue.lost()
        return {sink: count for sink, count in lost.items() if count}

    def _check_unless_final(self, work: FileWork) -> None:
        with self._files_lock:
            if not self._are_files_final:
                work.check(False)

    def _check_finally(self) -> None:
        with self._files_lock:
            self._are_files_final = True
            for work in self._files.values():
                work.check(True)
