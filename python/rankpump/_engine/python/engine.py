"""The engine's operations. `rankpump._engine.interface.Engine` says what each of them means."""

from __future__ import annotations

import time

from rankpump._engine.interface import Event, Record, Route
from rankpump._engine.python import sys
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.shared import Shared
from rankpump._engine.python.stream import Stream
from rankpump._engine.python.stream.countdown import Countdown
from rankpump._engine.python.stream.pipe import Pipe
from rankpump._engine.python.workers import writer
from rankpump._engine.python.workers.reader import Reader

_STUCK_AFTER = 0.5


class Engine:
    def __init__(self, max_line: int, spill_folder: str, thread_reader: bool) -> None:
        self._max_line = max_line
        self._state = Shared(sys.new_poller(thread_reader), spill_folder)
        self._state.spawn("read", Reader(self._state).run)

    def open_queue(
        self,
        overflow: str,
        spill_limit: int,
        destination: str | None,
        file: int | None,
        drop_notice: tuple[bytes, bytes] | None,
    ) -> int:
        state = self._state
        with state.locked():
            number = len(state.queues)
            state.queues.append(Queue(overflow, spill_limit, destination is not None, drop_notice))
            if file is not None:
                state.queues[number].attach(0, file)
            if destination is not None:
                state.spawn("write", lambda: writer.run(state, number, destination))
            return number

    def add_stream(self, stream: int, file: int | None, routes: list[Route], keep: int, head: bytes) -> None:
        state = self._state
        with state.locked():
            added = state.streams[stream] = Stream(routes, keep, self._max_line, state.queues, file is None)
            added.push(head)
            if file is not None:
                try:
                    state.pipes[stream] = Pipe(state.poller.open(stream, sys.adopt(file)))
                except OSError as error:
                    state.end_stream(stream, "error", error)
            state.notify(reader_needed=added.is_paused())

    def feed(self, stream: int, data: bytes, is_new_file: bool) -> bool:
        with self._state.locked():
            fed = self._state.streams.get(stream)
            if fed is None:
                return True
            if is_new_file:
                fed.break_line()
            fed.push(data)
            paused = fed.is_paused()
            self._state.notify(reader_needed=paused)
            return not paused

    def end_streams(self, streams: list[int], reason: str, delay: float, allowance: int) -> None:
        state = self._state
        with state.locked():
            for stream in streams:
                if pipe := state.pipes.get(stream):
                    pipe.allowance = allowance + pipe.source.waiting()
                elif stream in state.streams and state.streams[stream].is_fed:
                    state.end_stream(stream, reason)
            state.countdowns.append(Countdown(streams, reason, delay))
            state.notify(reader_needed=True)

    def unroute(self, stream: int, queue: int) -> None:
        with self._state.locked():
            self._state.queues[queue].latched.discard(stream)
            if routed := self._state.streams.get(stream):
                routed.unroute(self._state.queues[queue])
                self._state.notify(reader_needed=True)

    def receipt(self, stream: int, limit: int, forget: bool) -> tuple[int, float, bytes]:
        with self._state.locked():
            found = self._state.streams[stream]
            if forget and found.ended:
                del self._state.streams[stream]
            kept = bytes(memoryview(found.kept)[max(0, len(found.kept) - limit) :])
            return found.bytes_read, time.monotonic() - found.last_read, kept

    def watch(self, process: int, pid: int) -> bool:
        try:
            with self._state.locked():
                self._state.poller.watch(process, pid)
        except OSError:
            return False
        return True

    def events(self, timeout: float | None) -> list[Event]:
        state = self._state
        state.listener.park(timeout)
        with state.locked():
            events, state.events = state.events, []
            return events

    def wake(self) -> None:
        self._state.listener.unpark()

    def put(self, queue: int, message: bytes) -> None:
        with self._state.locked():
            self._state.queues[queue].push_message(message)
            self._state.notify(reader_needed=self._state.queues[queue].pauses_streams)

    def take(self, queue: int, timeout: float | None) -> list[Record] | None:
        state, asked = self._state, self._state.queues[queue]
        try:
            batch = state.take(queue, timeout, {})
            if batch is None:
                return None
            records = [record[:4] for record in batch.records]
            weight = sum(record[4] for record in batch.records)
        except BaseException:
            state.poller.wake()  # the reader sees to what Ctrl-C has left undone
            raise
        asked.in_hand, asked.delivered_weight = None, asked.delivered_weight + weight
        return records

    def progress(self, queue: int, report_at: int | None) -> tuple[int, int, int, bool]:
        with self._state.locked():
            asked = self._state.queues[queue]
            progress = asked.progress()
            if report_at is not None and report_at > progress[1]:
                asked.report_settled = min(report_at, asked.report_settled or report_at)
            return progress

    def detach(self, queue: int, discard: bool) -> None:
        with self._state.locked():
            self._state.queues[queue].detach(discard)
            self._state.notify()

    def close(self) -> None:
        state = self._state
        with state.locked():
            state.closed = True
            for queue in state.queues:
                queue.detach(discard=queue.has_writer)
            state.notify(reader_needed=True)
        deadline = time.monotonic() + _STUCK_AFTER
        reader, *others = state.threads
        reader.join()
        for thread in others:
            thread.join(max(0.0, deadline - time.monotonic()))
        with state.locked():
            while state.pipes:
                state.pipes.popitem()[1].source.close()
            state.poller.close()
