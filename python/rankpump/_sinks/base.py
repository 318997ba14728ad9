"""What all sinks share: their options, and the calls that a pump makes on them."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from rankpump._engine.interface import EVERYTHING, Route
from rankpump._results.errors import StateError
from rankpump._results.sink import Sink
from rankpump._util import checks

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState, Stream
    from rankpump._pump.waiting import Caller
    from rankpump._results.result import Result
    from rankpump._sinks.queue import SinkQueue

Ranks = int | Iterable[int] | None
Texts = str | Iterable[str] | None
Overflow = Literal["spill", "block", "drop"]

SPILL_LIMIT = 1 << 30
STREAMS = ("stdout", "stderr")

_ASCII = bytes(range(128)) + rb"\u0041 +AEE- ~{" + b"\x1b$B"  # and what some encodings take for an escape


class BaseSink(Sink):
    """The base of all sinks, for annotations. It is not for subclassing: use a `Callback`."""

    _stores_result = False
    _files_per_stream = 0

    def __init__(self, ranks: Ranks, streams: Texts) -> None:
        self._core: Core | None = None
        self._ranks = None
        if ranks is not None:
            numbers = ranks if isinstance(ranks, Iterable) and not isinstance(ranks, str) else [ranks]
            self._ranks = frozenset(checks.whole_number("each of ranks", number) for number in numbers)
        names = STREAMS if streams is None else texts("streams", streams)
        self._streams = frozenset(checks.one_of("streams", name, STREAMS) for name in names)

    def _bound(self) -> Core:
        if not self._core:
            raise StateError(f"{self!r} has not been given to a pump or a job yet")
        self._core.monitor.check()
        return self._core

    def _selects_rank(self, number: int) -> bool:
        return self._ranks is None or number in self._ranks

    def _selects(self, number: int, stream: str) -> bool:
        return stream in self._streams and self._selects_rank(number)

    def _open(self, core: Core) -> None:
        """The pump is being made."""

    def _before_adding(self) -> None:
        """Ranks are about to be added."""

    def _route(self, stream: Stream) -> Route | None:
        """A selected stream is being added. This may fail or block, so it is called without the lock."""
        return None

    def _withdraw(self, stream: Stream) -> None:
        """The stream was not added after all."""

    def _added(self, member: RankState) -> None:
        """A rank, selected or not, is now certain to be read."""

    def _begin_attempt(self) -> None:
        """A job's ranks have all ended, and new ones will come."""

    def _mind_waiter(self, caller: Caller) -> None:
        """Someone waits for a rank to end."""

    def _store(self, result: Result, attempt: int) -> None:
        """Called if `_stores_result`, after each wait and at the close."""

    def _margin(self, member: RankState, stream: str) -> int:
        """How many columns it puts before the stream's lines."""
        return 0

    def _terminals(self) -> list[int]:
        return []


class QueuedSink(BaseSink):
    _is_durable = False
    """It writes files, which a restart waits for."""

    def __init__(self, ranks: Ranks, streams: Texts, overflow: Overflow, spill_limit: int) -> None:
        super().__init__(ranks, streams)
        self._overflow = checks.one_of("overflow", overflow, ("spill", "block", "drop"))
        self._spill_limit = min(checks.whole_number("spill_limit", spill_limit), EVERYTHING)

    def _describe_failure(self, outlet: SinkQueue) -> str:
        error = outlet.error
        return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)


class Selection:
    """A line sink's encoding, and which lines it wants."""

    def __init__(self, encoding: str, contains: Texts, exclude: Texts, raw: bool = False) -> None:
        if not is_ascii_compatible(encoding):
            raise ValueError(f"encoding {encoding!r} is not ASCII-compatible, so its lines cannot be found")
        self.encoding = codecs.lookup(encoding).name
        self.contains, self.exclude = texts("contains", contains), texts("exclude", exclude)
        if raw and (self.contains or self.exclude):
            raise ValueError("contains and exclude choose lines, so they cannot be used with raw=True")
        codec = self.encoding.removesuffix("-sig")
        self._encoded = [
            tuple(text.encode(codec, "surrogateescape") for text in group) for group in (self.contains, self.exclude)
        ]

    def route(
        self,
        outlet: SinkQueue,
        tag: int,
        form: str,
        prefix: tuple[bytes, ...] = (),
        newline: bytes = b"\n",
        throttle: bool = False,
    ) -> Route:
        return Route(outlet.queue, tag, form, prefix, newline, self._encoded[0], self._encoded[1], throttle)

    def wants(self, line: str) -> bool:
        is_named = not self.contains or any(text in line for text in self.contains)
        return is_named and not any(text in line for text in self.exclude)


def texts(name: str, value: Texts) -> tuple[str, ...]:
    found = (
        ()
        if value is None
        else tuple(value)
        if isinstance(value, Iterable) and not isinstance(value, str)
        else (value,)
    )
    if not all(isinstance(text, str) for text in found):
        raise TypeError(f"{name} must be a string or several, not {value!r}")
    return found


def is_ascii_compatible(encoding: str) -> bool:
    try:
        return _ASCII.decode(encoding) == _ASCII.decode()
    except UnicodeError:
        return False
