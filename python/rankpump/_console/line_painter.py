"""A console's lines, where the engine cannot label them: on a terminal, folded, or in another encoding."""

import functools
import re
import time

from rankpump._console.arrange import Arrangement, Folded, Group, RankCount, Speaker
from rankpump._console.emulator import Emulator, Piece
from rankpump._console.options import ConsoleOptions
from rankpump._console.painters import Painter
from rankpump._console.screen import LiveRow, screen_of
from rankpump._engine.interface import Record
from rankpump._sinks.base import PumpAccess
from rankpump._sinks.destination import Destination
from rankpump._state.rank_state import StreamFacts
from rankpump._text.colors import ColorState
from rankpump._text.escapes import COLOR, width
from rankpump._text.filter import LineFilter
from rankpump._text.kinds import END, LINES, MESSAGE, PIECE, REDRAW

_TIDY_UP = "\x18\x1b[0m\n\x1b[J"  # cancels a sequence that a cut has left open, and erases the live rows
_FRAME_TIME = 0.04  # live rows alone are redrawn no more often than this
_MOST_WITHHELD = 10
_PDB_PLACE = re.compile(r"> .*\(\d+\).*\(\)")
_EMULATED_TAIL = 8 << 10  # this much of a read always goes through the emulator, as the rank may yet move up to it
_WORTH_A_WRITE = 1 << 20  # this much text is written at once, without waiting for the end of its batch


class _ShownStream:
    """What is kept of one stream. On a terminal it comes as bytes, for its emulator, and elsewhere as lines."""

    def __init__(self, speaker: Speaker, has_stdin: bool, emulator: Emulator | None, colors: ColorState | None) -> None:
        self.speaker, self.has_stdin, self.emulator, self.colors = speaker, has_stdin, emulator, colors
        self.sibling: _ShownStream | None = None  # the rank's other stream, while it is open
        self.margin = width(speaker.prefix(time.time()))
        self.when = 0.0  # the time of its last read
        self.is_selected = True  # otherwise it is here only in case its rank gets the input
        self.filter: LineFilter | None = None
        self.withheld: list[str] = []  # the last lines that were hidden, if none has been shown since


