"""One stream's way into one queue: which lines go there, and in what form."""

from rankpump._engine import interface
from rankpump._engine.python.queue import Queue
from rankpump._text.colors import ColorState
from rankpump._text.filter import LineFilter, Matcher
from rankpump._text.format import OWN_ENDINGS, fill_times, json_lines, label
from rankpump._text.framer import weight
from rankpump._text.kinds import BYTES, END, LINES, PIECE
from rankpump._text.throttle import Throttle

_LINE_START, _IN_KEPT_LINE, _IN_DROPPED_LINE = range(3)


class Route:
    def __init__(self, spec: interface.Route, queue: Queue) -> None:
        self.queue = queue
        self.form, self.tag, self.returns = spec.form, spec.tag, spec.returns
        self._is_ahead = False  # the first line of the next block has been delivered already, by `push_early`
        self.takes_lines = spec.form not in ("exact", "shown", "hidden")
        self._spec = spec
        has_filter = spec.contains or spec.exclude
        self._filter = LineFilter(Matcher(spec.contains), Matcher(spec.exclude)) if has_filter else None
        self._throttle = Throttle() if spec.throttle else None
        self._colors = ColorState() if spec.confines_colors else None
        self._position = _LINE_START  # so that a queue that drops loses whole lines of bytes too
        queue.keeps_endings |= spec.returns == "kept"
        if spec.file is not None:
            queue.attach(spec.tag, spec.file)

    def push_bytes(self, data: bytes, now: float) -> None:
        if not data:
            return
        start, stop = 0, len(data)
        if self.queue.is_dropping:
            stop = data.find(b"\n") + 1 if self._position == _IN_KEPT_LINE else 0
        elif self._position == _IN_DROPPED_LINE:
            start = data.find(b"\n") + 1 or stop
        if data.endswith(b"\n"):
            self._position = _LINE_START
        else:
            self._position = _IN_KEPT_LINE if start < stop == len(data) else _IN_DROPPED_LINE
        self.queue.count_dropped(len(data) - (stop - start))
        if start < stop:
            self.queue.is_mid_line = not data.endswith(b"\n", 0, stop)
            self.queue.push(BYTES, self._spec.tag, now, data[start:stop], stop - start)

    def push_early(self, line: bytes, kind: int, now: float) -> None:
        """Delivers a line that ends in CR before the framer does. The framer's copy of it is then skipped."""
        if not self._is_ahead:
            self.push_block(line, kind, now)
            self._is_ahead = True

    def push_block(self, text: bytes, kind: int, now: float) -> None:
        if self._is_ahead:
            self._is_ahead = False
            # If an LF came after all, the line was no redraw, and must not be thinned out.
            for block in self._throttle.finish() if self._throttle and kind == LINES else []:
                self._enqueue(*block, now)
            _, has_more, text = text.partition(b"\n")
            if not has_more:
                return
        if self._filter:
            if (chosen := self._filter.push(text, kind)) is None:
                return
            text = chosen
        for block in self._throttle.push(text, kind) if self._throttle else [(text, kind)]:
            self._enqueue(*block, now)

    def finish(self, now: float) -> None:
        for block in self._throttle.finish() if self._throttle else []:
            self._enqueue(*block, now)
        if self._spec.file is not None or not self.queue.has_writer:
            self.queue.push(END, self._spec.tag, now, b"", 0)

    def _enqueue(self, text: bytes, kind: int, now: float) -> None:
        spec, size = self._spec, weight(text, kind)
        place = spec.tag >> 1  # a console that groups by rank keeps the two streams of each together; any other has 0
        line = self.queue.open_lines.pop(place, None)
        is_continued = line is not None and line[0] is self and not self.queue.is_dropping
        if line and not is_continued:
            self.queue.push(BYTES, spec.tag, now, line[1], 0)
        if self.queue.is_dropping:
            self.queue.count_dropped(size)
            return
        if self._colors and (self._colors.sequence or b"\x1b" in text):
            text = self._colors.confine(text.decode("latin-1")).encode("latin-1")  # which keeps every byte
        if self.form in ("labelled", "text"):
            # Without a prefix, nothing would show that the next line continues a piece.
            keeps_ending = self.returns == "kept" or (kind == PIECE and not spec.prefix)
            ending = OWN_ENDINGS[kind] if keeps_ending and kind != LINES else spec.newline
            if not ending:
                self.queue.open_lines[place] = self if kind == PIECE else None, spec.newline
            text = text.decode(errors="replace").encode() if self.form == "text" and not text.isascii() else text
            text, kind = label(text, fill_times(spec.prefix or (b"",), now), spec.newline, ending, is_continued), BYTES
        elif self.form == "json":
            text, kind = json_lines(spec.prefix[0], text.decode(errors="replace"), kind, now), BYTES
        elif kind == LINES:
            text += b"\n"
        self.queue.push(kind, spec.tag, now, text, size)
