"""A sink's `transform`: the user's function, which changes or drops each line."""

from collections.abc import Callable

from rankpump._engine.interface import Record
from rankpump._sinks.line import Line, Origin
from rankpump._text.kinds import END, LINES, MESSAGE
from rankpump._util import checks

Transform = Callable[[Line], str | None]


class Transformer:
    """Transforms one queue's records, on the thread that takes them. Any thread may call `give_up`."""

    def __init__(self, function: Transform, origins: dict[int, Origin]) -> None:
        self.error: BaseException | None = None  # what the function has raised; it is not called again
        self.bytes_left = 0  # of the records in hand, from the line that the function has now
        self._function, self._origins = function, origins
        self._is_given_up = False

    def __call__(self, records: list[Record]) -> list[Record]:
        """After an error, it gives the lines that came before that."""
        self.bytes_left = sum(len(data) for kind, _, _, data in records if kind != MESSAGE)
        changed: list[Record] = []
        for record in records:
            kind, tag, time, data = record
            if kind == END:
                del self._origins[tag]
            if kind in (END, MESSAGE):
                changed.append(record)
            elif texts := self._transform(self._origins[tag].of_read(kind, time), data, kind == LINES):
                # A new text may have several lines. Only its last has the ending of the old one.
                whole, newline, last = (b"\n".join(texts) + b"\n" * (kind == LINES)).rpartition(b"\n")
                changed += [(LINES, tag, time, whole + newline)] * bool(newline)
                changed += [(kind, tag, time, last)] * (kind != LINES)
            if self.error or self._is_given_up:
                break
        return changed

    def give_up(self) -> int:
        """Stops at the next line, and says how many bytes that loses."""
        self._is_given_up = True
        return self.bytes_left

    def _transform(self, origin: Origin, block: bytes, has_newlines: bool) -> list[bytes]:
        texts, encoding = [], origin.encoding.removesuffix("-sig")
        try:
            for data in block[:-1].split(b"\n") if has_newlines else [block]:
                line = origin.line(data.rstrip(b"\r"))  # a log file's lines have kept their CRs
                text = self._function(line)
                if self._is_given_up:
                    break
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
