"""A sink's `transform`: the user's function, which changes or drops each line."""

from collections.abc import Callable

from rankpump._engine.interface import Record
from rankpump._sinks.line import Line, Origin
from rankpump._text.kinds import END, LINES, MESSAGE, PIECE
from rankpump._util import checks

Transform = Callable[[Line], str | None]


class Transformer:
    """Transforms one queue's records, on the thread that takes them. Any thread may call `give_up`."""

    def __init__(self, function: Transform, origins: dict[int, Origin]) -> None:
        self.error: BaseException | None = None  # what the function has raised; it is not called again
        self.batch_size = 0  # of the present batch, as the ranks wrote it
        self.bytes_left = 0  # the part of that which is not transformed yet
        self._function, self._origins = function, origins
        self._is_given_up = False
        self._in_long_line: set[int] = set()  # the tags of the streams whose last kept line was a piece

    def __call__(self, records: list[Record]) -> list[Record]:
        """After an error, it gives the lines that came before that."""
        self.batch_size = self.bytes_left = sum(len(data) for kind, _, _, data in records if kind != MESSAGE)
        changed: list[Record] = []
        for record in records:
            kind, tag, time, data = record
            if kind == END:
                del self._origins[tag]
                self._in_long_line.discard(tag)
            if kind in (END, MESSAGE):
                changed.append(record)
            else:
                texts = self._transform(self._origins[tag].of_read(kind, time), data, kind, tag)
                changed += _records_of(texts, record)
                if kind == PIECE and texts:
                    self._in_long_line.add(tag)
            if self.error or self._is_given_up:
                break
        return changed

    def give_up(self) -> int:
        """Stops at the next line, and says how many bytes that loses."""
        self._is_given_up = True
        return self.bytes_left

    def _transform(self, origin: Origin, block: bytes, kind: int, tag: int) -> list[bytes]:
        texts, encoding = [], origin.encoding.removesuffix("-sig")
        has_newlines, is_piece = kind == LINES, kind == PIECE
        try:
            for data in block[:-1].split(b"\n") if has_newlines else [block]:
                line = origin.line(data.rstrip(b"\r"))  # a log file's lines have kept their CRs
                text = self._function(line)
                if self._is_given_up:
                    break
                if tag in self._in_long_line and not is_piece:
                    self._in_long_line.remove(tag)
                    text = "" if text is None else text  # the pieces that were kept still need their ending
                if isinstance(text, str):
                    is_same = text == line.text  # then bytes that are not valid text stay as they were
                    texts.append(data if is_same else text.encode(encoding, "replace") + data[len(line.data) :])
                elif text is not None:
                    checks.has_run("transform", text)
                    raise TypeError(f"transform must return a string or None, not {text!r}")
                self.bytes_left -= len(data) + has_newlines
        except BaseException as error:
            self.error = error
        return texts


def _records_of(texts: list[bytes], old: Record) -> list[Record]:
    """A new text may have several lines. Only its last gets the ending of the old line."""
    kind, tag, time, _ = old
    if not texts:
        return []
    if kind == LINES:
        return [(LINES, tag, time, b"\n".join(texts) + b"\n")]
    whole, newline, last = texts[0].rpartition(b"\n")
    return [(LINES, tag, time, whole + newline), (kind, tag, time, last)] if newline else [(kind, tag, time, last)]
