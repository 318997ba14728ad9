"""Takes a rank in: gives it a number, has the sinks route its streams, and hands it to the loop.

It runs on the starter. When it fails, the caller still has the pipes that it gave.
"""

import itertools
import os
from collections.abc import Callable, Iterable

from rankpump._engine.interface import Engine, Route
from rankpump._os.descriptors import hand_over
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.input.stdin import Stdin
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.loop import Loop
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.state import RankState, StreamState
from rankpump._pump.table import RankTable
from rankpump._results.rank import Rank
from rankpump._sinks.facts import StreamFacts
from rankpump._util import checks

Sources = dict[str, tuple[int | None, bytes]]
"""By name, with "stdin": a descriptor that we own, or None for a stream that is fed; and the bytes that come first."""


class RankNumbers:
    """The numbers that one attempt has given out."""

    def __init__(self, attempt: int) -> None:
        self.attempt = attempt
        self._claimed: set[int] = set()
        self._lowest_free = 0  # none below it is free

    def claim(self, number: int | None) -> int:
        if number is None:
            while self._lowest_free in self._claimed:
                self._lowest_free += 1
            number = self._lowest_free
        elif number in self._claimed:
            raise ValueError(f"rank {number} has been added already")
        self._claimed.add(number)
        return number

    def give_back(self, number: int) -> None:
        self._claimed.discard(number)
        self._lowest_free = min(self._lowest_free, number)


class Intake:
    def __init__(
        self,
        engine: Engine,
        loop: Loop,
        lifetime: Lifetime,
        table: RankTable,
        sinks: SinkSet,
        exits: ExitWatcher,
        stdin: Stdin,
        new_handle: Callable[[RankState], Rank],
    ) -> None:
        self._engine, self._loop, self._lifetime, self._table = engine, loop, lifetime, table
        self._sinks, self._exits, self._stdin, self._new_handle = sinks, exits, stdin, new_handle
        self._numbers = RankNumbers(0)
        self._keys = itertools.count(2, 2)
        self._in_transit: set[RankState] = set()

    def has_ranks_in_transit(self) -> bool:
        """Some have passed the check that the pump is open, and are not yet in the table. A close waits for them."""
        return bool(self._in_transit)

    def reserve(self, number: int | None, label: str | None) -> RankState:
        """A rank with its number set aside. Call `admit` or `withdraw` next."""
        if number is not None:
            number = checks.whole_number("rank", number)
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string, not {label!r}")
        self._lifetime.check_open()
        if (attempt := self._table.attempt.number) != self._numbers.attempt:
            self._numbers = RankNumbers(attempt)
        rank = RankState(attempt, self._numbers.claim(number), label, next(self._keys))
        rank.handle = self._new_handle(rank)
        return rank

    def withdraw(self, rank: RankState) -> None:
        self._numbers.give_back(rank.number)
        for stream in rank.streams.values():
            self._sinks.withdraw(stream.facts)

    def watch_exit(self, rank: RankState) -> None:
        self._exits.watch(rank)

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
                stream_facts = StreamFacts(rank.key + (name == "stderr"), name, facts)
                stream = rank.streams[name] = StreamState(stream_facts, self._engine.receipt)
                self._sinks.add_routes(stream, found)
            self._in_transit.add(rank)
            self._lifetime.check_open()
            sources = take()
        except BaseException:
            self._in_transit.discard(rank)
            self._loop.wake()
            for route in itertools.chain(*routes.values()):
                if route.file is not None:
                    os.close(route.file)
            self.withdraw(rank)
            raise
        self._exits.watch(rank)
        self._loop.post(lambda: self._add(rank, routes, sources, then))

    def _add(
        self, rank: RankState, routes: dict[str, list[Route]], sources: Sources, then: Callable[[], None] | None
    ) -> None:
        """On the loop."""
        self._in_transit.discard(rank)
        for name, stream in rank.streams.items():
            descriptor, head = sources[name]
            ready = [
                route if route.file is None else route._replace(file=hand_over(route.file)) for route in routes[name]
            ]
            file = None if descriptor is None else hand_over(descriptor)
            self._engine.add_stream(stream.facts.key, file, ready, stream.keep, head)
        if rank.stdin:
            descriptor, head = sources["stdin"]
            assert descriptor is not None
            self._stdin.open(rank.stdin, descriptor, head)
        if then:
            then()
        self._table.add(rank)
