"""`Lines`: the output as something to loop over."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from rankpump._model.errors import Error
from rankpump._results import Result, SinkError
from rankpump._sinks.base import SPILL_LIMIT, Outlet, Overflow, PulledSink, Size, UnreadLines, sink_error
from rankpump._sinks.line import Line
from rankpump._sinks.prefetcher import Prefetcher
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._sinks.transform import Transform
from rankpump._state.pump_loop import Drained
from rankpump._state.rank_state import RankState
from rankpump._state.table import AttemptReplaced, RankAdded, RankEnded
from rankpump._util import checks, deferred
from rankpump._util.waiting import NEVER, Caller, Deadline, Steps, Until, UntilRead

_UNREAD_PATIENCE = 1.0  # the user's `for` may be just about to begin, or be between two runs
_GETTER_PATIENCE = 10.0  # a caller of `get` may be busy with its last line for this long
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

    As a rank's own sink, it ends with that rank. While over 1 MiB is unread, it keeps a thread, until you close it.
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
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, Selection(encoding, contains, exclude, transform), overflow, spill_limit)
        self._outlasts_ranks = checks.one_of("until", until, ("end", "close")) == "close"
        self._running: set[int] = set()  # the selected ranks that have not ended, by number
        self._yet_to_come = set(self._choice.ranks or ())  # selected by number or label, and not added yet
        self._readers: list[Caller] = []  # one for each loop over it that has begun and not ended
        self._getter: Caller | None = None  # who last called `get`; each call makes a new object
        self._is_closed = self._is_drained = False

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

    def get(self, timeout: float | None = None) -> Line | None:
        """Gives the next line, or None where a loop would end. Raises `TimeoutError` if `timeout` runs out first.

        Calls and loops can be mixed, and a timeout loses nothing. After the pump's close it waits only for a
        `transform`, and that without a limit.
        """
        loop, deadline, self._getter = self._pump.loop, Deadline(timeout), Caller()
        while True:
            while block := self._prefetcher.next_block():
                for line in block:
                    return line
            with self._reading(Caller()):
                if not loop.run(self._await_more(deadline)):
                    return None

    def close(self) -> None:
        """Detaches it and ends its loops. What it held, or would have got, does not count as lost."""
        self._is_closed = True
        if self._given_pump:
            self._pump.loop.post(self._queue.close_unread)
            self._prefetcher.discard()

    def _open(self) -> Outlet:
        loop, events = self._pump.loop, self._pump.events
        outlet, self._is_drained = self._open_queue(self._spec._replace(describe_error=str)), False
        wake_readers = functools.partial(loop.note_change, self._pump.only_rank)
        self._prefetcher = Prefetcher(self._queue, self._origins, self._pump.engine.split_lines, wake_readers)
        events.subscribe(RankAdded, lambda event: self._on_added(event.rank))
        events.subscribe(RankEnded, lambda event: self._running.discard(event.rank.number))
        events.subscribe(AttemptReplaced, self._on_replaced)
        events.subscribe(UnreadLines, self._tell_of_unread)
        events.subscribe(Drained, lambda _: setattr(self, "_is_drained", True))
        self._prefetcher.start(loop)
        loop.run_in_background(self._give_up_if_unread())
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

    def _await_more(self, deadline: Deadline = NEVER) -> Steps[bool]:
        """Waits for lines, or for the end. False means the end."""
        loop, prefetcher = self._pump.loop, self._prefetcher

        def has_news() -> bool:
            return prefetcher.has_blocks() or loop.is_closed or self._has_fetched_all()

        prefetcher.ask_for_more()
        if not (yield UntilRead(has_news, deadline, self._pump.only_rank)):
            raise TimeoutError("timed out waiting for a line")
        if loop.is_closed:
            prefetcher.fetch_after_close()
        has_more = not (loop.is_closed or self._has_fetched_all()) or prefetcher.has_blocks()
        if not has_more and self._queue.has_failed_in_transform and (self._is_drained or self._pump.only_rank):
            raise self._late_error()
        return has_more

    def _late_error(self) -> SinkError:
        """Makes the error for a transform that has failed. The rank may have ended, so no `wait` need follow."""
        self._queue.is_error_raised, lost = True, self._queue.lost()
        result = Result(self._pump.table.attempt.diagnosis({self: lost}))
        return sink_error({self._queue: self}, result)

    def _has_fetched_all(self) -> bool:
        return self._is_closed or (self._is_over() and self._queue.has_reached(self._queue.mark()))

    def _is_over(self) -> bool:
        """Says whether no more lines will come into the queue."""
        is_open = self._pump.table.attempt.stage in ("open", "filling")
        may_be_added = self._outlasts_ranks or self._pump.only_rank or (self._yet_to_come and is_open)
        return (
            bool(self._queue.error)
            or self._is_drained
            or not (self._running or self._pump.table.expects_ranks or may_be_added)
        )

    def _give_up_if_unread(self) -> Steps[None]:
        """Makes the queue refuse new lines if it stays full while everyone who could empty it is waiting for ranks."""
        queue = self._queue
        while (yield Until(lambda: queue.is_blocked() or queue.is_freed, subject=queue)) and not queue.is_freed:
            yield Until(lambda: self._is_unread() or not queue.is_blocked())
            getter = self._getter
            patience = Deadline(_GETTER_PATIENCE if getter else _UNREAD_PATIENCE)
            if not (yield Until(lambda: not self._is_unread(), patience)) and self._getter is getter:
                queue.refuse_new(Error("it was full, and nothing looped over it while the ranks were waited for"))

    def _is_unread(self) -> bool:
        if not (self._queue.is_blocked() and self._prefetcher.has_blocks()):
            return False
        waiters = self._pump.loop.waiting_for_output(self._pump.only_rank)
        is_held_up = (any(waiter and waiter.holds_up(reader) for waiter in waiters) for reader in self._readers[:])
        return bool(waiters) and all(is_held_up)
