"""How a rank gets into a pump: it is numbered and routed, and then the loop adds it.

The starter does the first two steps. For an "expected" rank, whose caller does not wait, the loop does all three.
"""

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
from rankpump._pump.numbering import Numbering
from rankpump._pump.output_keeper import OutputKeeper
from rankpump._pump.own_sinks import OwnSinks
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.stdin import Stdin
from rankpump._sinks.base import Outlet
from rankpump._state.pump_loop import Closing, PumpLoop
from rankpump._state.rank_state import UNNUMBERED, RankState, StreamFacts, StreamState
from rankpump._state.table import RankForgotten, RankTable
from rankpump._util import checks

Sources = dict[str, tuple[int | None, bytes]]
"""By name, with "stdin": a descriptor that we own, or None for a stream that is fed; and the bytes that come first."""


class _NumberTakenError(ValueError):
    pass


class Intake:
    """Numbers and routes new ranks. If a rank is refused, the caller keeps the pipes that it gave."""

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
        # The ranks that callers have handed over, and that the loop has yet to admit. Each has the call for that.
        self._expected: deque[tuple[RankState, Callable[[], None]]] = deque()
        self._has_expected_unnumbered = self._refuses_expected = False
        loop.subscribe(RankForgotten, lambda event: self._numbering.free(event.rank.number, event.rank))
        loop.subscribe(Closing, self._on_closing)

    def reserve(self, number: int | None, label: str | None, own_sinks: Sequence[Sink] = ()) -> RankState:
        """Makes a rank, sets its number aside, and opens its own sinks. Call `admit` or `withdraw` next."""
        if self._attempt != self._table.attempt.number:
            self._attempt, self._numbering = self._table.attempt.number, Numbering()
        if isinstance(number, str):
            raise TypeError(f"rank must be a whole number, not {number!r}: for a name, write label={number!r}")
        number = None if number is None else checks.whole_number("rank", number)
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string, not {label!r}")
        if self._expected:
            self._loop.call(self._admit_expected)  # they came first, and so get their numbers first
        self._give_number(rank := self._new_rank(number, label))
        if own_sinks:
            try:
                self.own_sinks.open(rank, own_sinks)
            except BaseException:
                self.withdraw(rank)
                raise
        return rank

    def new_expected_rank(self, number: int | None, label: str | None) -> RankState | None:
        """Makes a rank for `expect`, and reserves nothing. None if its number or label might be refused."""
        if number is None:
            self._has_expected_unnumbered = True
        elif (
            type(number) is not int
            or number < 0
            or not self._numbering.is_free(number)
            or (self._has_expected_unnumbered and self._expected)
        ):
            return None
        return self._new_rank(number, label) if isinstance(label, str | None) else None

    def expect(self, rank: RankState, admit: Callable[[], None]) -> None:
        """Has the loop number the rank and call `admit`. It does not wait. A second call for a rank changes nothing."""
        self._expected.append((rank, admit))
        self._loop.post(self._admit_expected, ends_nap=False)

    def confirm(self, rank: RankState, number: int | None) -> None:
        """Raises if an expected rank is refused because the pump has closed, or another thread has taken its number.

        It waits for the loop's answer only if one of those may have happened.
        """
        has_its_number = number is None or rank.is_dequeued or self._numbering.try_to_claim(number, rank)
        if self._loop.is_closing or not has_its_number or (number is not None and rank.is_dequeued):
            self._loop.call(self._admit_expected)
        if rank.refusal:
            raise rank.refusal

    def _new_rank(self, number: int | None, label: str | None) -> RankState:
        rank = RankState(self._attempt, UNNUMBERED if number is None else number, label, next(self._keys))
        rank.handle = self._new_handle(rank)
        return rank

    def _give_number(self, rank: RankState) -> None:
        if rank.number == UNNUMBERED:
            rank.number = rank.local_rank = self._numbering.claim_lowest_free(rank)
        elif not self._numbering.try_to_claim(rank.number, rank):
            advice = "give another, or forget() it once it has ended"
            raise _NumberTakenError(f"rank {rank.number} has been added already: {advice}")

    def _admit_expected(self) -> None:
        while self._expected:
            rank, admit = self._expected[0]
            if not rank.is_dequeued:
                rank.is_dequeued = True
                try:
                    admit()
                except Exception as error:
                    self._refuse(rank, error)
            self._expected.popleft()

    def _refuse(self, rank: RankState, error: Exception) -> None:
        rank.refusal = error
        if not (self._refuses_expected or isinstance(error, _NumberTakenError)):  # `confirm` waits only for those
            self._loop.warn(text := f"cannot read the output of process {rank.pid}: {error}")
            self._table.record_error(text, 1)
        rank.exited = rank.ended = True
        self._loop.note_change(rank)

    def _on_closing(self, event: Closing) -> None:
        """Admits the ranks whose callers saw the pump open."""
        self._admit_expected()
        self._refuses_expected = True

    def withdraw(self, rank: RankState) -> None:
        self._numbering.free(rank.number, rank)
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
        is_expected = self._loop.is_own_thread()
        try:
            if is_expected:
                self._give_number(rank)
            if routes.pop("stdin", None) is not None:
                rank.stdin = self._stdin.prepare(rank.number)
            facts, outlets = rank.facts(), self._outlets(rank)
            for name, found in routes.items():
                stream_facts = StreamFacts(rank.stream_key(name), name, facts)
                stream = rank.streams[name] = StreamState(stream_facts, self._engine.receipt)
                for outlet in outlets:
                    if outlet.choice.has_stream(stream_facts) and (route := outlet.route(stream)):
                        found.append(route)
            self._keeper.allot(rank)
            self.being_added.add(rank)
            if self._refuses_expected or not is_expected:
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
        if self._loop.is_own_thread():
            self._give_to_engine(rank, sources, routes)
            self._add(rank, then)
            return
        # This thread gives the streams to the engine itself. If it left that to the loop, the rank would go unread
        # until the loop got the GIL, which takes 5 ms beside a busy thread. It tells the loop first, so that the loop
        # knows the rank before any event about it comes.
        with self._starting_to_read:
            self._loop.post(lambda: self._add(rank, then), ends_nap=then is not None)
            self._give_to_engine(rank, sources, routes)

    def _give_to_engine(self, rank: RankState, sources: Sources, routes: dict[str, list[Route]]) -> None:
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
