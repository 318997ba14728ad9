"""Takes a console's records on its own thread, and turns them into what its destination gets."""

from __future__ import annotations

import codecs
import time
from typing import TYPE_CHECKING

from rankpump._engine.interface import END, LINES, MESSAGE, Record
from rankpump._sinks.console.arrange import Arrangement, Speaker
from rankpump._sinks.console.writer import Writer
from rankpump._sinks.queue import Consumer
from rankpump._terminal.colors import ColorState, paint_prefix
from rankpump._terminal.emulator import Emulator
from rankpump._terminal.screen import LiveRow, screen_for
from rankpump._util import threads
from rankpump._util.escapes import COLOR, width

if TYPE_CHECKING:
    from rankpump._pump.table import RankState, Stream
    from rankpump._sinks.console.destination import Destination
    from rankpump._sinks.console.sink import Console

_FRAME_TIME = 0.04  # live rows alone are redrawn no more often than this
_WORTH_A_WRITE = 1 << 20


class _Writing(Consumer):
    def __init__(self, destination: Destination, encoding: str) -> None:
        self._destination, self._encoding = destination, encoding
        self._writer = Writer(destination, encoding)

    def begin(self) -> None:
        if self._destination.descriptor is not None:
            threads.block_io_signals()

    def give_up(self) -> int:
        self._writer.is_cancelled = True
        return self.in_hand

    def close(self) -> None:
        self._writer.close()


class RawPainter(_Writing):
    def __init__(self, destination: Destination, encoding: str) -> None:
        super().__init__(destination, encoding)
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}

    def admit(self, stream: Stream, prefix: tuple[str, ...]) -> None:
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
                self.in_hand -= len(data)


class _Voice:
    """One stream. On a terminal it comes as bytes, for its emulator; elsewhere as lines."""

    def __init__(
        self, member: RankState, speaker: Speaker, emulator: Emulator | None, colors: ColorState | None
    ) -> None:
        self.member, self.speaker, self.emulator, self.colors = member, speaker, emulator, colors
        self.sibling: _Voice | None = None  # the rank's other stream, while it is open
        self.when = 0.0


class Painter(_Writing):
    def __init__(self, destination: Destination, console: Console, has_color: bool, max_line: int) -> None:
        super().__init__(destination, console._selection.encoding)
        self._selection, self._has_color, self._max_line = console._selection, has_color, max_line
        self._shows_live = not console._group
        self._screen = screen_for(destination)
        self._voices: dict[int, _Voice] = {}  # by tag
        self._unsettled: dict[_Voice, Emulator] = {}  # those whose emulators have rows
        self._output: list[str] = []
        self._output_size = 0
        self._next_frame = 0.0
        self._frame_is_owed = False
        self._arrangement = Arrangement(self._show)
        if console._fold:
            from rankpump._sinks.console.fold import Fold

            self._arrangement = Fold(self._show)
        elif console._group:
            from rankpump._sinks.console.group import Group

            self._arrangement = Group(self._show, console._spill_limit)

    def admit(self, stream: Stream, prefix: tuple[str, ...]) -> None:
        member = stream.member
        prefix = paint_prefix(prefix, member.number) if self._has_color else prefix
        voice = self._voices[stream.key] = _Voice(
            member,
            Speaker(member.number, stream.name, member.attempt.number, prefix),
            Emulator(self._encoding, self._max_line) if self._screen else None,
            ColorState() if self._has_color else None,
        )
        for other in member.streams.values():
            if other is not stream and (sibling := self._voices.get(other.key)):
                voice.sibling, sibling.sibling = sibling, voice

    def withdraw(self, tag: int) -> None:
        self._voices.pop(tag, None)

    def begin(self) -> None:
        super().begin()
        if self._screen:
            self._screen.attach(self._writer)

    def deliver(self, records: list[Record]) -> None:
        now = time.monotonic()
        for kind, tag, when, data in records:
            if kind == MESSAGE:
                self._arrangement.release(everything=True)
                self._show(data.decode())
                self._next_frame = 0.0
            elif kind == END:
                self._end(self._voices.pop(tag))
            else:
                self._hear(self._voices[tag], kind, when, data, now)
        for voice, emulator in list(self._unsettled.items()):
            self._add(voice, emulator.settle(now))
            if voice.member.inlet and self._screen:
                room = self._screen.size()[0] - 1 - width(voice.speaker.prefix(voice.when))
                self._add(voice, emulator.wrap_prompt(room, now))
            if not emulator.has_rows():
                del self._unsettled[voice]
        self._arrangement.release(everything=False)
        self._frame_is_owed = not self._output and now < self._next_frame
        if not self._frame_is_owed:
            self._write()

    def patience(self) -> float | None:
        now = time.monotonic()
        times = [self._arrangement.next_due(), self._next_frame if self._frame_is_owed else None]
        times += (emulator.next_change(self._next_frame - _FRAME_TIME) for emulator in self._unsettled.values())
        due = min((time for time in times if time is not None), default=None)
        return None if due is None else max(0.005, due - now)

    def give_up(self) -> int:
        return super().give_up() + self._arrangement.held

    def close(self) -> None:
        try:
            if self._screen:
                self._screen.detach(self._writer)
                if self._writer.is_cancelled:
                    self._writer.write_if_ready("\x18\x1b[0m\n")  # cancels a sequence that the cut left open
        finally:
            super().close()

    def _hear(self, voice: _Voice, kind: int, when: float, data: bytes, now: float) -> None:
        voice.when = when
        if not voice.emulator:
            block = (data[:-1] if kind == LINES else data).decode(self._encoding, self._writer.errors)
            self._arrangement.add(voice.speaker, voice.colors.contain(block) if voice.colors else block, when)
            return
        blocks = voice.emulator.feed(data, now)
        if blocks and (sibling := voice.sibling) and sibling.emulator:
            self._add(sibling, sibling.emulator.settle(now, at_once=True))  # a bar that ended before this line
        self._add(voice, blocks)
        if voice.emulator.has_rows():
            self._unsettled[voice] = voice.emulator

    def _end(self, voice: _Voice) -> None:
        if voice.emulator:
            self._add(voice, voice.emulator.end())
            self._unsettled.pop(voice, None)
        if voice.sibling:
            voice.sibling.sibling = None
        else:
            self._arrangement.end_rank(voice.speaker)

    def _add(self, voice: _Voice, blocks: list[str]) -> None:
        if self._selection.contains or self._selection.exclude:
            blocks = [line for block in blocks for line in block.split("\n") if self._wants(line)]
        if blocks:
            self._arrangement.add(voice.speaker, "\n".join(blocks), voice.when)

    def _wants(self, line: str) -> bool:
        return self._selection.wants(COLOR.sub("", line))

    def _show(self, text: str) -> None:
        if text:
            self._output.append(text)
            self._output_size += len(text)
            if self._output_size > _WORTH_A_WRITE:
                self._write()

    def _write(self) -> None:
        text, self._output, self._output_size = "".join(self._output), [], 0
        now = time.monotonic()
        self._next_frame = now + _FRAME_TIME
        if not self._screen:
            self._writer.write(text)
            return
        rows = [
            LiveRow(voice.speaker[:2], voice.speaker.prefix(voice.when), row.line(), row, bool(voice.member.inlet))
            for voice, emulator in self._unsettled.items()
            for row in emulator.live_rows(now)
            if self._shows_live and self._wants(row.text)
        ]
        self._screen.draw(self._writer, text, rows)
