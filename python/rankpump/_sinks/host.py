"""All that a sink sees of its pump: its own queues, read-only facts about the ranks, and a few calls."""

import math
import os
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from rankpump._engine.interface import INDEX_TAG, MESSAGE, Engine, Mishap, Record, TextHelpers
from rankpump._os.files import hand_over
from rankpump._results.names import Rank
from rankpump._results.result import Result
from rankpump._util.arrivals import Arrivals
from rankpump._util.waiting import Steps

_T = TypeVar("_T")

_LONGEST_JOB_NAME = 100

Stream = Literal["stdout", "stderr"]
STREAMS = ("stdout", "stderr")

Stage = Literal["open", "filling", "full", "retired"]
"""A plain pump's one attempt is always open to new ranks. A job's is filling until all its ranks have started, and
is retired when the job begins to replace it."""


class Consumer:
    """Delivers a queue's records, on a thread of its own. Only `give_up` and `progress` are called on another."""

    in_hand = 0
    """How many of the ranks' bytes it has been given and has not delivered."""
    gets_labelled_lines = False
    """The engine has added prefixes or colours. It counts those too, and the queue scales its loss down."""

    draws_on_terminal = False

    def begin(self) -> None:
        pass

    def progress(self) -> object:
        """A value that changes whenever it delivers something, even in the middle of a batch."""
        return self.in_hand

    def deliver(self, records: list[Record]) -> None:
        """Gets no records when its `patience` has run out."""
        raise NotImplementedError

    def patience(self) -> float | None:
        """How many seconds may pass before it needs another call of `deliver`, even with nothing new."""
        return None

    def give_up(self) -> int:
        """Stops as soon as it can, and says how many bytes that loses. It must not block."""
        return self.in_hand

    def close(self) -> None:
        pass


class QueueSpec(NamedTuple):
    """The engine writes a `destination`, a thread feeds a `consumer`, and with neither the sink calls `take`."""

    overflow: str
    spill_limit: int
    destination: str | None = None
    descriptor: int | None = None
    """Where the engine writes the records that have tag 0. The queue owns it."""
    consumer: Consumer | None = None
    drop_notice: tuple[bytes, bytes] | None = None
    python_filter: Callable[[list[Record]], list[Record]] | None = None
    """Filters the records that are taken, for what the engine cannot filter, such as patterns."""
    on_mishap: Callable[[Mishap], None] | None = None
    """Called on the pump's loop. If it is given, a write that fails does not end the queue."""


