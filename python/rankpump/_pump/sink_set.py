"""A pump's sinks and their queues: it opens them, routes streams to them, and sums up their writes and losses."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine.interface import Engine
from rankpump._model.node import Node
from rankpump._model.sink import Sink
from rankpump._results import Result, SinkError
from rankpump._sinks.base import BaseSink, FileWork, Outlet, PumpAccess, ResultTaken, is_in_use, open_sink, sink_error
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankAdded, RankTable
from rankpump._util.waiting import Condition, Steps, Until, pause

Sinks = Sink | Iterable[Sink] | None

_FILE_CHECK = 1.0


class SinkFailed:
    """An event: one of a sink's queues has an error, and takes no more."""


def listed_sinks(given: Sinks) -> list[Sink]:
    """Makes a list of the argument `sinks`. What is no sink goes in as it is, for `unused_sinks` to explain."""
    is_several = isinstance(given, Iterable) and not (isinstance(given, Sink | str) or hasattr(given, "write"))
    return [] if given is None else list(cast(Iterable[Sink], given)) if is_several else [cast(Sink, given)]


def unused_sinks(given: Sequence[Sink]) -> list[BaseSink]:
    for sink in given:
        if not isinstance(sink, BaseSink):
            raise TypeError(f"{sink!r} is not a sink, such as Console() or LogDir(path){_how_to_make_a_sink(sink)}")
        if is_in_use(sink) or given.count(sink) > 1:
            raise ValueError(f"{sink!r} is in use already: a sink serves one pump or job")
    return cast(list[BaseSink], list(given))


def _how_to_make_a_sink(given: object) -> str:
    if isinstance(given, type) and issubclass(given, Sink):
        return f": call it, as in {given.__name__}(...)"
    if isinstance(given, list | tuple):
        return ": a Pump takes each sink as an argument of its own, as in Pump(*sinks)"
    if type(given).__module__ == "logging":
        return ": write Logging(logger)"
    if isinstance(given, str) or hasattr(given, "__fspath__"):
        return f": write LogFile({given!r}) for a file, or LogDir({given!r}) for a folder"
    if hasattr(given, "write"):
        return ": write LogFile(file), or Console(stdout=file, stderr=file)"
    return ": write Callback(function)" if callable(given) else ""


