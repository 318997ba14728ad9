"""`Lines`: the output as something to loop over."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Literal

from rankpump._model.errors import Error
from rankpump._results.rank_result import RankResult
from rankpump._sinks.base import SPILL_LIMIT, Overflow, PulledSink
from rankpump._sinks.line import Block, Line, Origin, Split
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._state.attempt import Attempt
from rankpump._state.facts import RankFacts, StreamFacts
from rankpump._text.kinds import END
from rankpump._util import checks, deferred, memory
from rankpump._util.threads import Parker
from rankpump._util.waiting import Caller, Steps, UntilRead

_UNREAD_PATIENCE = 1.0  # the user's `for` may be just about to begin, or be between two runs
_LINES_PER_TURN = 1000  # then other tasks get the event loop
_MOST_AHEAD = 2 << 20
_BLOCK_OVERHEAD = 400  # about what Python spends on a block besides its data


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
        self._yet_to_come = set(self._ranks or ())  # selected by number or label, and not added yet
        self._readers: list[Caller] = []  # one for each loop over it that has begun and not ended
        self._unread_since: float | None = None
        self._is_closed = False

    def __iter__(self) -> Iterator[Line]:
        line: Line
        with self._reading(Caller()):
            while self._prefetcher.has_blocks() or self._host.loop.run(self._await_more()):
                while block := self._prefetcher.next_block():
                    origin, rank = block.origin, block.origin.rank
                    # This repeats `Block.__iter__`, because `yield from` would slow every line down.
                    with contextlib.suppress(IndexError):
                        for line, line.data in block.popping():
                            line.rank, line._origin = rank, origin
                            yield line

    async def __aiter__(self) -> AsyncIterator[Line]:
        with self._reading(Caller(deferred.asyncio.current_task())):
            while self._prefetcher.has_blocks() or await self._host.loop.run_async(self._await_more()):
                while block := self._prefetcher.next_block():
                    for line in itertools.islice(block, _LINES_PER_TURN):
                        yield line
                    await deferred.asyncio.sleep(0)

    def close(self) -> None:
        """Detaches it and ends its loops. What it held, or would have got, does not count as lost."""
        self._is_closed = True
        if self._given_host:
            self._host.loop.post(self._queue.close_unread)
            self._prefetcher.discard()

    def _open(self) -> None:
        self._queue = self._host.open_queue(self._spec)
        self._prefetcher = Prefetcher(self._queue, self._origins, self._host.engine.split_lines, self._host.loop.wake)
        self._host.loop.start_helper("lines", self._prefetcher.run)
        if self._is_closed:
            self.close()

    def _closing(self) -> None:
        self._prefetcher.stop()

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        if self._selects_rank(rank.number, rank.label):
            self._running.add(rank.number)
            self._yet_to_come -= {rank.number, rank.label}

    def _ended(self, rank: RankFacts, result: Callable[[], RankResult]) -> None:
        self._running.discard(rank.number)

    def _attempt_replaced(self, earlier: Attempt) -> None:
        self._running.clear()
        self._yet_to_come = set(self._ranks or ())

    def _unread(self) -> object:
        block = self._prefetcher.next_block()
        return block and (block, len(block.lines))

    def _describe_failure(self, queue: SinkQueue) -> str:
        return str(queue.error)

    @contextlib.contextmanager
    def _reading(self, caller: Caller) -> Iterator[None]:
        loop = self._host.loop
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
        yield UntilRead(lambda: prefetcher.has_blocks() or self._host.loop.is_closed or self._has_fetched_all())
        if self._host.loop.is_closed:
            prefetcher.fetch_after_close()
            return prefetcher.has_blocks()
        return not self._has_fetched_all() or prefetcher.has_blocks()

    def _has_fetched_all(self) -> bool:
        return self._is_closed or (self._is_over() and self._queue.has_reached(self._queue.mark()))

    def _is_over(self) -> bool:
        """No more lines will come into the queue."""
        is_open = self._host.table.attempt.stage in ("open", "filling")
        may_be_added = self._outlasts_ranks or (self._yet_to_come and is_open)
        return bool(self._queue.error) or not (self._running or self._host.table.expects_ranks or may_be_added)

    def _check_waiters(self, waiters: Sequence[Caller]) -> None:
        """Makes the queue refuse new lines if it stays full while everyone who could empty it is waiting for ranks."""
        has_free_reader = any(not any(waiter.holds_up(reader) for waiter in waiters) for reader in self._readers[:])
        if has_free_reader or not self._prefetcher.has_blocks() or not self._queue.is_blocked():
            self._unread_since = None
        elif self._unread_since is None:
            self._unread_since = time.monotonic()
            self._host.loop.wake(_UNREAD_PATIENCE)
        elif time.monotonic() - self._unread_since >= _UNREAD_PATIENCE:
            self._queue.refuse_new(Error("it was full, and nothing looped over it while the ranks were waited for"))


class Prefetcher:
    """Keeps some lines ready for the loops, by taking them from the engine on a thread of its own.

    So the user's thread, where Ctrl-C can break in at any point, never has a batch in hand to lose, or holds a lock.
    """

    def __init__(
        self, queue: SinkQueue, origins: dict[int, Origin], split: Split, on_fetched: Callable[[], None]
    ) -> None:
        self._queue, self._origins, self._split, self._on_fetched = queue, origins, split, on_fetched
        # All loops share the blocks, so leaving a loop loses no line. Each is paired with `_fetched` at its arrival.
        self._blocks: deque[tuple[int, Block]] = deque()
        self._fetched = 0  # the memory that all blocks so far have taken
        self._fetching = threading.Lock()
        self._room = Parker()
        self._is_stopped = self._is_discarded = False

    def next_block(self) -> Block | None:
        """The oldest that has lines left. Any number of threads may call it."""
        while (oldest := self._oldest()) and not oldest[1].lines:
            # Not `popleft`, which would take a fresh block if another thread has just removed this one.
            with contextlib.suppress(ValueError, IndexError):
                self._blocks.remove(oldest)
        self.ask_for_more()
        return oldest[1] if oldest and not self._is_discarded else None

    def ask_for_more(self) -> None:
        if self._size() < _MOST_AHEAD // 2:
            self._room.unpark()

    def has_blocks(self) -> bool:
        return bool(self._blocks) and not self._is_discarded

    def run(self) -> None:
        """The work of its thread."""
        memory.keep_freed()
        while not self._is_stopped:
            if self._size() >= _MOST_AHEAD // 2:
                self._room.park()
            elif not self._fetch():
                return

    def stop(self) -> None:
        """Ends its thread. The engine keeps the rest, for `fetch_after_close`."""
        self._is_stopped = True
        self._room.unpark()

    def fetch_after_close(self) -> None:
        while not self._blocks and not self._is_discarded and self._fetch():
            pass

    def discard(self) -> None:
        self._is_discarded = True
        self.stop()
        for _, block in self._blocks.copy():
            block.lines.clear()

    def _oldest(self) -> tuple[int, Block] | None:
        try:
            return self._blocks[0]
        except IndexError:
            return None

    def _size(self) -> int:
        return self._fetched - oldest[0] if (oldest := self._oldest()) else 0

    def _fetch(self) -> bool:
        """Waits for records, and takes all that fit. False if the queue has ended."""
        with self._fetching:
            # It tries without waiting first, since a wait gives up the GIL, and a busy reader is slow to return it.
            start, records = self._fetched, self._queue.take(0) or self._queue.take(None)
            while records:
                for kind, tag, when, data in records:
                    if kind == END:
                        del self._origins[tag]
                    else:
                        block = Block(self._origins[tag], kind, when, data, self._split)
                        self._blocks.append((self._fetched, block))
                        self._fetched += len(data) + _BLOCK_OVERHEAD
                records = self._queue.take(0) if self._size() < _MOST_AHEAD else []
        if (oldest := self._oldest()) and oldest[0] >= start:  # there were none before, so a loop may be waiting
            self._on_fetched()
        return records is not None