class SinkQueue:
    """A sink's backlog in the engine. Only the pump's loop calls `refuse_new`, `drop_all` and `close_unread`.

    A position is the size of all the records that have gone into the queue up to some moment.
    """

    def __init__(
        self,
        engine: Engine,
        spec: QueueSpec,
        post: Callable[[Callable[[], None]], None],
        on_failure: Callable[[], None],
    ) -> None:
        is_drawn = spec.consumer is not None and spec.consumer.draws_on_terminal
        self.is_for_terminal = is_drawn or (spec.descriptor is not None and os.isatty(spec.descriptor))
        file = None if spec.descriptor is None else hand_over(spec.descriptor)
        self.number = engine.open_queue(spec.overflow, spec.spill_limit, spec.destination, file, spec.drop_notice)
        if spec.on_mishap:
            engine.keep_trying(self.number)
        self.empties_itself = bool(spec.destination or spec.consumer)  # so a pump's `wait` can wait for that
        self.error: BaseException | None = None
        self.failed_tag: int | None = None
        self._engine, self._consumer, self._post, self._on_failure = engine, spec.consumer, post, on_failure
        self._python_filter, self._on_mishap = spec.python_filter, spec.on_mishap
        self._handing_over = threading.Lock()  # so that a batch is counted either as in hand or as lost, never both
        self._has_dropped_all = False
        self._lost_in_hand = self._lost_in_gaps = 0  # by its consumer
        self._handed_size = self._handed_weight = 0  # of labelled lines: with the labels, and without
        self._lost_when_closed: int | None = None

    def put(self, message: bytes, line_break: bytes = b"") -> None:
        self._engine.put(self.number, message, line_break)

    def take(self, timeout: float | None) -> list[Record] | None:
        records = self._engine.take(self.number, timeout)
        return self._python_filter(records) if records and self._python_filter else records

    def replace_file(self, tag: int, descriptor: int) -> None:
        self._engine.replace_file(self.number, tag, hand_over(descriptor))

    def keep_index(self, path: str, start: float) -> None:
        self._engine.keep_index(self.number, path, start)

    def unroute(self, stream: int) -> None:
        self._engine.unroute(stream, self.number)

    def mark(self) -> int:
        """The position after all that it has been given. It also makes a consumer deliver what it is holding back."""
        if self._consumer:
            self.put(b"")
        return self.position_given()

    def position_given(self) -> int:
        return self._engine.progress(self.number, None)[0]

    def has_reached(self, position: int) -> bool:
        """If it has not, the loop is woken when it does."""
        return self._engine.progress(self.number, position)[1] >= position

    def position_done(self) -> int:
        """All before this position is written, taken or dropped."""
        return self._engine.progress(self.number, None)[1]

    def progress(self) -> object:
        """A value that changes whenever the sink takes something, however slowly it does."""
        return (
            self.position_done(),
            self._engine.taken_weight(self.number),
            self._consumer and self._consumer.progress(),
        )

    def is_behind(self) -> bool:
        accepted, settled, _, _ = self._engine.progress(self.number, None)
        return settled < accepted

    def is_blocked(self) -> bool:
        """It is full and can neither spill nor drop, so its streams are paused until it is read."""
        return self._engine.progress(self.number, None)[3]

    def lost(self) -> int:
        if self._lost_when_closed is not None:
            return self._lost_when_closed
        return self._engine.progress(self.number, None)[2] + self._lost_in_hand + self._lost_in_gaps

    @property
    def has_dropped_all(self) -> bool:
        """Nothing more is delivered. A queue that keeps trying can have an `error` without that."""
        return self._has_dropped_all

    @property
    def was_given_up(self) -> bool:
        """Its backlog was dropped for being slow: it has not failed, and its user has not closed it."""
        return self._has_dropped_all and not self.error and self._lost_when_closed is None

    def refuse_new(self, error: BaseException | None = None) -> None:
        """Counts all that comes from now on as lost. What it holds can still be taken."""
        self._engine.detach(self.number, False)
        if error and not self.error:
            self.error = error
            self._on_failure()

    def drop_all(self) -> None:
        """Counts all that it holds, and all that comes, as lost."""
        with self._handing_over:
            if not self._has_dropped_all:
                self._has_dropped_all = True
                self._engine.detach(self.number, True)
                self._lost_in_hand = self._consumer.give_up() if self._consumer else 0
                if self._handed_size:
                    self._lost_in_hand = math.ceil(self._lost_in_hand * self._handed_weight / self._handed_size)

    def close_unread(self) -> None:
        """Its user wants no more, so nothing more counts as lost."""
        self._lost_when_closed = self.lost()
        self.drop_all()

    def fail(self, error: BaseException, tag: int | None = None) -> None:
        """Any thread may call it."""

        def record() -> None:
            if not self._has_dropped_all:
                self.error, self.failed_tag = error, tag
                self.drop_all()
                self._on_failure()

        self._post(record)

    def skip(self, tag: int, offset: int, size: int, error: OSError) -> None:
        """For its consumer, whose file has refused so many of the bytes in hand."""
        assert self._consumer
        with self._handing_over:
            if not self._has_dropped_all:
                self._lost_in_gaps += size
                self._consumer.in_hand = max(0, self._consumer.in_hand - size)
        self._post(lambda: self._handle(("refused", tag, offset, size, error)))

    def take_mishaps(self) -> None:
        """On the pump's loop, when the engine has some."""
        for mishap in self._engine.take_mishaps(self.number):
            self._handle(mishap)

    def _handle(self, mishap: Mishap) -> None:
        _, tag, _, _, error = mishap
        if error and tag != INDEX_TAG and not self.error:  # the index loses nothing by a refusal
            self.error, self.failed_tag = error, tag
        if self._on_mishap:
            self._on_mishap(mishap)

    def feed_consumer(self) -> None:
        """The work of the consumer's thread. It returns when the queue has ended."""
        assert self._consumer
        try:
            try:
                self._deliver_all(self._consumer)
            finally:
                self._consumer.close()
        except BaseException as error:
            self.fail(error)

    def _deliver_all(self, consumer: Consumer) -> None:
        consumer.begin()
        while (records := self.take(consumer.patience())) is not None:
            size = sum(len(data) for kind, _, _, data in records if kind != MESSAGE)
            with self._handing_over:
                weight = size
                if consumer.gets_labelled_lines:
                    weight = self._engine.taken_weight(self.number) - self._handed_weight
                    self._handed_size += size
                    self._handed_weight += weight
                if self._has_dropped_all:
                    self._lost_in_hand += weight
                    return
                consumer.in_hand = size
            consumer.deliver(records)
            consumer.in_hand = 0


