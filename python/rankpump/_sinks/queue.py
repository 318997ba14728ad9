"""A sink's backlog in the engine: how far it has got, what it has lost, and why it has failed."""

import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.interface import INDEX_TAG, Engine, Mishap, Record
from rankpump._os.files import hand_over
from rankpump._sinks.transform import Transformer
from rankpump._text.kinds import MESSAGE


class Consumer:
    """Delivers a queue's records, on a thread of its own. Only `give_up` and `progress` are called on another."""

    undelivered_bytes = 0
    """How many of the ranks' bytes it has been given and has not delivered."""
    gets_labelled_lines = False
    """The engine has added prefixes or colours. It counts those too, and the queue scales its loss down."""

    draws_on_terminal = False

    def begin(self) -> None:
        pass

    def progress(self) -> object:
        """A value that changes whenever it delivers something, even in the middle of a batch."""
        return self.undelivered_bytes

    def deliver(self, records: list[Record]) -> None:
        """Delivers one batch. The batch is empty when its `next_timeout` has run out."""
        raise NotImplementedError

    def next_timeout(self) -> float | None:
        """How many seconds may pass before it needs another call of `deliver`, even with nothing new."""
        return None

    def give_up(self) -> int:
        """Stops as soon as it can, and says how many bytes that loses. It must not block."""
        return self.undelivered_bytes

    def close(self) -> None:
        pass


def describe_error(error: BaseException) -> str:
    return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)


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
    transformer: Transformer | None = None
    """Changes the records that the filter has left."""
    on_mishap: Callable[[Mishap], None] | None = None
    """Called on the pump's loop. If it is given, a write that fails does not end the queue."""
    describe_error: Callable[[BaseException], str] = describe_error


