"""Painters write a console's output from Python, each on its own thread, where the engine cannot."""

from rankpump._console.destination import Destination
from rankpump._console.writer import Writer
from rankpump._os import threads
from rankpump._os.host import keep_freed_memory
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.queue import Consumer
from rankpump._state.rank_state import StreamFacts


class Painter(Consumer):
    """Writes one console's output to one destination."""

    rank_with_input: tuple[int, int] | None = None
    """An attempt and a rank's number. No filter hides that rank. The pump's loop sets it."""

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess) -> None:
        self._destination, self._encoding = destination, encoding
        self._writer = Writer(destination, encoding, pump.engine)
        self.draws_on_terminal = destination.terminal is not None

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        raise NotImplementedError

    def withdraw(self, tag: int) -> None:
        raise NotImplementedError

    def begin(self) -> None:
        keep_freed_memory()
        if self._destination.descriptor is not None:
            threads.block_io_signals()

    def progress(self) -> object:
        return self._writer.written

    def give_up(self) -> int:
        self._writer.is_cancelled = True
        return self.undelivered_bytes

    def close(self) -> None:
        self._writer.close()
