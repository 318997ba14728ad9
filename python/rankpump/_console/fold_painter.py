"""Folds lines as bytes, for a file or a pipe. The engine has filtered and coloured them already."""

import time

from rankpump._console.arrange import Folding, RankCount, Speaker
from rankpump._console.destination import Destination
from rankpump._console.painter import Painter
from rankpump._engine.interface import Record
from rankpump._sinks.base import PumpAccess
from rankpump._state.facts import StreamFacts
from rankpump._text.kinds import END, MESSAGE


class FoldPainter(Painter):
    """Gets whole lines in the destination's encoding, with no prefix."""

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
