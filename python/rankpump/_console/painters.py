"""The painters that need no emulator, and the choice among all painters."""

import codecs
import time

from rankpump._console.arrange import Folding, RankCount, Speaker
from rankpump._console.blocks import Blocks
from rankpump._console.destination import ConsoleOptions, Destination
from rankpump._console.line_painter import LinePainter
from rankpump._console.painter import Painter
from rankpump._engine.interface import Record
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.queue import QueueSpec
from rankpump._state.rank_state import StreamFacts
from rankpump._text.kinds import END, MESSAGE


def choose_painter(
    destination: Destination,
    options: ConsoleOptions,
    pump: PumpAccess,
    is_labelled: bool,
    has_color: bool,
    spec: QueueSpec,
) -> Painter:
    """If `is_labelled`, the engine filters and colours the lines for it."""
    encoding = options.selection.encoding
    if is_labelled and options.fold:
        return FoldPainter(destination, encoding, pump)
    if is_labelled:
        return GroupPainter(destination, encoding, pump, spec.spill_limit)
    if options.raw:
        return RawPainter(destination, encoding, pump)
    return LinePainter(destination, options, has_color, pump, spec.spill_limit)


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


class FoldPainter(Painter):
    """Folds lines as bytes, for a file or a pipe. It gets them in the destination's encoding, with no prefix."""

    gets_labelled_lines = True

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess) -> None:
        super().__init__(destination, encoding, pump)
        self._rank_count = RankCount(pump.table)
        self._folding = Folding(self._show, pump.engine.new_fold(), self._rank_count.of)
        self._speakers: dict[int, Speaker] = {}  # by tag

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._speakers[stream.key] = Speaker(stream.rank.number, stream.name, stream.rank.attempt, prefix)
        if stream.sibling_key not in self._speakers:
            self._rank_count.add(stream.rank.attempt)

    def withdraw(self, tag: int) -> None:
        self._speakers.pop(tag, None)

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, when, data in records:
            if kind == MESSAGE:
                self._folding.release(everything=True)
                self._writer.write(data.decode())
            elif kind == END:
                self.withdraw(tag)
            else:
                speaker = self._speakers[tag]
                self._folding.add(speaker, self._writer.encode(speaker.prefix(when)), data[:-1], when)
        self._folding.release(everything=False)

    def next_timeout(self) -> float | None:
        due = self._folding.next_due
        return None if due is None else max(0.005, due - time.monotonic())

    def give_up(self) -> int:
        return super().give_up() + self._folding.held

    def _show(self, lines: bytes) -> None:
        newline = self._destination.newline
        self._writer.write_bytes(lines if newline == "\n" else lines.replace(b"\n", newline.encode()))
