"""The pump as one sink sees it. `rankpump._sinks.host.Host` says what each member means."""

from collections.abc import Callable

from rankpump._pump.helpers import Helpers
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.loop import Loop
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.table import RankTable
from rankpump._pump.waiters import Waiters
from rankpump._sinks.base import BaseSink
from rankpump._sinks.facts import AttemptView
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._util.callers import Caller
from rankpump._util.steps import Steps, Until


class SinkHost:
    def __init__(
        self,
        sink: BaseSink,
        max_line: int,
        node: int | None,
        loop: Loop,
        helpers: Helpers,
        lifetime: Lifetime,
        table: RankTable,
        sinks: SinkSet,
        waiters: Waiters,
    ) -> None:
        self.loop, self.max_line, self.node = loop, max_line, node
        self._sink, self._helpers, self._lifetime = sink, helpers, lifetime
        self._table, self._sinks, self._waiters = table, sinks, waiters

    @property
    def attempt(self) -> AttemptView:
        return self._table.attempt

    @property
    def expects_ranks(self) -> bool:
        return self._table.expects_ranks

    @property
    def is_closed(self) -> bool:
        return self._lifetime.is_closed

    def open_queue(self, spec: QueueSpec) -> SinkQueue:
        return self._sinks.open_queue(self._sink, spec)

    def start_thread(self, name: str, work: Callable[[], object]) -> None:
        self._helpers.start(name, work)

    def hold(self, stream: int) -> None:
        self._table.hold(stream)

    def release(self, stream: int) -> None:
        self._table.release(stream)

    def wait_for_ranks(self, until: Until, caller: Caller) -> Steps[bool]:
        return self._waiters.wait(until, caller)
