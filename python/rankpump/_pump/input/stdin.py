"""The ranks' input, as the rest of the pump sees it. It passes everything to the stdin thread, where disks may block.

Commands for that thread go through the pump's loop. That keeps them in order with the adding of ranks, so a later rank
gets no earlier input. It also keeps the user's thread away from the lock that waking the stdin thread takes.
"""

import io
import itertools
import sys
from collections.abc import Callable
from typing import IO, Any

from rankpump._os.pipe_writers import PipeWriters
from rankpump._pump.events import Drained, Events, RankEnded
from rankpump._pump.helpers import Helpers
from rankpump._pump.input.backlog import PIECE_SIZE, RankInput
from rankpump._pump.input.feeder import Feeder
from rankpump._pump.input.forwarder import Forwarder
from rankpump._pump.loop import Loop
from rankpump._pump.notices import Warn
from rankpump._results.errors import StateError
from rankpump._util import threads
from rankpump._util.reply import Reply

_MOST_UNCONFIRMED = 64  # small sends in a row that do not wait for the stdin thread


class Stdin:
    def __init__(self, loop: Loop, helpers: Helpers, events: Events, warn: Warn) -> None:
        self._pump_loop, self._helpers, self._warn = loop, helpers, warn
        self._thread: tuple[Loop, Feeder] | None = None  # the stdin thread's loop and what it owns, once needed
        self._forwarder: Forwarder | None = None
        self._pipes: set[io.FileIO] = set()
        self._sends = itertools.count(1)
        self._is_closed = False
        events.subscribe(RankEnded, self._on_ended)
        events.subscribe(Drained, self._on_drained)

    # On any thread:

    def send(self, data: bytes | str, to: RankInput | None = None) -> None:
        """Without `to`, to every rank. Now and then it waits, so that input cannot pile up on its way to the disk."""
        try:
            raw = (
                data.encode() if isinstance(data, str) else data if isinstance(data, bytes) else bytes(memoryview(data))
            )
        except TypeError:
            raise TypeError(f"input must be bytes or text, not {data!r}") from None
        done = self._submit(lambda feeder: feeder.send(raw, to))
        if len(raw) >= PIECE_SIZE or next(self._sends) % _MOST_UNCONFIRMED == 0:
            done.get()

    def end(self, only: RankInput | None = None, wait: bool = True) -> None:
        """Sends EOF after the input that is queued."""
        done = self._submit(lambda feeder: feeder.end(only))
        if wait:
            done.get()

    def close_copies(self) -> None:
        """In a forked child. While it held the pipes, the ranks would get no EOF."""
        for pipe in self._pipes.copy():
            pipe.close()

    # On the starter:

    def prepare(self, number: int) -> RankInput:
        self._start_thread()
        return RankInput(number)

    def forward(self, file: IO[Any] | int | None) -> None:
        if self._forwarder:
            raise StateError("forward_stdin() has been called already")
        self._forwarder = Forwarder(sys.stdin if file is None else file, *self._start_thread(), self._warn)
        self._helpers.start("forward", self._forwarder.run)

    def is_forwarding(self) -> bool:
        return self._forwarder is not None

    def hold_forwarding(self, is_held: bool) -> None:
        if forwarder := self._forwarder:
            self._submit(lambda _: forwarder.hold(is_held))

    # On the loop:

    def open(self, rank: RankInput, descriptor: int, head: bytes) -> None:
        rank.pipe = io.FileIO(descriptor, "w")
        self._pipes.add(rank.pipe)
        self._submit(lambda feeder: feeder.open(rank, head))

    def end_unless_forwarded(self) -> None:
        if not self._forwarder:
            self.end(wait=False)

    def _on_ended(self, event: RankEnded) -> None:
        if rank := event.rank.stdin:
            self._submit(lambda feeder: feeder.close(rank))

    def _on_drained(self, event: Drained) -> None:
        self._is_closed = True
        if self._forwarder:
            self._forwarder.cancel()
        if self._thread:
            self._thread[0].end()

    def _submit(self, command: Callable[[Feeder], object]) -> Reply[None]:
        done: Reply[None] = Reply()

        def run(feeder: Feeder) -> None:
            try:
                command(feeder)
            finally:
                done.set(None)

        def pass_on() -> None:
            if self._thread and not self._is_closed:
                loop, feeder = self._thread
                loop.post(lambda: run(feeder))
            else:
                done.set(None)

        self._pump_loop.post(pass_on)
        return done

    def _start_thread(self) -> tuple[Loop, Feeder]:
        if not self._thread:
            writers = PipeWriters()
            feeder = Feeder(writers, self._warn, self._on_pipe_closed)
            loop = Loop(feeder.handle_finished_writes, writers.wake)
            self._thread = loop, feeder
            self._helpers.start("stdin", lambda: _serve(loop, feeder, writers))
            if self._is_closed:  # the close has come meanwhile, and may have missed the new thread
                loop.end()
        return self._thread

    def _on_pipe_closed(self, rank: RankInput) -> None:
        self._pipes.discard(rank.pipe)
        self._pump_loop.wake()


def _serve(loop: Loop, feeder: Feeder, writers: PipeWriters) -> None:
    threads.block_io_signals()
    loop.serve()
    feeder.close()
    writers.close()
    if loop.crash:
        raise loop.crash