class RankFacts(NamedTuple):
    number: int
    label: str
    local_rank: int
    host: str | None
    attempt: int
    pid: int | None
    has_stdin: bool
    handle: Rank
    """The public object, to pass on to a user's prefix function."""
    has_pty: bool = False
    command: object = None
    """The `args` of its process."""
    variables: Mapping[str, str] = {}
    """Those that the user has given it."""


class StreamFacts(NamedTuple):
    key: int
    """Unique in the pump. It serves as the tag of the stream's records."""
    name: str
    rank: RankFacts

    @property
    def sibling_key(self) -> int:
        """The key that the rank's other stream has, if there is one."""
        return self.key ^ 1


class AttemptView(Protocol):
    """One set of ranks, as it is now. Apart from `number` and `stage`, read it only on the pump's loop."""

    @property
    def number(self) -> int: ...

    @property
    def stage(self) -> Stage: ...

    @property
    def numbers(self) -> Collection[int]:
        """Of the ranks that have been added."""

    @property
    def ended(self) -> Arrivals[Any]:
        """The numbers of the ranks that have ended, in that order."""

    def numbers_of(self, label: str) -> Collection[int]: ...

    def label_of(self, number: int) -> str: ...

    def kept_bytes(self, number: int, stream: str, limit: int) -> bytes:
        """The stream's last bytes. A sink gets more than a receipt's tail only if it has set `_bytes_to_keep`."""

    def bytes_read(self, number: int, stream: str) -> int: ...

    def absent_files(self, number: int) -> list[str]:
        """The rank's followed files that have not appeared."""

    def result(self) -> Result:
        """It counts no sink's losses."""


class SinkLoop(Protocol):
    """The thread that owns the pump's state. A sink's own state belongs to it too. _pump/loop.py has the docs."""

    @property
    def is_closed(self) -> bool: ...
    def call(self, action: Callable[[], _T]) -> _T: ...
    def post(self, action: Callable[[], object]) -> None: ...
    def run(self, steps: Steps[_T]) -> _T: ...
    async def run_async(self, steps: Steps[_T]) -> _T: ...
    def warn(self, text: str) -> None: ...
    def wake(self, delay: float = 0) -> None: ...
    def start_helper(self, name: str, work: Callable[[], object]) -> object: ...


class TableView(Protocol):
    @property
    def attempt(self) -> AttemptView: ...

    @property
    def expects_ranks(self) -> bool:
        """A job is starting or restarting, so more ranks are on their way."""

    def is_open(self, stream: int) -> bool:
        """Any thread may ask."""

    def hold(self, stream: int) -> None:
        """Keeps the stream's rank from counting as ended until `release`, so that the sink can look at it first."""

    def release(self, stream: int) -> None: ...


class Node(NamedTuple):
    """This launcher's place among several that share one job."""

    number: int
    total: int
    job: str  # the same on all nodes, and fit to be a file's name
    is_job_unique: bool  # otherwise a later job may have the same name


def node_by_master(number: int, total: int, address: str, port: object) -> Node:
    """For a job whose launchers have nothing in common but the place where their ranks meet."""
    name = "".join(sign if sign.isalnum() or sign in ".-" else "_" for sign in f"{address}-{port}")
    return Node(number, total, name[-_LONGEST_JOB_NAME:], is_job_unique=False)


class Host(NamedTuple):
    loop: SinkLoop
    table: TableView
    max_line: int
    node: Node | None
    open_queue: Callable[[QueueSpec], SinkQueue]
    engine: TextHelpers
