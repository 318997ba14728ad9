"""What `Lines`, `Callback` and `Handshake` hand out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import repeat, starmap
from typing import NamedTuple

from rankpump._text.kinds import BYTES, LINES, PIECE, REDRAW, UNFINISHED

_ENDS = {LINES: "\n", REDRAW: "\r", PIECE: "", UNFINISHED: "", BYTES: ""}

Split = Callable[[bytes], list[bytes]]
"""An engine's `split_lines`."""


class Origin(NamedTuple):
    """What all the lines of one read have in common. Sharing it makes a line cheap to build."""

    rank: int
    stream: str
    attempt: int
    encoding: str
    time: float = 0.0
    end: str = ""
    label: str | None = None

    def of_read(self, kind: int, time: float) -> "Origin":
        """Adds a record's time and ending to the origin of its stream."""
        return Origin(*self[:4], time, _ENDS[kind], self.label)

    def line(self, data: bytes) -> "Line":
        line = Line()
        line.data, line.rank, line._origin = data, self.rank, self
        return line


class _Output:
    """The base of lines and chunks. Loops set its slots themselves, since an `__init__` would double the cost."""

    __slots__ = ("_origin", "data", "rank")

    data: bytes
    """The bytes that the rank wrote. For a `Line`, without its ending."""
    rank: int
    """The number of its rank."""
    _origin: Origin

    @property
    def label(self) -> str:
        """The label of its rank, else the rank's number."""
        return str(self.rank) if self._origin.label is None else self._origin.label

    @property
    def stream(self) -> str:
        """Either "stdout" or "stderr"."""
        return self._origin.stream

    @property
    def time(self) -> float:
        """When it was read, in Unix seconds."""
        return self._origin.time

    @property
    def attempt(self) -> int:
        """The attempt that printed it, counted from 0. In a `Pump` it is always 0."""
        return self._origin.attempt

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and (self.data, self._origin) == (other.data, other._origin)

    def __hash__(self) -> int:
        return hash((self.data, self._origin))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rank={self.rank}, stream={self.stream!r}, data={self.data!r})"


class Chunk(_Output):
    """Some bytes of one stream, exactly as they were read."""

    __module__ = "rankpump"
    __slots__ = ()


class Line(_Output):
    """One line of a rank's output.

    A line that ends in CR comes with the next byte, or after 50 ms without one. An LF that comes later than that
    makes no line of its own. So timing can change a line's `end`, but never which lines there are.
    """

    __module__ = "rankpump"
    __slots__ = ()

    @property
    def text(self) -> str:
        """`data` in the sink's encoding, with bad bytes replaced."""
        return self.data.decode(self._origin.encoding, "replace")

    @property
    def end(self) -> str:
        r"""What ended the line.

        - "\n": an LF. Any CRs just before the LF belong to the ending.
        - "\r": a lone CR, so the line is a redraw, as of a progress bar. Empty redraws are skipped.
        - "": nothing. It is a stream's unfinished last line, or a piece of a line that is longer than `max_line`.

        No piece splits a UTF-8 character.
        """
        return self._origin.end


class Block:
    """The lines of one record. Any thread may `pop` them, and no line goes to two."""

    __slots__ = ("_data", "_split", "_splits", "origin")

    def __init__(self, stream: Origin, kind: int, time: float, data: bytes, split: Split) -> None:
        self.origin = stream.of_read(kind, time)
        self._data, self._split = data, split
        self._splits: list[list[bytes]] = [] if kind == LINES else [[data]]

    @property
    def lines(self) -> list[bytes]:
        """The lines that are left, the next one last. They are split this late, to be used while in the cache."""
        if not self._splits:
            self._splits.append(self._split(self._data))
        return self._splits[0]  # if two threads have split it at once, both use the first

    def popping(self) -> Iterator[tuple[Line, bytes]]:
        """Pairs of a blank `Line` and the next line's data. It raises `IndexError` when none is left.

        Python can raise `KeyboardInterrupt` after any call in a loop's body, and would then lose the line in hand. So
        the calls are made here, inside the iterator, and the loop's body needs none. `for line, line.data in` stores
        the second of each pair in the first.
        """
        return zip(starmap(Line, repeat(())), starmap(self.lines.pop, repeat(())), strict=False)

    def __iter__(self) -> Iterator[Line]:
        line: Line
        origin, rank = self.origin, self.origin.rank
        with suppress(IndexError):
            for line, line.data in self.popping():
                line.rank, line._origin = rank, origin
                yield line
