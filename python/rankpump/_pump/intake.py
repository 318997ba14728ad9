"""How a rank gets into a pump: on the starter's thread it is numbered and routed, and then the loop adds it."""

import heapq
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from rankpump._engine.interface import Engine, Route
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os.files import hand_over
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.output_keeper import OutputKeeper
from rankpump._pump.own_sinks import OwnSinks
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.stdin import Stdin
from rankpump._sinks.base import Outlet
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState, StreamFacts, StreamState
from rankpump._state.table import RankForgotten, RankTable
from rankpump._util import checks

Sources = dict[str, tuple[int | None, bytes]]
"""By name, with "stdin": a descriptor that we own, or None for a stream that is fed; and the bytes that come first."""


class Numbering:
    """Hands out the numbers of one attempt's ranks."""

    def __init__(self) -> None:
        self._claimed: set[int] = set()
        self._next = 0  # each free number below it is in `_gaps`
        self._gaps: list[int] = []  # a heap; some of its numbers may have been claimed again
        self._in_gaps: set[int] = set()

    def lowest_free(self) -> int:
        while self._gaps and self._gaps[0] in self._claimed:
            self._in_gaps.remove(heapq.heappop(self._gaps))
        while self._next in self._claimed:
            self._next += 1
        return self._gaps[0] if self._gaps else self._next

    def claim(self, number: int) -> None:
        if number in self._claimed:
            raise ValueError(f"rank {number} has been added already: give another, or forget() it once it has ended")
        self._claimed.add(number)

    def free(self, number: int) -> None:
        self._claimed.discard(number)
        if number < self._next and number not in self._in_gaps:
            self._in_gaps.add(number)
            heapq.heappush(self._gaps, number)


class Intake:
    """Numbers and routes new ranks, on the starter. If a rank is refused, the caller keeps the pipes that it gave."""

    def __init__(
        self,
        engine: Engine,
        loop: PumpLoop,
        table: RankTable,
        sinks: SinkSet,
        own_sinks: OwnSinks,
        exits: ExitWatcher,
        stdin: Stdin,
        new_handle: Callable[[RankState], Rank],
    ) -> None:
        # The ranks that have passed the check that the pump is open, and are not in the table yet. A close waits.
        self.being_added: set[RankState] = set()
        self._engine, self._loop, self._table, self._sinks = engine, loop, table, sinks
        self.exits, self._keeper, self._stdin, self._new_handle = exits, OutputKeeper(loop, table), stdin, new_handle
        self.own_sinks = own_sinks
        self._starting_to_read = threading.Lock()  # held only across calls of the engine, which do not block
        self._keys = itertools.count(2, 2)
        self._attempt, self._numbering = 0, Numbering()
        self._forgotten: deque[int] = deque()  # the loop passes their numbers to the starter
        loop.subscribe(RankForgotten, lambda event: self._forgotten.append(event.rank.number))

    def reserve(self, number: int | None, label: str | None, own_sinks: Sequence[Sink] = ()) -> RankState:
        """Makes a rank, sets its number aside, and opens its own sinks. Call `admit` or `withdraw` next."""
        if self._attempt != self._table.attempt.number:
            self._attempt, self._numbering = self._table.attempt.number, Numbering()
        while self._forgotten:
            self._numbering.free(self._forgotten.popleft())
        if isinstance(number, str):
            raise TypeError(f"rank must be a whole number, not {number!r}: for a name, write label={number!r}")
        number = self._numbering.lowest_free() if number is None else checks.whole_number("rank", number)
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string, not {label!r}")
        self._numbering.claim(number)
        rank = RankState(self._attempt, number, label, next(self._keys))
        rank.handle = self._new_handle(rank)
        if own_sinks:
            try:
                self.own_sinks.open(rank, own_sinks)
            except BaseException:
                self.withdraw(rank)
                raise
        return rank

    def withdraw(self, rank: RankState) -> None:
        self._numbering.free(rank.number)
        for stream, outlet in itertools.product(rank.stream_facts(), self._outlets(rank)):
            outlet.withdraw(stream)
        self.own_sinks.withdraw(rank)

    def _outlets(self, rank: RankState) -> list[Outlet]:
        return [*self._sinks.outlets.values(), *self.own_sinks.outlets(rank)]

    def admit(
        self, rank: RankState, names: Iterable[str], take: Callable[[], Sources], then: Callable[[], None] | None = None
    ) -> None:
        """Adds the rank, with the named streams and perhaps "stdin". It does not wait for the loop to do so.

        `take` gives their sources, and is called only when nothing else can fail. `then` runs on the loop, in one step
        with the adding.
        """
        routes: dict[str, list[Route]] = {name: [] for name in names}
        try:
            if routes.pop("stdin", None) is not None:
                rank.stdin = self._stdin.prepare(rank.number)
            facts = rank.facts()
            for name, found in routes.items():
                stream_facts = StreamFacts(rank.stream_key(name), name, facts)
                stream = rank.streams[name] = StreamState(stream_facts, self._engine.receipt)
                for outlet in self._outlets(rank):
                    if outlet.choice.has_stream(stream_facts) and (route := outlet.route(stream)):
                        found.append(route)
            self._keeper.allot(rank)
            self.being_added.add(rank)
            self._loop.check_open()
            sources = take()
        except BaseException:
            self.being_added.discard(rank)
            self._loop.wake()
            for route in itertools.chain(*routes.values()):
                if route.file is not None:
                    os.close(route.file)
            self.withdraw(rank)
            raise
        try:
            self._start_reading(rank, sources, routes, then)
        except BaseException as error:  # the pipes are neither the caller's nor the engine's, so this cannot be undone
            self._loop.report_bug(error)
            raise

    def _start_reading(
        self, rank: RankState, sources: Sources, routes: dict[str, list[Route]], then: Callable[[], None] | None
    ) -> None:
        self.exits.watch(rank)
        if rank.stdin:
            descriptor, head = sources["stdin"]
            assert descriptor is not None
            self._stdin.open(rank.stdin, descriptor, head)
        # This thread gives the streams to the engine itself. If it left that to the loop, the rank would go unread
        # until the loop got the GIL, which takes 5 ms beside a busy thread. It tells the loop first, so that the loop
        # knows the rank before any event about it comes.
        with self._starting_to_read:
            self._loop.post(lambda: self._add(rank, then), ends_nap=then is not None)
            for name, stream in rank.streams.items():
                descriptor, head = sources[name]
                stream.descriptor = descriptor
                ready = [r if r.file is None else r._replace(file=hand_over(r.file)) for r in routes[name]]
                file = None if descriptor is None else hand_over(descriptor)
                self._engine.add_stream(stream.facts.key, file, ready, stream.bytes_to_keep, head)

    def _add(self, rank: RankState, then: Callable[[], None] | None) -> None:
        """Puts the rank into the table, on the loop."""
        with self._starting_to_read:  # by now the engine has the streams
            self.being_added.discard(rank)
        if then:
            then()
        self._table.add(rank)
