"""What all sinks share: their options, and the calls that a pump makes on them."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rankpump._engine.interface import EVERYTHING, Route
from rankpump._results.errors import StateError
from rankpump._results.result import Result
from rankpump._results.sink import Sink
from rankpump._sinks.facts import STREAMS, AttemptView, RankFacts, StreamFacts
from rankpump._sinks.host import Host
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._sinks.selection import Texts, texts
from rankpump._util import checks
from rankpump._util.callers import Caller

Ranks = int | Iterable[int] | None
Overflow = Literal["spill", "block", "drop"]

SPILL_LIMIT = 1 << 30


class BaseSink(Sink):
    """A sink overrides the calls that it needs. They have underscores because users must not see them."""

    _bytes_to_keep = 0
    """How many of each selected stream's last bytes the engine must keep for it."""
    _files_per_stream = 0
    _is_durable = False
    """It writes files, which a restart waits for."""
    _stores_result = False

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
        if not self._given_host:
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

    def _margin(self, stream: StreamFacts) -> int:
        """How many columns it puts before a selected stream's lines."""
        return 0

    # On the pump's loop, where no call may block:

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        """A rank, selected or not, is now being read."""

    def _attempt_replaced(self, earlier: AttemptView) -> None:
        """A job's ranks have all ended, and the host has a new attempt."""

    def _check_waiters(self, waiters: Sequence[Caller]) -> None:
        """These callers are waiting for ranks. A sink that they alone could empty must not keep those ranks paused."""

    def _terminals(self) -> list[int]:
        """The descriptors of the terminals that it draws on."""
        return []

    def _describe_failure(self, queue: SinkQueue) -> str:
        error = queue.error
        return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)

    def _closing(self) -> None:
        """The engine is about to close, so a thread of the sink's own must end."""

    # On a helper thread, one call at a time:

    def _store(self, result: Result, attempt: int) -> None:
        """Called if `_stores_result`, after each wait and at the close."""


class QueuedSink(BaseSink):
    def __init__(self, ranks: Ranks, streams: Texts, overflow: Overflow, spill_limit: int) -> None:
        super().__init__(ranks, streams)
        overflow_policy = checks.one_of("overflow", overflow, ("spill", "block", "drop"))
        self._spec = QueueSpec(overflow_policy, min(checks.whole_number("spill_limit", spill_limit), EVERYTHING))