class SinkQueue:
    """A sink's backlog in the engine. Only the pump's loop calls `refuse_new`, `drop_all`, `close_unread` and `free`.

    A position is the size of all the records that have gone into the queue up to some moment.
    """

    def __init__(
        self,
        engine: Engine,
        spec: QueueSpec,
        post: Callable[[Callable[[], None]], None],
        on_change: Callable[[], None],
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
        self._spec, self._on_change = spec, on_change
        self.has_taker = spec.destination is None  # a Python thread may yet take records from it
        self.is_error_raised = False  # by `Rank.wait` or a loop over `Lines`; then `Pump.wait` does not raise it
        self.is_freed = self._is_to_be_freed = False
        # Its last progress, once the engine has been told to free it. The engine is then asked nothing more.
        self._last_progress: tuple[int, int, int, bool] | None = None
        self._handing_over = threading.Lock()  # so that a batch is counted either as undelivered or as lost, never both
        self.has_dropped_all = False  # nothing more is delivered; a queue that keeps trying can have an `error` before
        self._lost_undelivered = self._lost_in_gaps = 0  # by its consumer
        self._handed_size = self._handed_weight = 0  # of labelled lines: with the labels, and without
        self._weight_per_byte = 1.0  # in the consumer's present batch
        self._lost_when_closed: int | None = None

    def put(self, message: bytes, line_break: bytes = b"") -> None:
        if not self._last_progress:
            self._engine.put(self.number, message, line_break)

    def take(self, timeout: float | None) -> list[Record] | None:
        """Gives the next records, or None if no more will come."""
        python_filter, transformer = self._spec.python_filter, self._spec.transformer
        if transformer and transformer.error:  # only now, when the lines before the error have been delivered
            self.fail(transformer.error)
            return None
        records = None if self._last_progress else self._engine.take(self.number, timeout)
        records = python_filter(records) if records and python_filter else records
        return transformer(records) if records and transformer else records

    def note_taker_gone(self) -> None:
        """Says that nothing more will be taken. Any thread may call it."""

        def record() -> None:
            self.has_taker = False
            self._on_change()
            if self._is_to_be_freed:
                self.free()

        self._post(record)

    def free(self) -> None:
        """Has the engine free a queue that refuses new records, once all that it holds has been taken."""
        self._is_to_be_freed = True
        if not (self.has_taker or self._last_progress):
            self.take_mishaps()
            self._last_progress = self._progress()
            self._engine.free_queue(self.number)

    def replace_file(self, tag: int, descriptor: int) -> None:
        self._engine.replace_file(self.number, tag, hand_over(descriptor))

    def keep_index(self, path: str, start: float) -> None:
        self._engine.keep_index(self.number, path, start)

    def unroute(self, stream: int) -> None:
        if not self._last_progress:
            self._engine.unroute(stream, self.number)

    def mark(self) -> int:
        """The position after all that it has been given. It also makes a consumer deliver what it is holding back."""
        if self._consumer:
            self.put(b"")
        return self.position_given()

    def position_given(self) -> int:
        return self._progress()[0]

    def has_reached(self, position: int) -> bool:
        """Says whether all before this position is done with. If not, the loop is woken when it is."""
        return self._progress(position)[1] >= position

    def position_done(self) -> int:
        """Gives the position before which all is written, taken or dropped."""
        return self._progress()[1]

    def progress(self) -> object:
        """A value that changes whenever the sink takes something, however slowly it does."""
        return (
            self.position_done(),
            self._last_progress or self._engine.taken_weight(self.number),
            self._spec.transformer and self._spec.transformer.bytes_left,
            self._consumer and self._consumer.progress(),
        )

    def is_behind(self) -> bool:
        accepted, settled, _, _ = self._progress()
        return settled < accepted

    def is_blocked(self) -> bool:
        """Says whether it is full and can neither spill nor drop, so that its streams are paused."""
        return self._progress()[3]

    def lost(self) -> int:
        if self._lost_when_closed is not None:
            return self._lost_when_closed
        return self._progress()[2] + self._lost_undelivered + self._lost_in_gaps

    @property
    def was_given_up(self) -> bool:
        """Says whether its backlog was dropped for being slow, and not for a failure or by its user."""
        return self.has_dropped_all and not self.error and self._lost_when_closed is None

    def describe_failure(self) -> str:
        if self.has_failed_in_transform:
            return f"its transform raised {self.error!r}"
        return self._spec.describe_error(self.error) if self.error else ""

    @property
    def has_failed_in_transform(self) -> bool:
        return bool(self.error and self._spec.transformer and self._spec.transformer.error is self.error)

    def refuse_new(self, error: BaseException | None = None) -> None:
        """Counts all that comes from now on as lost. What it holds can still be taken."""
        self._detach(discard=False)
        if error and not self.error:
            self.error = error
            self._on_failure()

    def drop_all(self) -> None:
        """Counts all that it holds, and all that comes, as lost."""
        with self._handing_over:
            if not self.has_dropped_all:
                self.has_dropped_all = True
                self._detach(discard=True)
                self._lost_undelivered = self._consumer.give_up() if self._consumer else 0
                if self._handed_size:
                    self._lost_undelivered = math.ceil(self._lost_undelivered * self._handed_weight / self._handed_size)
                self._lost_undelivered += self._spec.transformer.give_up() if self._spec.transformer else 0

    def close_unread(self) -> None:
        """Drops everything, and counts none of that as lost, since its user wants no more."""
        self._lost_when_closed = self.lost()
        self.drop_all()

    def fail(self, error: BaseException, tag: int | None = None) -> None:
        """Ends the queue with an error. Any thread may call it."""

        def record() -> None:
            if not self.has_dropped_all:
                self.error, self.failed_tag = error, tag
                self.drop_all()
                self._on_failure()

        self._post(record)

    def skip(self, tag: int, offset: int, size: int, error: OSError) -> None:
        """Counts a gap. Its consumer calls it, when a file has refused so many of its undelivered bytes."""
        assert self._consumer
        with self._handing_over:
            if not self.has_dropped_all:
                self._lost_in_gaps += round(size * self._weight_per_byte)
                self._consumer.undelivered_bytes = max(0, self._consumer.undelivered_bytes - size)
        self._post(lambda: self._handle(("refused", tag, offset, size, error)))

    def take_mishaps(self) -> None:
        """Handles what the engine reports of the queue's files. It runs on the pump's loop."""
        for mishap in () if self._last_progress else self._engine.take_mishaps(self.number):
            self._handle(mishap)

    def _progress(self, report_at: int | None = None) -> tuple[int, int, int, bool]:
        return self._last_progress or self._engine.progress(self.number, report_at)

    def _detach(self, discard: bool) -> None:
        if not self._last_progress:
            self._engine.detach(self.number, discard)

    def _handle(self, mishap: Mishap) -> None:
        _, tag, _, _, error = mishap
        if error and tag != INDEX_TAG and not self.error:  # the index loses nothing by a refusal
            self.error, self.failed_tag = error, tag
        if self._spec.on_mishap:
            self._spec.on_mishap(mishap)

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
        self.note_taker_gone()

    def _deliver_all(self, consumer: Consumer) -> None:
        transformer = self._spec.transformer
        consumer.begin()
        while (records := self.take(consumer.next_timeout())) is not None:
            size = sum(len(data) for kind, _, _, data in records if kind != MESSAGE)
            with self._handing_over:
                weight = size
                if consumer.gets_labelled_lines:
                    weight = self._engine.taken_weight(self.number) - self._handed_weight
                elif transformer:
                    weight = transformer.batch_size - transformer.bytes_left if records else 0
                if consumer.gets_labelled_lines or transformer:
                    self._handed_size += size
                    self._handed_weight += weight
                    self._weight_per_byte = weight / max(size, 1)
                if self.has_dropped_all:
                    self._lost_undelivered += weight
                    return
                consumer.undelivered_bytes = size
            consumer.deliver(records)
            consumer.undelivered_bytes = 0
