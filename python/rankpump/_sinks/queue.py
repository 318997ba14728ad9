"""The facade's end of one engine queue, and the thread that empties it where Python must."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from rankpump._engine.interface import MESSAGE, Record, hand_over
from rankpump._util import threads

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._sinks.base import QueuedSink


class Consumer:
    """Delivers a queue's records. All but `give_up` run on the outlet's thread."""

    in_hand = 0
    """How many of the ranks' bytes it has been given and has not delivered."""

    def begin(self) -> None:
        pass

    def deliver(self, records: list[Record]) -> None:
        """Gets no records when its `patience` has run out."""
        raise NotImplementedError

    def patience(self) -> float | None:
        return None

    def give_up(self) -> int:
        """Stops as soon as it can, and says how many bytes that loses. Any thread may call it."""
        return self.in_hand

    def close(self) -> None:
        pass


class SinkQueue:
    def __init__(
        self,
        core: Core,
        sink: QueuedSink,
        *,
        destination: str | None = None,
        descriptor: int | None = None,
        consumer: Consumer | None = None,
        drop_notice: tuple[bytes, bytes] | None = None,
    ) -> None:
        """The engine writes a `destination`, a thread feeds a `consumer`, and with neither the sink takes records."""
        self.sink = sink
        self.is_awaited = bool(destination or consumer)
        self.error: BaseException | None = None
        self.failed_tag: int | None = None
        self.news = 0  # counts the engine's events about it
        self.thread: threading.Thread | None = None
        self._core, self._consumer = core, consumer
        self._abandoned = False
        self._lost_in_hand = 0
        self._lost_when_dismissed: int | None = None
        file = None if descriptor is None else hand_over(descriptor)
        self.queue = core.engine.open_queue(sink._overflow, sink._spill_limit, destination, file, drop_notice)
        core.outlets[self.queue] = self
        if consumer:
            self.thread = threads.start("sink", lambda: self._run(consumer))

    def mark(self) -> int:
        """The position after all that it has been given. An empty message makes a consumer let go of what it holds."""
        with self._core.monitor.lock:
            if self._consumer:
                self._core.engine.put(self.queue, b"")
            return self._core.engine.progress(self.queue, None)[0]

    def has_reached(self, position: int) -> bool:
        return self._core.engine.progress(self.queue, position)[1] >= position

    def settled(self) -> int:
        return self._core.engine.progress(self.queue, None)[1]

    def is_behind(self) -> bool:
        accepted, settled, _, _ = self._core.engine.progress(self.queue, None)
        return settled < accepted

    def is_blocked(self) -> bool:
        return self._core.engine.progress(self.queue, None)[3]

    def lost(self) -> int:
        if self._lost_when_dismissed is not None:
            return self._lost_when_dismissed
        return self._core.engine.progress(self.queue, None)[2] + self._lost_in_hand

    def dismiss(self) -> None:
        """Its user wants no more, so nothing more counts as lost."""
        with self._core.monitor.lock:
            self._lost_when_dismissed = self.lost()
            self.abandon()

    @property
    def was_given_up(self) -> bool:
        return self._abandoned and not self.error and self._lost_when_dismissed is None

    def abandon(self) -> None:
        """Counts all that it holds, and all that comes, as lost."""
        with self._core.monitor.lock:
            if not self._abandoned:
                self._abandoned = True
                self._core.engine.detach(self.queue, True)
                self._lost_in_hand = self._consumer.give_up() if self._consumer else 0

    def fail(self, error: BaseException, tag: int | None = None) -> None:
        with self._core.monitor.lock:
            if not self._abandoned:
                self.error, self.failed_tag = error, tag
                self.abandon()
                self._core.on_sink_failure(self)
                self._core.monitor.notify()

    def _run(self, consumer: Consumer) -> None:
        try:
            try:
                consumer.begin()
                while (records := self._core.engine.take(self.queue, consumer.patience())) is not None:
                    size = sum(len(data) for kind, _, _, data in records if kind != MESSAGE)
                    with self._core.monitor.lock:
                        if self._abandoned:
                            self._lost_in_hand += size
                            return
                        consumer.in_hand = size
                    consumer.deliver(records)
                    consumer.in_hand = 0
            finally:
                consumer.close()
        except BaseException as error:
            self.fail(error)
