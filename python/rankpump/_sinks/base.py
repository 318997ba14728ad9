"""What the sinks share: their options, and the calls that a pump makes on them."""

from collections.abc import Callable, Sequence
from typing import Literal

from rankpump._engine.interface import EVERYTHING, Route
from rankpump._model.errors import StateError
from rankpump._model.sink import Sink
from rankpump._results.rank_result import RankResult
from rankpump._results.result import Result
from rankpump._sinks.host import PumpAccess
from rankpump._sinks.line import Origin
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._sinks.selection import Ranks, Selection, Streams, numbers_and_labels, stream_names
from rankpump._state.attempt import Attempt
from rankpump._state.facts import RankFacts, StreamFacts
from rankpump._util import checks
from rankpump._util.waiting import Caller

Overflow = Literal["spill", "block", "drop"]

SPILL_LIMIT = 1 << 30
SMALLEST_LOG_LIMIT = 1000


class BaseSink(Sink):
    """A sink overrides the calls that it needs. They have underscores because users must not see them."""

    _bytes_to_keep = 0
    """How many of each selected stream's last bytes the engine must keep for it."""
    _files_per_stream = 0
    _is_durable = False
    """It writes files, which a restart waits for. Only such a sink gets `_check_files` and `_store`."""

    def __init__(self, ranks: Ranks, streams: Streams) -> None:
        self._given_host: PumpAccess | None = None
        self._ranks, self._streams = numbers_and_labels(ranks), stream_names(streams)
        self._stderr_ranks = self._ranks

    @property
    def _host(self) -> PumpAccess:
        if self._given_host is None:
            raise StateError(f"{self!r} has not been given to a pump or a job yet")
        return self._given_host

    def _selects_rank(self, number: int, label: str) -> bool:
        return self._ranks is None or number in self._ranks or label in self._ranks

    def _selects(self, stream: StreamFacts) -> bool:
        return self._selects_stream(stream.rank.number, stream.rank.label, stream.name)

    def _selects_stream(self, number: int, label: str, stream: str) -> bool:
        ranks = self._stderr_ranks if stream == "stderr" else self._ranks
        return stream in self._streams and (ranks is None or number in ranks or label in ranks)

    # On the thread that makes the pump:

    def _open(self) -> None:
        """It has been given its host."""

    def _needs_low_latency(self) -> bool:
        """A person or the launcher's own code may be waiting for its next line. Files and pipes can take longer."""
        return not self._is_durable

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

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        """A rank, selected or not, is now being read."""

    def _ended(self, rank: RankFacts, result: Callable[[], RankResult]) -> None:
        """A rank has exited, and its streams are read."""

    def _forgotten(self, rank: RankFacts, streams: Sequence[StreamFacts], result: Callable[[], RankResult]) -> None:
        """It has left the pump, and another rank may get its number. Its last output may still be in the queue."""

    def _result_taken(self, result: Result, attempt: int) -> None:
        """It is about to be stored, with `is_final`. No rank has been added or forgotten since it was made."""

    def _note(self, name: str, fields: dict[str, object]) -> None:
        """Something has happened that a log folder records, such as a stop or a warning."""

    def _say(self, text: str, stream: str) -> None:
        """The launcher has a line of its own, for the consoles. Any thread may call this one."""

    def _show_through_filters(self, rank: tuple[int, int] | None) -> None:
        """The rank with this attempt and number has the launcher's input now, so a console must show it."""

    def _attempt_replaced(self, earlier: Attempt) -> None:
        """A job's ranks have all ended, and the host has a new attempt."""

    def _check_waiters(self, waiters: Sequence[Caller]) -> None:
        """These callers are waiting for ranks. A sink that they alone could empty must not keep those ranks paused."""

    def _unread(self) -> object:
        """None unless it has lines that its user has yet to take. Otherwise a value that changes as they are taken."""
        return None

    def _terminals(self) -> list[int]:
        """The descriptors of the terminals that it draws on."""
        return []

    def _may_have_earlier_run(self) -> bool:
        """Before it is opened."""
        return False

    def _describe_failure(self, queue: SinkQueue) -> str:
        error = queue.error
        return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)

    def _closing(self) -> None:
        """The engine is about to close, so a thread of the sink's own must end."""

    # On a helper thread, one call at a time:

    def _check_files(self, is_final: bool) -> None:
        """Called now and then while ranks run, and with `is_final` before each result."""

    def _store(self, result: Result, attempt: int, is_final: bool) -> None:
        """Called with `is_final` after each wait and at the close, and without it when ranks begin to run."""

    def _lost_in_files(self) -> int:
        """The bytes that were written and then deleted. Any thread may ask."""
        return 0


class QueuedSink(BaseSink):
    def __init__(self, ranks: Ranks, streams: Streams, overflow: Overflow, spill_limit: int) -> None:
        super().__init__(ranks, streams)
        overflow_policy = checks.one_of("overflow", overflow, ("spill", "block", "drop"))
        self._spec = QueueSpec(overflow_policy, min(checks.whole_number("spill_limit", spill_limit), EVERYTHING))


class PulledSink(QueuedSink):
    """A sink whose records Python takes from the engine and turns into `Line`s."""

    _queue: SinkQueue
    _form = "lines"

    def __init__(
        self, ranks: Ranks, streams: Streams, selection: Selection, overflow: Overflow, spill_limit: int
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection, self._spec = selection, self._spec._replace(python_filter=selection.python_filter)
        self._origins: dict[int, Origin] = {}  # by tag, until the stream's end has been taken

    def _route(self, stream: StreamFacts) -> Route:
        rank, encoding = stream.rank, self._selection.encoding
        self._origins[stream.key] = Origin(rank.number, stream.name, rank.attempt, encoding, label=rank.label)
        return self._selection.route(self._queue.number, stream.key, self._form)

    def _withdraw(self, stream: StreamFacts) -> None:
        self._origins.pop(stream.key, None)
