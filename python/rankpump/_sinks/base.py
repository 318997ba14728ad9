"""What the sinks share: their options, and the calls that a pump makes on them."""

import codecs
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from rankpump._engine.interface import EVERYTHING, Route
from rankpump._results.names import Sink, StateError
from rankpump._results.rank_result import RankResult
from rankpump._results.result import Result
from rankpump._sinks.host import STREAMS, AttemptView, Host, QueueSpec, SinkQueue, StreamFacts
from rankpump._sinks.line import Origin
from rankpump._util import checks
from rankpump._util.waiting import Caller

Ranks = int | Iterable[int] | None
Texts = str | Iterable[str] | None
Overflow = Literal["spill", "block", "drop"]

SPILL_LIMIT = 1 << 30
SMALLEST_LOG_LIMIT = 1000

_ASCII = bytes(range(128)) + rb"\u0041 +AEE- ~{" + b"\x1b$B"  # and what some encodings take for an escape


class BaseSink(Sink):
    """A sink overrides the calls that it needs. They have underscores because users must not see them."""

    _bytes_to_keep = 0
    """How many of each selected stream's last bytes the engine must keep for it."""
    _files_per_stream = 0
    _is_durable = False
    """It writes files, which a restart waits for. Only such a sink gets `_check_files` and `_store`."""

    def __init__(self, ranks: Ranks, streams: Texts) -> None:
        self._given_host: Host | None = None
        self._ranks = None
        if ranks is not None:
            numbers = ranks if isinstance(ranks, Iterable) and not isinstance(ranks, str) else [ranks]
            self._ranks = frozenset(checks.whole_number("each of ranks", number) for number in numbers)
        names = STREAMS if streams is None else texts("streams", streams)
        self._streams = frozenset(checks.one_of("streams", name, STREAMS) for name in names)

    @property
    def _host(self) -> Host:
        if self._given_host is None:
            raise StateError(f"{self!r} has not been given to a pump or a job yet")
        return self._given_host

    def _selects_rank(self, number: int) -> bool:
        return self._ranks is None or number in self._ranks

    def _selects(self, stream: StreamFacts) -> bool:
        return stream.name in self._streams and self._selects_rank(stream.rank.number)

    # On the thread that makes the pump:

    def _open(self) -> None:
        """It has been given its host."""

    # On the thread that starts ranks, where a call may block or fail:

    def _before_adding(self) -> None:
        """One rank, or all of a job's, are about to be added."""

    def _route(self, stream: StreamFacts) -> Route | None:
        """A selected stream is being added. Returns its way into the sink's queue, if the sink has one."""
        return None

    def _withdraw(self, stream: StreamFacts) -> None:
        """The stream was not added after all."""

    def _log_path(self, stream: StreamFacts) -> str | None:
        """The file that it writes a routed stream to, for the report to name."""
        return None

    def _sample_prefix(self, stream: StreamFacts) -> str:
        """What it puts before a selected stream's lines, with any time of day."""
        return ""

    # On the pump's loop, where no call may block:

    def _added(self, number: int, streams: Sequence[StreamFacts]) -> None:
        """A rank, selected or not, is now being read."""

    def _ended(self, attempt: int, result: Callable[[], RankResult]) -> None:
        """A rank has exited, and its streams are read."""

    def _note(self, name: str, fields: dict[str, object]) -> None:
        """Something has happened that a log folder records, such as a stop or a warning."""

    def _say(self, text: str, stream: str) -> None:
        """The launcher has a line of its own, for the consoles. Any thread may call this one."""

    def _attempt_replaced(self, earlier: AttemptView) -> None:
        """A job's ranks have all ended, and the host has a new attempt."""

    def _check_waiters(self, waiters: Sequence[Caller]) -> None:
        """These callers are waiting for ranks. A sink that they alone could empty must not keep those ranks paused."""

    def _unread(self) -> object:
        """None unless it has lines that its user has yet to take. Otherwise a value that changes as they are taken."""
        return None

    def _terminals(self) -> list[int]:
        """The descriptors of the terminals that it draws on."""
        return []

    def _describe_failure(self, queue: SinkQueue) -> str:
        error = queue.error
        return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)

    def _closing(self) -> None:
        """The engine is about to close, so a thread of the sink's own must end."""

    # On a helper thread, one call at a time:

    def _check_files(self, is_final: bool) -> None:
        """Called now and then while ranks run, and with `is_final` before each result."""

    def _store(self, result: Result, attempt: int) -> None:
        """Called after each wait and at the close. In between, while ranks run, it gets a result with no code."""

    def _lost_in_files(self) -> int:
        """The bytes that were written and then deleted. Any thread may ask."""
        return 0


