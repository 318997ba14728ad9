"""`Lines`: the output as something to loop over."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from rankpump._engine.interface import END, Record
from rankpump._pump import waiting
from rankpump._pump.waiters import Condition
from rankpump._results.errors import Error
from rankpump._sinks.base import SPILL_LIMIT, Overflow, Ranks, Selection, Texts
from rankpump._sinks.line import Block, Line
from rankpump._sinks.pulled import PulledSink
from rankpump._sinks.queue import SinkQueue
from rankpump._util.deadline import Deadline
from rankpump._util.locks import Lock

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

_UNREAD_PATIENCE = 1.0  # a loop may be just about to begin, or be between two runs
_LINES_PER_TURN = 1000  # then other tasks get the event loop


class Lines(PulledSink):
    """Loop over it, with `for` or `async for`, to get each `Line`. A loop ends when the selected ranks have ended.

    Without `ranks` those are the ranks added so far, and a later loop goes on with later ones. Leaving a loop early
    loses nothing.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        *,
        ranks: Ranks = None,
        streams: Texts = None,
        contains: Texts = None,
        exclude: Texts = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, Selection(encoding, contains, exclude), overflow, spill_limit)
        self._taking = Lock()
        self._taken: list[list[Record] | None] = []  # the engine's last answer, until it has become blocks
        self._blocks: deque[Block] = deque()  # shared by all loops, so that none takes lines with it
        self._running: list[RankState] = []  # has every selected rank that has not ended
        self._awaited = set(self._ranks or ())  # selected by number, and not added yet
        self._readers: list[waiting.Caller] = []
        self._unread_since: float | None = None
        self._is_closed = False

    def __iter__(self) -> Iterator[Line]:
        line: Line
        core = self._bound()
        with self._reading(waiting.this_thread()):
            while (step := self._next_step(core)) is not None:
                if isinstance(step, Block):
                    origin, rank = step.origin, step.origin.rank
                    # The loop of `Block.__iter__`: `yield from` would put a second generator on every line's path.
                    with contextlib.suppress(IndexError):
                        for line, line.data in step.popping():
                            line.rank, line._origin = rank, origin
                            yield line
                else:
                    core.monitor.wait(waiting.minding_sinks(core, step, waiting.this_thread()), Deadline(None))

    async def __aiter__(self) -> AsyncIterator[Line]:
        import asyncio

        core = self._bound()
        with self._reading(waiting.this_task()):
            while (step := self._next_step(core)) is not None:
                if isinstance(step, Block):
                    for line in itertools.islice(step, _LINES_PER_TURN):
                        yield line
                    await asyncio.sleep(0)
                else:
                    await core.monitor.wait_async(
                        waiting.minding_sinks(core, step, waiting.this_task()), Deadline(None)
                    )

    def close(self) -> None:
        """Detaches it and ends its loops. What it held, or would have got, does not count as lost."""
        self._is_closed = True
        if (core := self._core) and not core.monitor.forked:
            self._outlet.dismiss()
            for block in list(self._blocks):
                block.lines.clear()
            core.monitor.notify()

    def _open(self, core: Core) -> None:
        self._outlet = SinkQueue(core, self)
        if self._is_closed:
            self._outlet.dismiss()

    def _added(self, member: RankState) -> None:
        if self._selects_rank(member.number):
            self._running.append(member)
            self._awaited.discard(member.number)

    def _begin_attempt(self) -> None:
        self._running.clear()
        self._awaited = set(self._ranks or ())

    def _describe_failure(self, outlet: SinkQueue) -> str:
        return str(outlet.error)

    @contextlib.contextmanager
    def _reading(self, caller: waiting.Caller) -> Iterator[None]:
        monitor = self._bound().monitor
        self._readers.append(caller)
        try:
            yield
        finally:
            self._readers.remove(caller)
            if self._core and not monitor.forked:
                # The garbage collector may run this on any thread, with any lock held. Waking needs none of Python's.
                self._core.engine.wake()

    def _next_step(self, core: Core) -> Block | Condition | None:
        """Lines to yield, or a condition to wait for, or None at the end."""
        with core.monitor.lock:
            news, is_over = self._outlet.news, self._is_over(core)
        with self._taking:
            while self._blocks and not self._blocks[0].lines:
                self._blocks.popleft()
            while not self._blocks and self._take_blocks(core):
                pass
            if self._blocks and not self._is_closed:
                return self._blocks[0]
            with core.monitor.lock:
                # The engine gives nothing for a moment while the oldest batch is on its way to disk.
                if is_over and not self._outlet.is_behind():
                    return None
        return lambda: self._outlet.news != news or (not is_over and self._is_over(core)) or core.closed

    def _take_blocks(self, core: Core) -> bool:
        """Says whether the engine had anything. Wherever Ctrl-C breaks in, the next call goes on without a loss."""
        if not any(self._taken):
            # A signal handler can break into the Python engine, and must then hold both locks or neither.
            with core.monitor.lock if core.engine_name == "python" else contextlib.nullcontext():
                # Called from C: Python looks for signals after a call of its own, before it has stored the result.
                self._taken += map(core.engine.take, [self._outlet.queue], [0])
        records = self._taken[-1] or []
        blocks = deque(Block(self._origins[tag], kind, when, data) for kind, tag, when, data in records if kind != END)
        self._blocks, self._taken = blocks, []
        for kind, tag, _, _ in records:
            if kind == END:
                del self._origins[tag]
        return bool(records)

    def _is_over(self, core: Core) -> bool:
        """No more lines will come."""
        if core.closed or self._is_closed or self._outlet.error:
            return True
        while self._running and self._running[-1].ended:
            self._running.pop()
        return not (self._running or core.more_to_come or (self._awaited and not core.attempt.has_all_ranks))

    def _mind_waiter(self, caller: waiting.Caller) -> None:
        """Fails if it is full and only the one who waits could empty it."""
        core, (thread, task) = self._bound(), caller
        could_read = (
            other != thread or (task and other_task not in (None, task)) for other, other_task in self._readers[:]
        )
        if not self._outlet.is_blocked() or any(could_read):
            self._unread_since = None
        elif self._unread_since is None:
            self._unread_since = time.monotonic()
            core.supervisor.call_later(_UNREAD_PATIENCE, lambda: None)
        elif time.monotonic() - self._unread_since >= _UNREAD_PATIENCE:
            self._outlet.error = Error("it was full, and nothing looped over it while the ranks were waited for")
            core.engine.detach(self._outlet.queue, False)
