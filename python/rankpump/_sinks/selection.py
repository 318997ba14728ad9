"""Which ranks, streams and lines a sink wants."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rankpump._engine.interface import Record, Route
from rankpump._model.rank import Rank
from rankpump._sinks.line import Origin
from rankpump._sinks.queue import QueueSpec
from rankpump._sinks.transform import Transform, Transformer
from rankpump._state.rank_state import STREAMS, Stream, StreamFacts
from rankpump._text.filter import LineFilter, Matcher
from rankpump._text.kinds import END, LINES, MESSAGE
from rankpump._util import checks
from rankpump._util.ranges import MOST_NUMBERS

Ranks = int | str | Rank | Iterable[int | str | Rank] | None
Streams = Stream | Iterable[Stream] | None
Texts = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None

_ASCII = bytes(range(128)) + rb"\u0041 +AEE- ~{" + b"\x1b$B"  # and what some encodings take for an escape


def numbers_and_labels(ranks: Ranks) -> frozenset[int | str] | None:
    """Checks the argument `ranks`. It gives None for all ranks."""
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


class StreamChoice(NamedTuple):
    """Which ranks and streams a sink takes. None stands for all ranks."""

    ranks: frozenset[int | str] | None = None
    stderr_ranks: frozenset[int | str] | None = None
    streams: frozenset[str] = frozenset(STREAMS)

    def has_rank(self, number: int, label: str) -> bool:
        return self.ranks is None or number in self.ranks or label in self.ranks

    def has(self, number: int, label: str, stream: str) -> bool:
        ranks = self.stderr_ranks if stream == "stderr" else self.ranks
        return stream in self.streams and (ranks is None or number in ranks or label in ranks)

    def has_stream(self, stream: StreamFacts) -> bool:
        return self.has(stream.rank.number, stream.rank.label, stream.name)


def choose_streams(ranks: Ranks, streams: Streams) -> StreamChoice:
    chosen = numbers_and_labels(ranks)
    names = STREAMS if streams is None else _several(streams)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"streams must be a string or several, not {streams!r}")
    return StreamChoice(chosen, chosen, frozenset(checks.one_of("streams", name, STREAMS) for name in names))


def is_ascii_compatible(encoding: str) -> bool:
    try:
        return _ASCII.decode(encoding, "replace") == _ASCII.decode()
    except (UnicodeError, LookupError):  # the second for a codec such as rot13, which does not make text of bytes
        return False


def _matcher_for(name: str, given: Texts, encoding: str) -> Matcher:
    """Checks the argument `contains` or `exclude`."""
    found = () if given is None else _several(given)
    if not all(isinstance(getattr(item, "pattern", item), str) for item in found):
        raise TypeError(f"{name} must be a string, a compiled pattern for text, or several, not {given!r}")
    texts = [item for item in found if isinstance(item, str)]
    if escaped := next((text for text in texts if "\x1b" in text), None):
        raise ValueError(f"{escaped!r} would never match: lines are searched without their escape sequences")
    encoded = tuple(text.encode(encoding.removesuffix("-sig"), "surrogateescape") for text in texts)
    return Matcher(encoded, [item for item in found if not isinstance(item, str)], encoding)


class Selection:
    """Which lines a sink wants, their encoding and their transform. The engine chooses them, unless by patterns."""

    def __init__(
        self, encoding: str, contains: Texts, exclude: Texts, transform: Transform | None = None, raw: bool = False
    ) -> None:
        self.encoding = codecs.lookup(encoding).name
        if not is_ascii_compatible(encoding):
            raise ValueError(f"encoding {encoding!r} is not ASCII-compatible text, so its lines cannot be found")
        self._contains = _matcher_for("contains", contains, self.encoding)
        self._exclude = _matcher_for("exclude", exclude, self.encoding)
        self.has_filter = not (self._contains.is_empty and self._exclude.is_empty)
        self._has_patterns = bool(self._contains.patterns or self._exclude.patterns)
        # Either the engine filters or Python does, since the one that does must see every piece of a line.
        self.texts_for_engine = ((), ()) if self._has_patterns else (self._contains.texts, self._exclude.texts)
        if raw and self.has_filter:
            raise ValueError("contains and exclude choose lines, so they cannot be used with raw=True")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a Line, not {transform!r}")
        checks.runs_when_called("transform", transform)
        if raw and transform is not None:
            raise ValueError("transform changes lines, so it cannot be used with raw=True")
        self._transform, self.has_transform = transform, transform is not None
        self._origins: dict[int, Origin] = {}  # for the transform: by tag, until the stream's end has been taken
        self.needs_python = self._has_patterns or self.has_transform  # so the engine cannot write the lines itself

    @property
    def python_filter(self) -> Callable[[list[Record]], list[Record]] | None:
        """A new filter for the sink's queue. None if the engine can do all the choosing."""
        return RecordFilter(self) if self._has_patterns else None

    def new_transformer(self) -> Transformer | None:
        return None if self._transform is None else Transformer(self._transform, self._origins)

    def applied_to(self, spec: QueueSpec) -> QueueSpec:
        """Gives a queue a filter and a transformer of its own, where the engine cannot do their work."""
        return spec._replace(python_filter=self.python_filter, transformer=self.new_transformer())

    def origin_of(self, stream: StreamFacts) -> Origin:
        return Origin(stream.rank.number, stream.name, stream.rank.attempt, self.encoding, label=stream.rank.label)

    def route(self, queue: int, stream: StreamFacts, form: str) -> Route:
        contains, exclude = self.texts_for_engine
        if self.has_transform:
            self._origins[stream.key] = self.origin_of(stream)
        return Route(queue, stream.key, form, contains=contains, exclude=exclude)

    def new_filter(self) -> LineFilter:
        """Makes a filter for one stream."""
        return LineFilter(self._contains, self._exclude)

    def wants_bytes(self, line: bytes) -> bool:
        """Says whether a whole line, with or without its ending, is wanted."""
        return not self.has_filter or self.new_filter().wants(line.rstrip(b"\r\n"))


class RecordFilter:
    """Takes the lines that are not wanted out of a queue's records."""

    def __init__(self, selection: Selection) -> None:
        self._filters: dict[int, LineFilter] = defaultdict(selection.new_filter)  # by tag

    def __call__(self, records: list[Record]) -> list[Record]:
        kept = []
        for kind, tag, time, data in records:
            if kind == END:
                self._filters.pop(tag, None)
            if kind in (END, MESSAGE):
                kept.append((kind, tag, time, data))
            elif (text := self._filters[tag].push(data[:-1] if kind == LINES else data, kind)) is not None:
                kept.append((kind, tag, time, text + b"\n" if kind == LINES else text))
        return kept


def _several(value: object) -> tuple[Any, ...]:
    """Makes a tuple of an argument that may be one thing or several."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)