class LinePainter(Painter[_ShownStream]):
    """Shows lines behind their prefixes: in colour, folded or grouped, and on a terminal with live rows."""

    def __init__(
        self,
        destination: Destination,
        options: ConsoleOptions,
        has_color: bool,
        filters: bool,
        pump: PumpAccess,
        disk_limit: int,
    ) -> None:
        """Unless it `filters` the lines itself, it gets only those that are wanted."""
        super().__init__(destination, options.selection.encoding, pump)
        self._selection, self._has_color, self._max_line = options.selection, has_color, pump.max_line
        self._engine, self._rank_count = pump.engine, RankCount(pump.table)
        is_direct = (
            destination.descriptor is not None and self._encoding == (destination.encoding or "utf-8") == "utf-8"
        )
        self._passes_floods = is_direct and not (options.fold or options.group or self._selection.has_filter)
        self._follows_prompts, self._filters = options.follows_prompts, filters and self._selection.has_filter
        self._unhidden: tuple[int, int] | None = None  # `rank_with_input`, as this thread last saw it
        self._shows_live = not options.group
        self._may_retract = options.is_only_writer and not options.group
        self._held_in_rows = 0  # of earlier batches; it is lost if the console is given up on
        terminal = destination.terminal
        self._screen = None if terminal is None else screen_of(destination.identity, terminal)
        self._unsettled: dict[_ShownStream, Emulator] = {}  # the streams with rows that may still change
        self._output: list[str] = []
        self._output_size = self._columns = 0
        self._next_frame = 0.0
        self._frame_is_owed = False
        self._arrangement = Arrangement(self._show)
        if options.fold:
            self._arrangement = Folded(self._show, pump.engine.new_fold(), self._rank_count.of)
        elif options.group:
            self._arrangement = Group(self._show, disk_limit)

    def admit(self, stream: StreamFacts, prefix: tuple[str, ...], is_selected: bool) -> None:
        rank = stream.rank
        holds_first_frames = not (self._may_retract or rank.has_stdin)  # a prompt must not wait behind them
        shown = self._streams[stream.key] = _ShownStream(
            Speaker(rank.number, stream.name, rank.attempt, prefix),
            rank.has_stdin,
            Emulator(self._encoding, self._max_line, holds_first_frames, rank.has_pty) if self._screen else None,
            ColorState() if self._has_color else None,
        )
        shown.is_selected = is_selected
        shown.filter = self._selection.new_filter() if self._filters else None
        if sibling := self._streams.get(stream.sibling_key):
            shown.sibling, sibling.sibling = sibling, shown
        else:
            self._rank_count.add(rank.attempt)

    def begin(self) -> None:
        super().begin()
        if self._screen:
            self._screen.attach(self._writer)

    def deliver(self, records: list[Record]) -> None:
        now, self._columns = time.monotonic(), self._screen.size()[0] if self._screen else 0
        for kind, tag, when, data in records:
            if self._writer.is_cancelled:
                return
            if kind == MESSAGE:
                for shown, emulator in self._unsettled.items() if data else ():  # rows that ended before the message
                    self._add(shown, emulator.settle(now, at_once=True))
                self._arrangement.say(data.decode())
                if not data:
                    self._follow_input()
                self._next_frame = 0.0
            elif kind == END:
                self._end(self._streams.pop(tag))
            else:
                self._take_output(self._streams[tag], kind, when, data, now)
        for shown, emulator in list(self._unsettled.items()):
            self._add(shown, emulator.settle(now))
            if shown.has_stdin:
                self._add(shown, emulator.wrap_prompt(self._columns - 1 - shown.margin, now))
            if not emulator.has_rows():
                del self._unsettled[shown]
        self._arrangement.release(everything=False)
        self._frame_is_owed = not self._output and now < self._next_frame
        if not self._frame_is_owed:
            self._write()
        self._held_in_rows = sum(emulator.held() for emulator in self._unsettled.values())

    def next_timeout(self) -> float | None:
        now = time.monotonic()
        times = [self._arrangement.next_due, self._next_frame if self._frame_is_owed else None]
        times += (emulator.next_change(self._next_frame - _FRAME_TIME) for emulator in self._unsettled.values())
        due = min((time for time in times if time is not None), default=None)
        return None if due is None else max(0.005, due - now)

    def give_up(self) -> int:
        return super().give_up() + self._arrangement.held() + self._held_in_rows

    def close(self) -> None:
        try:
            if self._screen:
                self._screen.detach(self._writer)
                if self._writer.is_cancelled:
                    self._writer.write_if_ready(_TIDY_UP)
        finally:
            super().close()

    def _take_output(self, shown: _ShownStream, kind: int, when: float, data: bytes, now: float) -> None:
        shown.when = when
        if not shown.emulator:
            block = (data[:-1] if kind == LINES else data).decode(self._encoding, self._writer.errors)
            block = shown.colors.confine(block) if shown.colors else block
            if self._follows_prompts:
                self._add(shown, [Piece(block) if kind == PIECE else block])
            else:  # the engine has filtered it
                self._arrangement.add(shown.speaker, block, when, kind == PIECE)
            return
        data = data + b"\r" if kind == REDRAW else data  # it has come through a transform, as a line
        is_plain = self._engine.is_plain(data) and (self._encoding == "utf-8" or data.isascii())
        if is_plain and self._passes_floods and shown.is_selected and len(data) > 2 * _EMULATED_TAIL:
            data = self._pass_flood(shown, shown.emulator, data, now)
        self._emulate(shown, shown.emulator, data, now, is_plain)

    def _pass_flood(self, shown: _ShownStream, emulator: Emulator, data: bytes, now: float) -> bytes:
        """The middle of a large, plain read needs no emulator, so the engine labels it. Returns what is left."""
        start, end = data.find(b"\n") + 1, data.rfind(b"\n", 0, -_EMULATED_TAIL)
        if end < start:
            return data
        self._emulate(shown, emulator, data[:start], now, is_plain=True)  # the first line may complete a live row
        if not (self._screen and emulator.begin_bypass()):
            return data[start:]
        prefix, newline = shown.speaker.prefix(shown.when).encode(errors="replace"), self._destination.newline.encode()
        self._screen.write_flood(self._writer, self._take_text(), self._engine.label(data[start:end], prefix, newline))
        return data[end + 1 :]

    def _emulate(self, shown: _ShownStream, emulator: Emulator, data: bytes, now: float, is_plain: bool) -> None:
        if is_plain and (block := emulator.feed_whole_lines(data)):
            blocks = [block]
        else:
            blocks = emulator.feed(data, now, self._columns - shown.margin, is_plain)
            self._retract(shown, emulator.take_recalled())
            if emulator.has_rows():
                self._unsettled[shown] = emulator
        if blocks and (sibling := shown.sibling) in self._unsettled:  # a bar that ended before this line goes first
            self._add(sibling, self._unsettled[sibling].settle(now, at_once=True))
        self._add(shown, blocks)

    def _end(self, shown: _ShownStream) -> None:
        if shown.emulator:
            size, blocks = shown.emulator.held(), shown.emulator.end()
            self._retract(shown, shown.emulator.take_recalled())
            self._add(shown, blocks)
            if not self._output:  # its rows were long enough to be written at once
                self._held_in_rows = max(0, self._held_in_rows - size)
            self._unsettled.pop(shown, None)
        if shown.sibling:
            shown.sibling.sibling = None
        else:
            self._arrangement.end_rank(shown.speaker)

    def _add(self, shown: _ShownStream, blocks: list[str]) -> None:
        if blocks and (shown.filter or not shown.is_selected):
            blocks = self._choose(shown, blocks)
        if blocks:
            is_piece = isinstance(blocks[-1], Piece) and not self._screen  # live rows need a row of their own
            self._arrangement.add(shown.speaker, "\n".join(blocks), shown.when, is_piece)

    def _choose(self, shown: _ShownStream, blocks: list[str]) -> list[str]:
        """Returns the lines to show, and remembers the last of the others for a prompt."""
        lines = [line for block in blocks for line in ([block] if isinstance(block, Piece) else block.split("\n"))]
        has_input, chosen = self._has_input(shown), []
        for line in lines if shown.is_selected or has_input else lines[-_MOST_WITHHELD:]:
            kept = self._filtered(shown, line) if shown.is_selected else None
            if has_input:
                kept = line
            if kept is not None:
                chosen.append(kept)
                shown.withheld.clear()
            elif self._follows_prompts:
                shown.withheld.append(line)
        del shown.withheld[:-_MOST_WITHHELD]
        return chosen

    def _filtered(self, shown: _ShownStream, line: str) -> str | None:
        """What the stream's filter leaves of its next line: all, only the ending, or None."""
        if not shown.filter:
            return line
        data = self._as_written(line)
        kept = shown.filter.push(data, PIECE if isinstance(line, Piece) else LINES)
        return None if kept is None else line if kept == data else ""

    def _follow_input(self) -> None:
        """Shows what led up to a hidden rank's prompt. At a breakpoint it starts at pdb's `> file(line)`."""
        if self._unhidden != (rank := self.rank_with_input):
            self._unhidden = rank
            for shown in filter(self._has_input, list(self._streams.values())):
                places = [at for at, line in enumerate(shown.withheld) if _PDB_PLACE.match(COLOR.sub("", line))]
                self._add(shown, shown.withheld[max(places, default=0) :])
                shown.withheld.clear()
            self._arrangement.release(everything=True)

    def _has_input(self, shown: _ShownStream) -> bool:
        return self._unhidden == (shown.speaker.attempt, shown.speaker.rank)

    def _retract(self, shown: _ShownStream, lines: list[str]) -> None:
        if lines and self._screen and self._may_retract:
            self._arrangement.release(everything=True)
            self._write()
            tests = (functools.partial(shown.speaker.has_labelled, line) for line in lines if self._wants(shown, line))
            self._screen.retract(self._writer, list(tests))
            self._next_frame = 0.0

    def _wants(self, shown: _ShownStream, line: str) -> bool:
        if self._has_input(shown):
            return True
        return shown.is_selected and (not shown.filter or shown.filter.wants(self._as_written(line)))

    def _as_written(self, line: str) -> bytes:
        """Encodes a line again, since filters work on the rank's bytes."""
        return line.encode(self._encoding.removesuffix("-sig"), "ignore")

    def _show(self, text: str) -> None:
        if text:
            self._output.append(text)
            self._output_size += len(text)
            if self._output_size > _WORTH_A_WRITE:
                self._write()

    def _take_text(self) -> str:
        text, self._output, self._output_size = "".join(self._output), [], 0
        return text

    def _write(self) -> None:
        text, now = self._take_text(), time.monotonic()
        self._next_frame = now + _FRAME_TIME
        if not self._screen:
            self._writer.write(text)
            return
        rows = [
            LiveRow(
                shown.speaker[:2],
                shown.speaker.prefix(shown.when),
                row.end_of_line(),
                row,
                row is emulator.prompt(),
                self._has_input(shown) if self._follows_prompts else shown.has_stdin,
            )
            for shown, emulator in self._unsettled.items()
            for row in emulator.live_rows(now)
            if self._shows_live and self._wants(shown, row.end_of_line())
        ]
        self._screen.draw(self._writer, text, rows)
