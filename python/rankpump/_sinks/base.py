"""What the sinks share: their options, what they get from their pump, and what they hand it in return."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine.interface import EVERYTHING, Route, TextHelpers
from rankpump._model.errors import StateError
from rankpump._model.node import Node
from rankpump._model.sink import Sink
from rankpump._results import Result, SinkError
from rankpump._sinks.line import Origin
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._sinks.selection import Ranks, Selection, StreamChoice, Streams, choose_streams
from rankpump._state.publisher import Publisher
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState, StreamFacts, StreamState
from rankpump._state.table import RankTable
from rankpump._util import checks

Overflow = Literal["spill", "block", "drop"]
Size = int | str
SPILL_LIMIT = 1 << 30
SMALLEST_LOG_LIMIT = 1000


class PumpAccess(NamedTuple):
    """All that a sink sees of its pump. It changes its state on the loop.

    A rank's own sink has a `table` and `events` in which there is no other rank.
    """

    loop: PumpLoop
    table: RankTable
    events: Publisher
    engine: TextHelpers
    open_queue: Callable[[QueueSpec], SinkQueue]
    max_line: int
    node: Node | None = None
    follows_prompts: bool = False  # the input goes to whichever rank shows a prompt
    only_rank: RankState | None = None  # set for a rank's own sink, whose waits are parked until that rank changes


class FileWork(NamedTuple):
    """The calls on a sink that writes files. `check` and `store` may block: they come from a helper, one at a time."""

    check: Callable[[bool], object]
    """Called now and then while ranks run, and with True before each result."""
    count_lost: Callable[[], int]
    """Gives the bytes that were written and then deleted. Any thread may call it."""
    store: Callable[[Diagnosis, int, bool], None] | None = None
    """Gets an attempt's result and number: with True after each wait and at the close, with False when ranks start."""


class Outlet(NamedTuple):
    """All that a pump sees of an open sink. The two functions run on the thread that starts ranks, and may block."""

    choice: StreamChoice
    route: Callable[[StreamState], Route | None]
    """Gets each new stream that is chosen, and gives its way into the sink's queue, if the sink has one."""
    withdraw: Callable[[StreamFacts], object] = lambda stream: None
    """The stream was not added after all."""
    needs_low_latency: bool = True
    """A person or the launcher's own code may be waiting for the next line. Files and pipes can take longer."""
    files: FileWork | None = None
    files_per_stream: int = 0
    routes_at_once: bool = True
    """Its `route` neither blocks nor raises, so the loop may call it in place of the starter."""


# A pump publishes these events for the sake of its sinks. They also hear those of the table and the loop.
class AddingRanks:
    """One rank, or all of a job's, are about to be added. It comes before they start, off the loop."""


class Said(NamedTuple):
    """The launcher has a line of its own for the consoles."""

    text: str
    stream: str


class InputMoved(NamedTuple):
    """Another rank, or none, has the launcher's input now. A console must show it, whatever its filters say."""

    attempt_and_rank: tuple[int, int] | None


class ResultTaken(NamedTuple):
    """A result is about to be stored. No rank has been added or forgotten since it was made."""

    diagnosis: Diagnosis
    attempt: int


class UnreadLines(NamedTuple):
    """A question, on any thread. A sink whose user has yet to take some lines adds a value that changes with them."""

    answers: list[object]


class FolderWanted(NamedTuple):
    """A question. A log folder adds its path and its run's id."""

    answers: list[tuple[str, str]]


class TerminalsWanted(NamedTuple):
    """A question for a new pty, on the starter. A console adds its terminals, and the width of the stream's prefix."""

    stream: StreamFacts
    terminals: list[int]
    margins: list[int]


class BaseSink(Sink):
    def __init__(self, ranks: Ranks, streams: Streams) -> None:
        self._choice = choose_streams(ranks, streams)
        self._given_pump: PumpAccess | None = None

    @property
    def _pump(self) -> PumpAccess:
        if self._given_pump is None:
            raise StateError(f"{self!r} has not been given to a pump or a job yet")
        return self._given_pump

    def _open(self) -> Outlet:
        """Opens its queues and subscribes to the events that it needs, on the thread that makes the pump."""
        raise NotImplementedError


# These are functions and not methods, so that `help()` does not list them for users.


def is_in_use(sink: BaseSink) -> bool:
    return sink._given_pump is not None


def chooses_ranks(sink: BaseSink) -> bool:
    return sink._choice.ranks is not None or sink._choice.stderr_ranks is not None


def open_sink(sink: BaseSink, pump: PumpAccess) -> Outlet:
    sink._given_pump = pump
    return sink._open()


def free_sink(sink: BaseSink) -> None:
    """Lets another pump have it, since the one that it was given to never came to read a rank."""
    sink._given_pump = None


def sink_error(failed: Mapping[SinkQueue, Sink], result: Result) -> SinkError:
    """Makes the error for queues that have failed, each given with its sink."""
    causes = {sink: queue.describe_failure() for queue, sink in reversed(list(failed.items()))}
    lines = (f"{sink!r} failed and lost {result.lost.get(sink, 0):,} bytes: {why}" for sink, why in causes.items())
    error, first = SinkError("\n".join(lines)), next(iter(failed))
    error.sink, error.result, error.__cause__ = failed[first], result, first.error
    return error


class QueuedSink(BaseSink):
    def __init__(
        self, ranks: Ranks, streams: Streams, overflow: Overflow, spill_limit: Size, needs_disk: bool = False
    ) -> None:
        """`needs_disk` says that `spill_limit` has a use under any `overflow`."""
        super().__init__(ranks, streams)
        overflow_policy = checks.one_of("overflow", overflow, ("spill", "block", "drop"))
        self._spec = QueueSpec(overflow_policy, min(checks.size("spill_limit", spill_limit, 0), EVERYTHING))
        if overflow != "spill" and spill_limit != SPILL_LIMIT and not needs_disk:
            raise ValueError(f"spill_limit cannot be used with overflow={overflow!r}, which puts nothing on disk")


class PulledSink(QueuedSink):
    """A sink whose records Python takes from the engine and turns into `Line`s."""

    _form = "lines"

    def __init__(
        self, ranks: Ranks, streams: Streams, selection: Selection, overflow: Overflow, spill_limit: Size
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection, self._spec = selection, self._spec._replace(python_filter=selection.python_filter)
        self._origins: dict[int, Origin] = {}  # by tag, until the stream's end has been taken

    def _open_queue(self, spec: QueueSpec) -> Outlet:
        self._queue = self._pump.open_queue(spec._replace(transformer=self._selection.new_transformer()))
        return Outlet(self._choice, self._route, lambda stream: self._origins.pop(stream.key, None))

    def _route(self, stream: StreamState) -> Route:
        self._origins[stream.facts.key] = self._selection.origin_of(stream.facts)
        return self._selection.route(self._queue.number, stream.facts, self._form)
