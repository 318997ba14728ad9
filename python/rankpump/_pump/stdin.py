"""The ranks' input, as the rest of the pump sees it. It passes everything to the stdin thread, where disks may block.

Commands for that thread go through the pump's loop. That keeps them in order with the adding of ranks, so a later rank
gets no earlier input. It also keeps the user's thread away from the lock that waking the stdin thread takes.
"""

import io
import itertools
import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from rankpump._model.errors import StateError
from rankpump._os.threads import Reply
from rankpump._state.pump_loop import Drained, Forked, PumpLoop
from rankpump._state.rank_input import RankInput
from rankpump._state.table import RankEnded

if TYPE_CHECKING:  # most jobs give their ranks no input, and these take 3 ms to import
    from rankpump._pump.feeder import Feeder
    from rankpump._pump.forwarder import ChooseReader, Forwarder

# A send waits for the stdin thread if it is this large, or after this many that did not. So input cannot pile up.
_LARGE_SEND, _MOST_UNCONFIRMED = 64 << 10, 64


class Stdin:
    def __init__(self, loop: PumpLoop) -> None:
        self.forwarder: Forwarder | None = None
        self._loop = loop
        self._feeder: Feeder | None = None
        self._sends = itertools.count(1)
        self._is_closed = False
        loop.subscribe(RankEnded, self._on_ended)
        loop.subscribe(Forked, self._close_copies)
        loop.subscribe(Drained, lambda _: self._close())

    def send(self, data: bytes | str, to: RankInput | None = None) -> None:
        """Queues input for one rank, or without `to` for every rank."""
        try:
            raw = data.encode() if isinstance(data, str) else data if type(data) is bytes else bytes(memoryview(data))
        except TypeError:
            raise TypeError(f"input must be bytes or text, not {data!r}") from None
        done = self._submit(lambda feeder: feeder.send(raw, to))
        if len(raw) >= _LARGE_SEND or next(self._sends) % _MOST_UNCONFIRMED == 0:
            done.get()

    def end(self, only: RankInput | None = None) -> Reply[None]:
        """Sends EOF after the input that is queued."""
        return self._submit(lambda feeder: feeder.end(only))

    def hold_forwarding(self, is_held: bool) -> None:
        if forwarder := self.forwarder:
            self._submit(lambda _: forwarder.hold(is_held))

    def prepare(self, number: int) -> RankInput:
        """Makes a new rank's input. Like `forward`, `rewind` and `open`, it runs on the starter's thread."""
        self._start_feeder()
        return RankInput(number)

    def forward(self, file: IO[Any] | int | None, choose_reader: "ChooseReader | None" = None) -> None:
        """Begins to copy a file, by default `sys.stdin`, to the ranks."""
        if self.forwarder:
            raise StateError("forward_stdin() has been called already")
        from rankpump._pump.forwarder import Forwarder

        feeder = self._start_feeder()
        forwarder = Forwarder(sys.stdin if file is None else file, feeder, choose_reader)
        feeder.start_thread("forward", forwarder.run, forwarder.release)
        self.forwarder = forwarder

    def rewind(self) -> bool:
        """Ends the forwarding and seeks back, so that it can begin afresh. False unless stdin is a regular file."""
        if not (forwarder := self.forwarder) or forwarder.start is None:
            return False
        forwarder.cancel()
        forwarder.ended.get()
        self._submit(lambda feeder: feeder.withdraw_eof()).get()
        os.lseek(sys.stdin.fileno(), forwarder.start, os.SEEK_SET)
        self.forwarder = None
        return True

    def open(self, rank: RankInput, descriptor: int, head: bytes) -> None:
        """Gives a rank's input its pipe. It waits, since forwarded input skips the loop and could overtake that."""
        rank.pipe = io.FileIO(descriptor, "w")
        self._submit(lambda feeder: feeder.open(rank, head)).get()

    def _close_copies(self, event: Forked) -> None:
        for pipe in list(self._feeder.ranks) if self._feeder else []:
            pipe.close()

    def _on_ended(self, event: RankEnded) -> None:
        if stdin := event.rank.stdin:
            self._submit(lambda feeder: feeder.close(stdin))

    def _submit(self, command: Callable[["Feeder"], object]) -> Reply[None]:
        def run(feeder: "Feeder") -> None:
            try:
                command(feeder)
            finally:
                done.set(None)

        def pass_on() -> None:
            if (feeder := self._feeder) and not self._is_closed:
                feeder.loop.post(lambda: run(feeder))
            else:
                done.set(None)

        done: Reply[None] = Reply()
        self._loop.post(pass_on)
        return done

    def _start_feeder(self) -> "Feeder":
        if not self._feeder:
            from rankpump._pump.feeder import Feeder

            self._feeder = Feeder(self._loop)
            if self._is_closed:  # the close has come meanwhile, and may have missed the new thread
                self._close()
        return self._feeder

    def _close(self) -> None:
        self._is_closed = True
        if self.forwarder:
            self.forwarder.cancel()
        if self._feeder:
            self._feeder.loop.end()
