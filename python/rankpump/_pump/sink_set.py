"""A pump's sinks and their queues: it opens them, routes streams to them, and sums up their writes and losses."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine.interface import Engine, Route
from rankpump._model.node import Node
from rankpump._model.sink import Sink
from rankpump._results import Result, SinkError
from rankpump._sinks.base import BaseSink, FileWork, Outlet, PumpAccess, ResultTaken, is_in_use, open_sink
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import StreamState
from rankpump._state.table import RankAdded, RankTable
from rankpump._util.waiting import Condition, Steps, Until, pause

_FILE_CHECK = 1.0


class SinkFailed:
    """An event: one of a sink's queues has an error, and takes no more."""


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
        return f": write LogDir({given!r})"
    if hasattr(given, "write"):
        return ": write Console(stdout=file, stderr=file)"
    return ": write Callback(function)" if callable(given) else ""


class SinkSet:
    def __init__(self, engine: Engine, loop: PumpLoop, table: RankTable) -> None:
        self.outlets: dict[BaseSink, Outlet] = {}
        self.files: dict[BaseSink, FileWork] = {}  # of the sinks that write files, which a restart waits for
        self.queues: dict[SinkQueue, BaseSink] = {}  # in the order of their numbers, each with its sink
        self._engine, self._loop, self._table = engine, loop, table
        self._final_lost: dict[Sink, int] | None = None
        self._is_file_work_running = False  # a helper is checking the files or storing a result; only one may
        self._is_verdict_stored = False
        self.is_quiet: Callable[[], bool] = lambda: False  # while this is true, a failure gets no warning
        loop.subscribe(RankAdded, self._on_added)
        loop.run_in_background(self._watch_files())

    def open(self, sink: BaseSink, max_line: int, node: Node | None, follows_prompts: bool) -> None:
        open_queue = functools.partial(self._open_queue, sink)
        pump = PumpAccess(self._loop, self._table, self._engine, open_queue, max_line, node, follows_prompts)
        self.outlets[sink] = outlet = open_sink(sink, pump)
        if outlet.files:
            self.files[sink] = outlet.files

    def _open_queue(self, sink: BaseSink, spec: QueueSpec) -> SinkQueue:
        def on_failure() -> None:
            if not self.is_quiet():
                self._loop.warn(f"{sink!r} has failed, and loses the output from now on: {queue.describe_failure()}")
            self._loop.publish(SinkFailed())

        queue: SinkQueue = SinkQueue(self._engine, spec, self._loop.post, on_failure)
        self.queues[queue] = sink
        if spec.consumer:
            self._loop.start_helper("sink", queue.feed_consumer, holds_up_waits=True)
        return queue

    def add_routes(self, stream: StreamState, routes: list[Route]) -> None:
        """Appends a new stream's routes, so that after an error the caller has the files that were opened."""
        for outlet in self.outlets.values():
            if outlet.choice.has_stream(stream.facts) and (route := outlet.route(stream)):
                routes.append(route)

    def are_written(self, only_files: bool = False) -> Condition:
        """A condition that holds once all that the queues have been given until now is written."""
        chosen = (queue for queue, sink in self.queues.items() if sink in self.files or not only_files)
        marks = [(queue, queue.mark()) for queue in chosen if queue.empties_itself]
        return lambda: all(queue.has_reached(position) for queue, position in marks)

    def failed(self) -> list[SinkQueue]:
        return [queue for queue in self.queues if queue.error]

    def lost(self) -> dict[Sink, int]:
        if self._final_lost is not None:
            return dict(self._final_lost)
        lost: dict[Sink, int] = {sink: count for sink, work in self.files.items() if (count := work.count_lost())}
        for queue, sink in self.queues.items():
            if count := queue.lost():
                lost[sink] = lost.get(sink, 0) + count
        return lost

    def settle_losses(self) -> None:
        """Fixes the counts at the close. A stuck write may get through later, but the result no longer changes."""
        self._final_lost = self.lost()

    def error(self, result: Result) -> SinkError | None:
        if not (failed := self.failed()):
            return None
        causes = {self.queues[queue]: queue.describe_failure() for queue in reversed(failed)}
        lines = (f"{sink!r} failed and lost {result.lost.get(sink, 0):,} bytes: {why}" for sink, why in causes.items())
        error = SinkError("\n".join(lines))
        error.sink, error.result, error.__cause__ = self.queues[failed[0]], result, failed[0].error
        return error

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
        def work_for_all() -> None:
            try:
                for work in self.files.values():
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