class SinkSet:
    """`queues` and `files` also have those of the ranks' own sinks, while these are open."""

    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable, max_line: int) -> None:
        self.outlets: dict[BaseSink, Outlet] = {}
        self.files: dict[BaseSink, FileWork] = {}  # of the sinks that write files, which a restart waits for
        self.queues: dict[SinkQueue, BaseSink] = {}  # each with its sink
        self.by_number: dict[int, tuple[SinkQueue, RankState | None]] = {}  # each with the rank whose own it is
        self._engine, self._loop, self._table, self._max_line = engine, loop, table, max_line
        self._lost_by_closed: Counter[Sink] = Counter()  # by ranks' own sinks that have been closed
        self._final_lost: dict[Sink, int] | None = None
        self._is_file_work_running = False  # a helper is checking the files or storing a result; only one may
        self._is_verdict_stored = False
        self.is_quiet: Callable[[], bool] = lambda: False  # while this is true, a failure gets no warning
        loop.subscribe(RankAdded, self._on_added)
        loop.run_in_background(self._watch_files())

    def open(self, sink: BaseSink, node: Node | None, follows_prompts: bool) -> None:
        access = self.access_for(sink)._replace(node=node, follows_prompts=follows_prompts)
        self.outlets[sink] = outlet = open_sink(sink, access)
        if outlet.files:
            self.files[sink] = outlet.files

    def access_for(self, sink: BaseSink, only_rank: RankState | None = None) -> PumpAccess:
        loop, open_queue = self._loop, functools.partial(self._open_queue, sink, only_rank)
        return PumpAccess(loop, self._table, loop, self._engine, open_queue, self._max_line, only_rank=only_rank)

    def _open_queue(self, sink: BaseSink, only_rank: RankState | None, spec: QueueSpec) -> SinkQueue:
        def on_failure() -> None:
            if not self.is_quiet():
                self._loop.warn(f"{sink!r} has failed, and loses the output from now on: {queue.describe_failure()}")
            self._loop.publish(SinkFailed())
            self.note_change(queue.number)

        def register() -> None:
            self.queues[queue], self.by_number[queue.number] = sink, (queue, only_rank)

        queue: SinkQueue = SinkQueue(
            self._engine, spec, self._loop.post, lambda: self.note_change(queue.number), on_failure
        )
        if only_rank:
            self._loop.post(register)
        else:
            register()  # the pump is being made, so the loop has no work yet
        if spec.consumer:
            try:
                self._loop.start_helper("sink", queue.feed_consumer, holds_up_waits=True)
            except RuntimeError:  # no thread could start
                spec.consumer.close()
                queue.note_taker_gone()
                raise
        return queue

    def note_change(self, number: int) -> None:
        """Wakes those who wait for this queue, or for the rank whose own it is."""
        for subject in filter(None, self.by_number.get(number, ())):
            self._loop.note_change(subject)

    def note_freed(self, number: int) -> None:
        self.note_change(number)
        queue, _ = self.by_number.pop(number)
        queue.is_freed = True
        self.drop_if_done(queue)

    def drop_if_done(self, queue: SinkQueue) -> None:
        """Forgets a freed queue, unless it has an error that no caller has been given. Its loss still counts."""
        if queue.is_freed and (queue.is_error_raised or not queue.error) and (sink := self.queues.pop(queue, None)):
            self.add_loss(sink, queue.lost())

    def add_loss(self, sink: BaseSink, count: int) -> None:
        if count:
            self._lost_by_closed[sink] += count

    def are_written(self, only_files: bool = False) -> Condition:
        """A condition that holds once all that the queues have been given until now is written."""
        chosen = (queue for queue, sink in self.queues.items() if sink in self.files or not only_files)
        marks = [(queue, queue.mark()) for queue in chosen if queue.empties_itself]
        return lambda: all(queue.has_reached(position) for queue, position in marks)

    def failed(self) -> list[SinkQueue]:
        return [queue for queue in self.queues if queue.error and not queue.is_error_raised]

    def lost(self) -> dict[Sink, int]:
        if self._final_lost is not None:
            return dict(self._final_lost)
        lost: dict[Sink, int] = {sink: count for sink, work in self.files.items() if (count := work.count_lost())}
        lost |= self._lost_by_closed
        for queue, sink in self.queues.items():
            if count := queue.lost():
                lost[sink] = lost.get(sink, 0) + count
        return lost

    def settle_losses(self) -> None:
        """Fixes the counts at the close. A stuck write may get through later, but the result no longer changes."""
        self._final_lost = self.lost()

    def error(self, result: Result) -> SinkError | None:
        failed = {queue: self.queues[queue] for queue in self.failed()}
        return sink_error(failed, result) if failed else None

    def check_files(self, is_final: bool) -> Steps[None]:
        if (yield from self._await_turn_at_files()):
            yield from self._work_at_files(lambda work: work.check(is_final))

    def store(self, attempt: Attempt, is_final: bool = True, is_last: bool = False) -> Steps[Diagnosis | None]:
        """Gives the attempt's result to the sinks that store one. If there are any, it returns that result.

        `is_final` is false when more ranks have begun to run, and `is_last` is true at the close.
        """
        if not (yield from self._await_turn_at_files()):  # or an older result could be written over a newer one
            return None
        if not is_final and self._is_verdict_stored:  # a newer verdict has come first
            return None
        attempt.is_settled |= is_last
        diagnosis, self._is_verdict_stored = attempt.diagnosis(self.lost()), is_final
        if is_final:
            self._loop.publish(ResultTaken(diagnosis, attempt.number))
        stored = diagnosis if is_final else Diagnosis(diagnosis.job.while_running())
        yield from self._work_at_files(lambda work: work.store and work.store(stored, attempt.number, is_final))
        return diagnosis

    def _await_turn_at_files(self) -> Steps[bool]:
        """Waits until no helper is at the files. False if there is nothing to do there."""
        yield Until(lambda: not self._is_file_work_running)
        return bool(self.files) and not (self._loop.is_closed or self._loop.crash)

    def _work_at_files(self, do: Callable[[FileWork], object]) -> Steps[None]:
        works = list(self.files.values())

        def work_for_all() -> None:
            try:
                for work in works:
                    do(work)
            finally:
                self._is_file_work_running = False  # here, since these steps are dropped if their caller is interrupted

        self._is_file_work_running = True
        yield from self._loop.on_helper("files", work_for_all)

    def _watch_files(self) -> Steps[None]:
        while (yield Until(lambda: self._table.open_streams and self.files and not self._loop.is_closing)):
            yield from pause(_FILE_CHECK)
            if not self._loop.is_closing:
                yield from self.check_files(is_final=False)

    def _on_added(self, event: RankAdded) -> None:
        if self._is_verdict_stored:
            self._is_verdict_stored = False
            self._loop.run_in_background(self.store(self._table.attempt, is_final=False))
