"""A relay's way to its launcher: srun's stdout. Reports go at once, and output as far as there is credit for it."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable

from rankpump._engine.interface import Record, Route
from rankpump._launch.allocation.messages import Report
from rankpump._launch.allocation.wire import as_lines, channel_of, output_frame, report_frame
from rankpump._os import threads
from rankpump._sinks.base import BaseSink, Outlet
from rankpump._sinks.queue import Consumer, QueueSpec
from rankpump._state.rank_state import StreamState
from rankpump._text.kinds import BYTES
from rankpump._util.waiting import Condition

_LARGEST_WRITE = 1 << 18


class Uplink:
    def __init__(self, node: int) -> None:
        self._node, self._descriptor = node, os.dup(1)
        os.dup2(2, 1)  # nothing else may write between our lines
        self._writing = threading.Lock()
        self._reports: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
        self._credit = threading.Condition()
        self._sent = 0
        self._limit: float = 0  # on the bytes of output, in all
        self._write(b"\n")  # in case a login script has left a line unended
        self._reporter = threads.start("reports", self._send_reports)

    def report(self, report: Report) -> None:
        """Sends a report after those before it. It does not block."""
        self._reports.put(report)

    def allow(self, limit: float) -> None:
        with self._credit:
            self._limit = max(self._limit, limit)
            self._credit.notify()

    def send_output(self, pieces: list[tuple[int, bytes]]) -> None:
        """Sends bytes on channels. It blocks while the launcher's sinks are full, and so in the end do the ranks."""
        frames, size = [], 0
        for index, (channel, data) in enumerate(pieces, 1):
            frames.append(output_frame(channel, data))
            size += len(data)
            if size >= _LARGEST_WRITE or self._sent + size >= self._limit or index == len(pieces):
                with self._credit:
                    self._credit.wait_for(lambda: self._sent < self._limit)
                self._write(as_lines(self._node, b"".join(frames)))
                frames, size, self._sent = [], 0, self._sent + size

    def close(self, timeout: float) -> None:
        self._reports.put(None)
        self._reporter.join(timeout)

    def _send_reports(self) -> None:
        threads.block_io_signals()
        reports: list[Report | None] = []
        while None not in reports:
            reports = [self._reports.get(), *(self._reports.get() for _ in range(self._reports.qsize()))]
            if frames := b"".join(report_frame(report) for report in reports if report is not None):
                self._write(as_lines(self._node, frames))

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._writing, contextlib.suppress(OSError):  # the launcher has gone, which our stdin will show
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


class UplinkSink(BaseSink):
    """Passes on the exact bytes of every stream. It never spills, so a node's memory and disk stay bounded."""

    def __init__(self, uplink: Uplink) -> None:
        super().__init__(None, None)
        self._uplink = uplink
        self._channels: dict[int, int] = {}  # by tag

    def __repr__(self) -> str:
        return "the link to the launcher"

    def has_sent_all_so_far(self) -> Condition:
        position = self._queue.mark()
        return lambda: self._queue.has_reached(position)

    def _open(self) -> Outlet:
        self._queue = self._pump.open_queue(QueueSpec("block", 0, consumer=_Sender(self._send)))
        return Outlet(self._choice, self._route)

    def _route(self, stream: StreamState) -> Route:
        self._channels[stream.facts.key] = channel_of(stream.facts.rank.number, stream.facts.name)
        return Route(self._queue.number, stream.facts.key, "exact")

    def _send(self, records: list[Record]) -> None:
        self._uplink.send_output([(self._channels[tag], data) for kind, tag, _, data in records if kind == BYTES])


class _Sender(Consumer):
    def __init__(self, send: Callable[[list[Record]], None]) -> None:
        self._send = send

    def deliver(self, records: list[Record]) -> None:
        self._send(records)
