"""Which ranks, streams and lines a sink wants."""

import codecs
import re
from collections.abc import Callable, Iterable
from typing import Any

from rankpump._engine.interface import LINES, PIECE, REDRAW, Record, Route
from rankpump._results.names import Rank
from rankpump._sinks.host import STREAMS, Stream
from rankpump._util import checks
from rankpump._util.ranges import MOST_NUMBERS

Ranks = int | str | Rank | Iterable[int | str | Rank] | None
Streams = Stream | Iterable[Stream] | None
Texts = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None

_ASCII = bytes(range(128)) + rb"\u0041 +AEE- ~{" + b"\x1b$B"  # and what some encodings take for an escape


def numbers_and_labels(ranks: Ranks) -> frozenset[int | str] | None:
    """None stands for all ranks."""
    if ranks is None or (isinstance(ranks, str) and ranks == "all"):
        return None
    if isinstance(ranks, str) and not ranks.strip("0123456789,-* "):
        raise TypeError(
            f'ranks must be "all", or numbers or labels, as in [0, 1] or range(4); for this label write [{ranks!r}]'
        )
    if isinstance(ranks, range) and ranks[MOST_NUMBERS:]:
        raise ValueError(f"ranks may have at most {MOST_NUMBERS:,} numbers, and {ranks!r} has more")
    keys = (rank.number if isinstance(rank, Rank) else rank for rank in _several(ranks))
    return frozenset(key if isinstance(key, str) else checks.whole_number("each of ranks", key) for key in keys)


def stream_names(streams: Streams) -> frozenset[str]:
    names = STREAMS if streams is None else _several(streams)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"streams must be a string or several, not {streams!r}")
    return frozenset(checks.one_of("streams", name, STREAMS) for name in names)


def is_ascii_compatible(encoding: str) -> bool:
    try:
        return _ASCII.decode(encoding, "replace") == _ASCII.decode()
    except (UnicodeError, LookupError):  # the second for a codec such as rot13, which does not make text of bytes
        return False


class _Matcher:
    """What `contains` or `exclude` looks for."""

    def __init__(self, name: str, given: Texts, encoding: str) -> None:
        found = () if given is None else _several(given)
        if not all(isinstance(getattr(item, "pattern", item), str) for item in found):
            raise TypeError(f"{name} must be a string, a compiled pattern for text, or several, not {given!r}")
        self.texts: list[str] = [item for item in found if isinstance(item, str)]
        self.patterns: list[re.Pattern[str]] = [item for item in found if not isinstance(item, str)]
        self.encoded = tuple(text.encode(encoding.removesuffix("-sig"), "surrogateescape") for text in self.texts)
        self.is_empty = not found

    def is_in(self, line: str) -> bool:
        return any(text in line for text in self.texts) or any(pattern.search(line) for pattern in self.patterns)


class Selection:
    """Which lines a sink wants, and in what encoding. The engine looks for plain texts, and Python for patterns."""

    def __init__(self, encoding: str, contains: Texts, exclude: Texts, raw: bool = False) -> None:
        self.encoding = codecs.lookup(encoding).name
        if not is_ascii_compatible(encoding):
            raise ValueError(f"encoding {encoding!r} is not ASCII-compatible text, so its lines cannot be found")
        self._contains = _Matcher("contains", contains, self.encoding)
        self._exclude = _Matcher("exclude", exclude, self.encoding)
        self.has_filter = not (self._contains.is_empty and self._exclude.is_empty)
        if raw and self.has_filter:
            raise ValueError("contains and exclude choose lines, so they cannot be used with raw=True")

    @property
    def python_filter(self) -> Callable[[list[Record]], list[Record]] | None:
        """For the sink's queue. None if the engine can do all the choosing."""
        return self.filter_records if self._contains.patterns or self._exclude.patterns else None

    def route(
        self,
        queue: int,
        tag: int,
        form: str,
        prefix: tuple[bytes, ...] = (),
        newline: bytes = b"\n",
        throttle: bool = False,
        confines_colors: bool = False,
    ) -> Route:
        contains = () if self._contains.patterns else self._contains.encoded  # a pattern may match any other line
        return Route(
            queue, tag, form, prefix, newline, contains, self._exclude.encoded, throttle, None, confines_colors
        )

    def wants_bytes(self, line: bytes) -> bool:
        if self._contains.patterns or self._exclude.patterns:
            return self.wants(line.rstrip(b"\r\n").decode(self.encoding, "replace"))
        is_named = self._contains.is_empty or any(text in line for text in self._contains.encoded)
        return is_named and not any(text in line for text in self._exclude.encoded)

    def wants(self, line: str) -> bool:
        return (self._contains.is_empty or self._contains.is_in(line)) and not self._exclude.is_in(line)

    def filter_records(self, records: list[Record]) -> list[Record]:
        kept = []
        for kind, tag, time, data in records:
            if kind == LINES:
                if lines := list(filter(self.wants_bytes, data[:-1].split(b"\n"))):
                    kept.append((kind, tag, time, b"\n".join([*lines, b""])))
            elif kind not in (REDRAW, PIECE) or self.wants_bytes(data):
                kept.append((kind, tag, time, data))
        return kept


def _several(value: object) -> tuple[Any, ...]:
    """For an argument that may be one thing or several."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)
