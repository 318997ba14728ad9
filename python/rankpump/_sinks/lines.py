"""`Lines`: the output as something to loop over."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Literal

from rankpump._model.errors import Error
from rankpump._sinks.base import SPILL_LIMIT, CallersWait, Outlet, Overflow, PulledSink, UnreadLines
from rankpump._sinks.line import Line
from rankpump._sinks.prefetcher import Prefetcher
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._state.pump_loop import Drained
from rankpump._state.rank_state import RankState
from rankpump._state.table import AttemptReplaced, RankAdded, RankEnded
from rankpump._util import checks, deferred
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Caller, Steps, UntilRead, pause

_UNREAD_PATIENCE = 1.0  # the user's `for` may be just about to begin, or be between two runs
_LINES_PER_TURN = 1000  # then other tasks get the event loop


class Lines(PulledSink):
    """Gives each `Line` to a `for` or `async for` loop. The loop ends when the ranks that this sink takes have ended.

    Without `ranks`, those are the ranks that were added so far. In a job, the loop continues through restarts, and
    through a `reconfigure` that begins before the ranks have ended. Leaving a loop early loses nothing: the next loop
    goes on with the next line, even after the pump is closed.

    With `until="close"`, a loop also waits for later ranks, and ends only when the pump or this sink is closed. Run
    such a loop on another thread or task.

    The pump's `wait()` does not wait for anyone to read the lines. If this sink is full, past its `spill_limit`, and no
    other thread or task loops over it, `wait()` gives up on it after a second and raises `SinkError`. The lines that it
    holds can still be read.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        *,
        until: Literal["end", "close"] = "end",
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, Selection(encoding, contains, exclude), overflow, spill_limit)
        self._outlasts_ranks = checks.one_of("until", until, ("end", "close")) == "close"
        self._running: set[int] = set()  # the selected ranks that have not ended, by number
        self._yet_to_come = set(self._choice.ranks or ())  # selected by number or label, and not added yet
        self._readers: list[Caller] = []  # one for each loop over it that has begun and not ended
        self._unread_since: float | None = None
        self._is_closed = False

    def __iter__(self) -> Iterator[Line]:
        line: Line
        with self._reading(Caller()):
            while self._prefetcher.has_blocks() or self._pump.loop.run(self._await_more()):
                while block := self._prefetcher.next_block():
                    origin, rank = block.origin, block.origin.rank
                    # This repeats `Block.__iter__`, because `yield from` would slow every line down.
                    with contextlib.suppress(IndexError):
                        for line, line.data in block.popping():
                            line.rank, line._origin = rank, origin  # noqa: SLF001
                            yield line

    async def __aiter__(self) -> AsyncIterator[Line]:
        with self._reading(Caller(deferred.asyncio.current_task())):
            while self._prefetcher.has_blocks() or await self._pump.loop.run_async(self._await_more()):
                while block := self._prefetcher.next_block():
                    for line in itertools.islice(block, _LINES_PER_TURN):
                        yield line
                    await deferred.asyncio.sleep(0)

    def close(self) -> None:
        """Detaches it and ends its loops. What it held, or would have got, does not count as lost."""
        self._is_closed = True
        if self._given_pump:
            self._pump.loop.post(self._queue.close_unread)
            self._prefetcher.discard()

    def _open(self) -> Outlet:
        loop, outlet = self._pump.loop, self._open_queue(self._spec._replace(describe_error=str))
        self._prefetcher = prefetcher = Prefetcher(self._queue, self._origins, self._pump.engine.split_lines, loop.wake)
        loop.subscribe(RankAdded, lambda event: self._on_added(event.rank))
        loop.subscribe(RankEnded, lambda event: self._running.discard(event.rank.number))
        loop.subscribe(AttemptReplaced, self._on_replaced)
        loop.subscribe(CallersWait, lambda event: self._give_up_if_unread(event.callers))
        loop.subscribe(UnreadLines, self._tell_of_unread)
        loop.subscribe(Drained, lambda _: prefetcher.stop())
        loop.start_helper("lines", prefetcher.run)
        if self._is_closed:
            self.close()
        return outlet

    def _on_added(self, rank: RankState) -> None:
        if self._choice.has_rank(rank.number, rank.label):
            self._running.add(rank.number)
            self._yet_to_come -= {rank.number, rank.label}

    def _on_replaced(self, event: AttemptReplaced) -> None:
        self._running.clear()
        self._yet_to_come = set(self._choice.ranks or ())

    def _tell_of_unread(self, question: UnreadLines) -> None:
        if block := self._prefetcher.next_block():
            question.answers.append((block, len(block.lines)))

    @contextlib.contextmanager
    def _reading(self, caller: Caller) -> Iterator[None]:
        loop = self._pump.loop
        self._readers.append(caller)
        try:
            yield
        finally:
            self._readers.remove(caller)
            loop.wake()  # it may now be full with nobody to read it

    def _await_more(self) -> Steps[bool]:
        """Waits for lines, or for the end. False means the end."""
        prefetcher = self._prefetcher
        prefetcher.ask_for_more()
        yield UntilRead(lambda: prefetcher.has_blocks() or self._pump.loop.is_closed or self._has_fetched_all())
        if self._pump.loop.is_closed:
            prefetcher.fetch_after_close()
            return prefetcher.has_blocks()
        return not self._has_fetched_all() or prefetcher.has_blocks()

    def _has_fetched_all(self) -> bool:
        return self._is_closed or (self._is_over() and self._queue.has_reached(self._queue.mark()))

    def _is_over(self) -> bool:
        """Says whether no more lines will come into the queue."""
        is_open = self._pump.table.attempt.stage in ("open", "filling")
        may_be_added = self._outlasts_ranks or (self._yet_to_come and is_open)
        return bool(self._queue.error) or not (self._running or self._pump.table.expects_ranks or may_be_added)

    def _give_up_if_unread(self, waiters: Sequence[Caller]) -> None:
        """Makes the queue refuse new lines if it stays full while everyone who could empty it is waiting for ranks."""
        has_free_reader = any(not any(waiter.holds_up(reader) for waiter in waiters) for reader in self._readers[:])
        if has_free_reader or not self._prefetcher.has_blocks() or not self._queue.is_blocked():
            self._unread_since = None
        elif self._unread_since is None:
            self._unread_since = CLOCK.now()
            self._pump.loop.run_in_background(pause(_UNREAD_PATIENCE))  # so that the loop looks again then
            self._pump.loop.wake()
        elif CLOCK.now() - self._unread_since >= _UNREAD_PATIENCE:
            self._queue.refuse_new(Error("it was full, and nothing looped over it while the ranks were waited for"))
