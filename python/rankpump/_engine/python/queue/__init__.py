"""What waits for one sink, and what happens when there is too much of it. It does no I/O.

From oldest to newest, the backlog is `_spilled`, the batch on its way to disk, then `_batches`.
"""

import io
import time
from collections import deque

from rankpump._engine.interface import Mishap
from rankpump._engine.python import sys
from rankpump._engine.python.queue.batch import OVERHEAD, Batch
from rankpump._engine.python.queue.spill_file import Extent
from rankpump._os.threads import Parker
from rankpump._text.kinds import MESSAGE

_CAPACITY = 8 << 20
_RELIEF = _CAPACITY // 2
_PATIENCE = 0.1
_BATCH_SIZE = 1 << 20  # more than in Rust, since waking a thread costs more


class Queue:
    def __init__(
        self,
        number: int,
        changed: set["Queue"],
        overflow: str,
        spill_limit: int,
        has_writer: bool,
        drop_notice: tuple[bytes, bytes] | None,
    ) -> None:
        """It adds itself to `changed` when some thread may have new work for it."""
        self.number, self._changed, self.has_writer = number, changed, has_writer
        self.users = 1  # who may still touch it: the facade, its writer and its spiller; the last frees it
        self.index: tuple[str, float] | None = None  # the arguments of the last `keep_index`
        self.keeps_trying = False  # a write that fails does not end its writer
        self.keeps_endings = False  # its lines keep their own endings, so its writer may leave one open
        self.mishaps: list[Mishap] = []
        self.spill_limit = spill_limit if overflow == "spill" else 0
        self.new_files: dict[int, io.FileIO] = {}  # those that the writer has yet to pick up, by tag
        self.latched: set[int] = set()  # the streams whose rank has had its marker hidden on the other stream
        self.consumer = Parker()
        self.spiller = Parker()
        self.spiller_started = False
        self.report_settled: int | None = None  # the facade wants an event when this position is settled
        self.news = False  # a "progress" event is to be sent
        self.relieved = False  # paused streams may go on
        self.is_mid_line = False  # the last bytes that it got as they came did not end a line
        # By place, a line that is not ended: the route that may continue it, and the newline that others must add.
        self.open_lines: dict[int, tuple[object, bytes]] = {}
        self.pauses_streams = False
        self.is_dropping = False
        self.detached = False
        self.discarded = False
        self.delivered_weight = 0  # only the consumer changes it

        self._overflow = overflow
        self._drop_notice = drop_notice
        self._full_since: float | None = None
        self._overdue = False
        self._batches: deque[Batch] = deque()
        self._in_memory = 0  # the size of `_batches` and of the batch on its way to disk
        self._spilled: deque[Extent] = deque()
        self._on_disk = 0
        self._spilling = self._moving = self._spill_failed = False
        self._accepted = self._taken = self._settled = 0
        self._accepted_weight = self._refused_weight = self._unannounced = 0
        self._skipped_weight = 0  # the part of the accepted weight that its files have refused

    def attach(self, tag: int, file: int) -> None:
        if unused := self.new_files.get(tag):
            unused.close()
        self.new_files[tag] = io.FileIO(sys.adopt(file), "w")
        if self.detached:
            self.new_files.pop(tag).close()

    def push(self, kind: int, tag: int, now: float, data: bytes, weight: int) -> None:
        if self.detached:
            self._refused_weight += weight
            return
        if not self._batches or self._batches[-1].size >= _BATCH_SIZE:
            self._batches.append(Batch())
        newest, added = self._batches[-1], len(data) + OVERHEAD
        newest.records.append((kind, tag, now, data, weight))
        newest.size += added
        self._changed.add(self)
        self._in_memory += added
        self._accepted += added
        self._accepted_weight += weight
        if self._in_memory >= _CAPACITY and self._full_since is None:
            self._full_since, self.pauses_streams = time.monotonic(), True

    def push_message(self, text: bytes) -> None:
        """An empty message only marks a position, so it ends no line."""
        _, newline = self.open_lines.pop(0, (None, b"")) if text else (None, b"")
        self.push(MESSAGE, 0, 0.0, newline + text, 0)

    def count_dropped(self, weight: int) -> None:
        self._refused_weight += weight
        self._unannounced += weight

    def note_mishaps(self, mishaps: list[Mishap]) -> None:
        self._skipped_weight += sum(size for kind, _, _, size, _ in mishaps if kind == "refused")
        self.mishaps += mishaps

    def check_patience(self, now: float) -> float | None:
        """Starts the overflow policy if it is due; else says when it will be."""
        if self._full_since is None or self._overdue:
            return None
        if now < self._full_since + _PATIENCE:
            return self._full_since + _PATIENCE
        self._changed.add(self)
        self._overdue, self._spilling = True, self._overflow == "spill"
        if self._overflow == "drop":
            self.is_dropping, self.pauses_streams, self.relieved = True, False, True
        self.news |= self._is_blocked()
        return None

    def is_full(self) -> bool:
        return self._full_since is not None

    def is_readable(self) -> bool:
        return bool(self._spilled or (self._batches and not self._moving))

    def has_full_batch(self) -> bool:
        return self._in_memory >= _BATCH_SIZE

    def is_exhausted(self) -> bool:
        return self.detached and not self._moving and not self.is_readable()

    def pop(self) -> Batch | Extent | None:
        """Hands out the oldest batch. Asking for the next says that the last one is dealt with."""
        self._changed.add(self)
        self._settled = self._taken
        if self.report_settled is not None and self._settled >= self.report_settled:
            self.report_settled, self.news = None, True
        if self._spilled:
            extent = self._spilled.popleft()
            self._on_disk -= extent.size
            self._taken += extent.size
            return extent
        if not self.is_readable():
            return None
        batch = self._batches.popleft()
        self._taken += batch.size
        self._free(batch.size)
        if self._full_since is None:
            self._spilling = self._spill_failed = False
        return batch

    def wants_spill(self) -> bool:
        is_idle = self._spilling and not self._moving and not self.detached
        return is_idle and self._in_memory > _RELIEF and self._can_spill()

    def begin_spill(self) -> Batch:
        self._moving = True
        return self._batches.popleft()

    def end_spill(self, batch: Batch, extent: Extent | None) -> None:
        """Records a batch's place on disk. With none, the batch goes back and the queue blocks until it is read."""
        self._changed.add(self)
        self._moving = False
        if self.discarded:
            if extent:
                extent.place.release()
            return
        if extent:
            self._on_disk += extent.size
            self._free(extent.size)
            self._spilled.append(extent)
        else:
            self._batches.appendleft(batch)
            self.fail_spill()
        self.news |= self._is_blocked()

    def fail_spill(self) -> None:
        self._changed.add(self)
        self._spill_failed = self.news = True

    def detach(self, discard: bool) -> None:
        self._changed.add(self)
        self.detached = True
        self._relieve()
        if discard:
            self.discarded = self.news = True
            self._batches.clear()
            while self._spilled:
                self._spilled.pop().place.release()
            self._taken = self._settled = self._accepted
            while self.new_files:
                self.new_files.popitem()[1].close()

    def progress(self) -> tuple[int, int, int, bool]:
        undelivered = self._accepted_weight - self.delivered_weight
        lost = self._refused_weight + (undelivered if self.discarded else self._skipped_weight)
        return self._accepted, self._settled, lost, self._is_blocked()

    def _can_spill(self) -> bool:
        return not self._spill_failed and self._on_disk < self.spill_limit

    def _is_blocked(self) -> bool:
        return self._overdue and not self.is_dropping and not self._can_spill()

    def _free(self, size: int) -> None:
        self._in_memory -= size
        if self._full_since is None or self._in_memory > _RELIEF:
            return
        self._relieve()
        if self._drop_notice and self._unannounced:
            count, self._unannounced = self._unannounced, 0
            self.push_message(str(count).encode().join(self._drop_notice))

    def _relieve(self) -> None:
        self._full_since, self.relieved = None, True
        self._overdue = self.pauses_streams = self.is_dropping = False