class QueuedSink(BaseSink):
    def __init__(self, ranks: Ranks, streams: Texts, overflow: Overflow, spill_limit: int) -> None:
        super().__init__(ranks, streams)
        overflow_policy = checks.one_of("overflow", overflow, ("spill", "block", "drop"))
        self._spec = QueueSpec(overflow_policy, min(checks.whole_number("spill_limit", spill_limit), EVERYTHING))


class Selection:
    """Which lines a sink wants, and in what encoding."""

    def __init__(self, encoding: str, contains: Texts, exclude: Texts, raw: bool = False) -> None:
        self.encoding = codecs.lookup(encoding).name
        if not is_ascii_compatible(encoding):
            raise ValueError(f"encoding {encoding!r} is not ASCII-compatible text, so its lines cannot be found")
        self.contains, self.exclude = texts("contains", contains), texts("exclude", exclude)
        if raw and (self.contains or self.exclude):
            raise ValueError("contains and exclude choose lines, so they cannot be used with raw=True")
        codec = self.encoding.removesuffix("-sig")
        self._contains_bytes = tuple(text.encode(codec, "surrogateescape") for text in self.contains)
        self._exclude_bytes = tuple(text.encode(codec, "surrogateescape") for text in self.exclude)

    def route(
        self,
        queue: int,
        tag: int,
        form: str,
        prefix: tuple[bytes, ...] = (),
        newline: bytes = b"\n",
        throttle: bool = False,
    ) -> Route:
        """A route on which the engine does the choosing."""
        return Route(queue, tag, form, prefix, newline, self._contains_bytes, self._exclude_bytes, throttle)

    @property
    def is_choosy(self) -> bool:
        return bool(self.contains or self.exclude)

    def wants_bytes(self, line: bytes) -> bool:
        is_named = not self._contains_bytes or any(text in line for text in self._contains_bytes)
        return is_named and not any(text in line for text in self._exclude_bytes)

    def wants(self, line: str) -> bool:
        is_named = not self.contains or any(text in line for text in self.contains)
        return is_named and not any(text in line for text in self.exclude)


def texts(name: str, value: Texts) -> tuple[str, ...]:
    """Checks an argument that may be one string or several."""
    if value is None:
        return ()
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(text, str) for text in found):
        raise TypeError(f"{name} must be a string or several, not {value!r}")
    return found


def is_ascii_compatible(encoding: str) -> bool:
    try:
        return _ASCII.decode(encoding, "replace") == _ASCII.decode()
    except (UnicodeError, LookupError):  # the second for a codec such as rot13, which does not make text of bytes
        return False


class PulledSink(QueuedSink):
    """A sink whose records Python takes from the engine and turns into `Line`s."""

    _queue: SinkQueue
    _form = "lines"

    def __init__(
        self, ranks: Ranks, streams: Texts, selection: Selection, overflow: Overflow, spill_limit: int
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection = selection
        self._origins: dict[int, Origin] = {}  # by tag, until the stream's end has been taken

    def _route(self, stream: StreamFacts) -> Route:
        rank = stream.rank
        self._origins[stream.key] = Origin(rank.number, stream.name, rank.attempt, self._selection.encoding)
        return self._selection.route(self._queue.number, stream.key, self._form)

    def _withdraw(self, stream: StreamFacts) -> None:
        self._origins.pop(stream.key, None)
