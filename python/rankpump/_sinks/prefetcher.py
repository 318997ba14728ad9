"""Keeps some lines ready for the loops over a `Lines`."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from rankpump._os.host import keep_freed_memory
from rankpump._os.threads import Parker
from rankpump._sinks.line import Block, Origin, Split
from rankpump._sinks.queue import SinkQueue
from rankpump._state.pump_loop import Drained, PumpLoop
from rankpump._text.kinds import END

_MOST_AHEAD = 2 << 20
_BLOCK_OVERHEAD = 400  # about what Python spends on a block besides its data


class Prefetcher:
    """Takes lines from the engine, on a thread of its own.

    So the user's thread, where Ctrl-C can break in at any point, never holds a batch that it could lose, or a lock.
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
        """Gives the oldest block that has lines left. Any number of threads may call it."""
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

    def start(self, loop: PumpLoop) -> None:
        """Starts its thread. That runs until all is fetched or the pump closes, so it can outlast a rank's own sink."""

        def on_drained(event: Drained) -> None:
            self._stop()

        def run() -> None:
            keep_freed_memory()
            if self._fetch_all():
                self._queue.note_taker_gone()
            loop.post(lambda: loop.unsubscribe(Drained, on_drained))

        loop.post(lambda: loop.subscribe(Drained, on_drained))
        loop.start_helper("lines", run, holds_up_waits=True)

    def _fetch_all(self) -> bool:
        """Says whether it is done with the queue."""
        while not self._is_stopped:
            if self._size() >= _MOST_AHEAD // 2:
                self._room.park()
            elif not self._fetch():
                return True
        return self._is_discarded

    def _stop(self) -> None:
        """Ends its thread. The engine keeps the rest, for `fetch_after_close`."""
        self._is_stopped = True
        self._room.unpark()

    def fetch_after_close(self) -> None:
        while not self._blocks and not self._is_discarded and self._fetch():
            pass

    def discard(self) -> None:
        self._is_discarded = True
        self._stop()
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
