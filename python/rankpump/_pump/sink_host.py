"""The pump as one sink sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from rankpump._pump import waiting
from rankpump._pump.table import Attempt, RankState
from rankpump._results.result import Result
from rankpump._sinks.base import BaseSink
from rankpump._sinks.facts import Stage
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._util import awaiting, threads
from rankpump._util.callers import Caller
from rankpump._util.reply import Reply
from rankpump._util.steps import Steps, Until

if TYPE_CHECKING:
    from rankpump._pump.core import Core

_T = TypeVar("_T")


class _View:
    def __init__(self, attempt: Attempt, is_job: bool) -> None:
        self._attempt, self._is_job, self.number = attempt, is_job, attempt.number

    @property
    def stage(self) -> Stage:
        if not self._is_job:
            return "open"
        return "retired" if self._attempt.is_retired else "full" if self._attempt.has_all_ranks else "filling"

    @property
    def numbers(self) -> Collection[int]:
        return self._attempt.members.keys()

    @property
    def ended(self) -> list[int]:
        return [member.number for member in self._attempt.ended]

    def has_ended(self, number: int) -> bool:
        return self._attempt.members[number].ended

    def kept_bytes(self, number: int, stream: str, limit: int) -> bytes:
        found = self._attempt.members[number].streams.get(stream)
        return found.inspect(limit)[2] if found else b""

    def absent_files(self, number: int) -> list[str]:
        files = (stream.followed for stream in self._attempt.members[number].streams.values())
        return [file.path for file in files if file and not file.has_appeared]

    def result(self) -> Result:
        return self._attempt.result({})


class SinkHost:
    def __init__(self, core: Core, sink: BaseSink) -> None:
        self._core, self._sink, self.max_line, self.loop = core, sink, core.max_line, self
        self._held: dict[int, RankState] = {}

    @property
    def node(self) -> int | None:
        return self._core.node

    @property
    def attempt(self) -> _View:
        return _View(self._core.attempt, self._core.is_job)

    @property
    def expects_ranks(self) -> bool:
        return bool(self._core.more_to_come)

    @property
    def is_closed(self) -> bool:
        return self._core.closed

    def open_queue(self, spec: QueueSpec) -> SinkQueue:
        queue = SinkQueue(self._core.engine, spec, self.post, lambda: self._core.on_sink_failure())
        self._core.outlets[queue] = self._sink
        if spec.consumer:
            self.start_thread("sink", queue.feed_consumer)
        return queue

    def start_thread(self, name: str, work: Callable[[], object]) -> None:
        self._core.sink_threads.append(threads.start(name, work))

    def hold(self, stream: int) -> None:
        member = self._held[stream] = self._core.open_streams[stream].member
        member.holds += 1

    def release(self, stream: int) -> None:
        member = self._held.pop(stream)
        member.holds -= 1
        self._core.check_ended(member)

    def wait_for_ranks(self, until: Until, caller: Caller) -> Steps[bool]:
        return (yield Until(waiting.minding_sinks(self._core, until.condition, caller), until.deadline))

    def call(self, action: Callable[[], _T]) -> _T:
        self._core.monitor.check()
        with self._core.monitor.lock:
            return action()

    def post(self, action: Callable[[], object]) -> None:
        if not self._core.monitor.forked:
            with self._core.monitor.lock:
                action()
                self._core.monitor.notify()

    def wake(self, delay: float = 0) -> None:
        if delay:
            self._core.supervisor.call_later(delay, lambda: None)
        elif not self._core.monitor.forked:
            self._core.engine.wake()

    def run(self, steps: Steps[_T]) -> _T:
        return self._start(steps).get()

    async def run_async(self, steps: Steps[_T]) -> _T:
        return await awaiting.answer_of(self._start(steps))

    def _start(self, steps: Steps[_T]) -> Reply[_T]:
        def run() -> _T:
            try:
                until = self.call(lambda: next(steps))
                while True:
                    holds = self._core.monitor.wait(*until)
                    with self._core.monitor.lock:
                        until = steps.send(holds)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]

        reply: Reply[_T] = Reply()
        threads.run_detached(lambda: reply.set_from(run))
        return reply
