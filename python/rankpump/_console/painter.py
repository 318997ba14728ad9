"""Painters write a console's output from Python, each on its own thread, where the engine cannot."""

import codecs

from rankpump._console.blocks import Blocks
from rankpump._console.destination import Destination
from rankpump._console.writer import Writer
from rankpump._engine.interface import Record
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.consumer import Consumer
from rankpump._state.facts import StreamFacts
from rankpump._text.kinds import END, MESSAGE
from rankpump._util import memory, threads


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
        memory.keep_freed()
        if self._destination.descriptor is not None:
            threads.block_io_signals()

    def progress(self) -> object:
        return self._writer.written

    def give_up(self) -> int:
        self._writer.is_cancelled = True
        return self.undelivered_bytes

    def close(self) -> None:
        self._writer.close()


class RawPainter(Painter):
    """Passes output on as it comes."""

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess) -> None:
        super().__init__(destination, encoding, pump)
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._decoders[stream.key] = codecs.getincrementaldecoder(self._encoding)("replace")

    def withdraw(self, tag: int) -> None:
        self._decoders.pop(tag, None)

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, _, data in records:
            if not self._destination.is_text:
                self._writer.write_bytes(data)
            elif kind == MESSAGE:
                self._writer.write(data.decode())
            else:
                self._writer.write(self._decoders[tag].decode(data, kind == END), as_is=True)
            if kind == END:
                self.withdraw(tag)
            elif kind != MESSAGE:
                self.undelivered_bytes -= len(data)


class GroupPainter(Painter):
    """Gets lines that the engine has labelled, and writes each rank's as one block when its streams have ended."""

    gets_labelled_lines = True

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess, disk_limit: int) -> None:
        super().__init__(destination, encoding, pump)
        self._blocks = Blocks(self._writer.write_bytes, disk_limit)
        self._streams: dict[int, StreamFacts] = {}  # by tag

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._streams[stream.key] = stream

    def withdraw(self, tag: int) -> None:
        self._streams.pop(tag, None)

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, _, data in records:
            if kind == MESSAGE:
                self._writer.write(data.decode())
            elif kind != END:
                self._blocks.add(tag >> 1, data)  # a rank's two tags differ in the last bit
                self.undelivered_bytes -= len(data)
            elif self._streams.pop(tag).sibling_key not in self._streams:
                self._blocks.show(tag >> 1)

    def give_up(self) -> int:
        return super().give_up() + self._blocks.held
