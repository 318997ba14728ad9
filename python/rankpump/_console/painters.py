"""Painters write a console's output from Python, where the engine cannot. These are the ones with no emulator."""

import codecs
import time
from typing import Generic, TypeVar

from rankpump._console.arrange import Folded, RankCount, Speaker
from rankpump._console.blocks import Blocks
from rankpump._engine.interface import Record
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.destination import Destination
from rankpump._sinks.writer import WritingConsumer
from rankpump._state.rank_state import StreamFacts
from rankpump._text.kinds import END, MESSAGE

_Stream = TypeVar("_Stream")


class Painter(WritingConsumer, Generic[_Stream]):
    """Writes one console's output to one destination. `_Stream` is what it remembers of each stream."""

    rank_with_input: tuple[int, int] | None = None
    """An attempt and a rank's number. No filter hides that rank. The pump's loop sets it."""

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess) -> None:
        super().__init__(destination, encoding, pump.engine)
        self._streams: dict[int, _Stream] = {}  # by tag

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        raise NotImplementedError

    def withdraw(self, tag: int) -> None:
        self._streams.pop(tag, None)


class RawPainter(Painter[codecs.IncrementalDecoder]):
    """Passes output on as it comes."""

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._streams[stream.key] = codecs.getincrementaldecoder(self._encoding)("replace")

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, _, data in records:
            if not self._destination.is_text:
                self._writer.write_bytes(data)
            elif kind == MESSAGE:
                self._writer.write(data.decode())
            else:
                self._writer.write(self._streams[tag].decode(data, kind == END), as_is=True)
            if kind == END:
                self.withdraw(tag)
            elif kind != MESSAGE:
                self.undelivered_bytes -= len(data)


class GroupPainter(Painter[StreamFacts]):
    """Gets lines that the engine has labelled, and writes each rank's as one block when its streams have ended."""

    gets_labelled_lines = True

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess, disk_limit: int) -> None:
        super().__init__(destination, encoding, pump)
        self._blocks = Blocks(self._writer.write_bytes, disk_limit)

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._streams[stream.key] = stream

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


class FoldPainter(Painter[Speaker]):
    """Folds lines as bytes, for a file or a pipe. It gets them in the destination's encoding, with no prefix."""

    gets_labelled_lines = True

    def __init__(self, destination: Destination, encoding: str, pump: PumpAccess) -> None:
        super().__init__(destination, encoding, pump)
        self._rank_count = RankCount(pump.table)
        self._folding = Folded(self._writer.write, pump.engine.new_fold(), self._rank_count.of)
        self._folding.show_encoded = self._show

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        self._streams[stream.key] = Speaker(stream.rank.number, stream.name, stream.rank.attempt, prefix)
        if stream.sibling_key not in self._streams:
            self._rank_count.add(stream.rank.attempt)

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, when, data in records:
            if kind == MESSAGE:
                self._folding.say(data.decode())
            elif kind == END:
                self.withdraw(tag)
            else:
                speaker = self._streams[tag]
                self._folding.add_encoded(speaker, self._writer.encode(speaker.prefix(when)), data[:-1], when)
        self._folding.release(everything=False)

    def next_timeout(self) -> float | None:
        due = self._folding.next_due
        return None if due is None else max(0.005, due - time.monotonic())

    def give_up(self) -> int:
        return super().give_up() + self._folding.held()

    def _show(self, lines: bytes) -> None:
        newline = self._destination.newline
        self._writer.write_bytes(lines if newline == "\n" else lines.replace(b"\n", newline.encode()))
