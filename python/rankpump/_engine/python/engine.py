"""The engine's operations. `rankpump._engine.interface.Engine` says what each of them means."""

import contextlib
import itertools
import time

from rankpump._engine.interface import Event, Fold, IndexRun, Mishap, ProcessSpec, Record, Route, Started, StartOptions
from rankpump._engine.python import sys
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.shared import Shared
from rankpump._engine.python.stream import Stream
from rankpump._engine.python.stream.countdown import Countdown
from rankpump._engine.python.stream.pipe import Pipe
from rankpump._engine.python.workers import writer
from rankpump._engine.python.workers.reader import Reader
from rankpump._model.time_index import ENTRY, LENGTH_BITS, LONGEST_ENTRY, time_of
from rankpump._os.host import keep_freed_memory
from rankpump._text import fold
from rankpump._text.format import label

_STUCK_AFTER = 0.5
_NOT_PLAIN = bytes([*range(9), *range(11, 32), 0x7F, 0xC2])  # in UTF-8, the controls beyond ASCII begin with 0xC2


class Engine:
    def __init__(self, max_line: int, spill_folder: str, thread_reader: bool) -> None:
        keep_freed_memory()
        self._max_line = max_line
        self._shared = Shared(sys.new_poller(thread_reader), spill_folder)
        self._numbers = itertools.count()  # for queues
        self._reader = self._shared.spawn("read", Reader(self._shared).run)

    def open_queue(
        self,
        overflow: str,
        spill_limit: int,
        destination: str | None,
        file: int | None,
        drop_notice: tuple[bytes, bytes] | None,
    ) -> int:
        shared = self._shared
        with shared.locked():
            number, has_writer = next(self._numbers), destination is not None
            shared.queues[number] = Queue(number, shared.changed, overflow, spill_limit, has_writer, drop_notice)
            if file is not None:
                shared.queues[number].attach(0, file)
            if destination is not None:
                shared.spawn_for_queue("write", number, lambda: writer.run(shared, number, destination))
            return number

    def add_stream(self, stream: int, file: int | None, routes: list[Route], keep: int, head: bytes) -> None:
        shared = self._shared
        with shared.locked():
            added = shared.streams[stream] = Stream(routes, keep, self._max_line, shared.queues, file is None)
            added.push(head)
            if file is not None:
                try:
                    shared.pipes[stream] = Pipe(shared.poller.open(stream, sys.adopt(file)))
                except OSError as error:
                    shared.end_stream(stream, "error", error)
            shared.notify(reader_needed=shared.note_trailing_cr(stream) or added.is_paused())

    def feed(self, stream: int, data: bytes, is_new_file: bool, when: float | None = None) -> bool:
        with self._shared.locked():
            fed = self._shared.streams.get(stream)
            if fed is None:
                return True
            if is_new_file:
                fed.break_line()
            fed.time_given = when
            fed.push(data)
            paused = fed.is_paused()
            self._shared.notify(reader_needed=self._shared.note_trailing_cr(stream) or paused)
            return not paused

    def play(self, run: IndexRun) -> tuple[int, int | None]:
        count, paused = 0, None
        for tick, log, packed in ENTRY.iter_unpack(memoryview(run.entries)[run.start :]):
            if run.first_tick + tick >= run.stop_tick or log not in run.cursors:
                break
            if cursor := run.cursors[log]:
                start, length = cursor.position - cursor.data_offset, packed & LONGEST_ENTRY
                if packed >> LENGTH_BITS != cursor.position or not 0 <= start < start + length <= len(cursor.data):
                    break
                cursor.position += length
                data = cursor.data[start : start + length]
                if not self.feed(cursor.stream, data, False, time_of(run.first_tick + tick)):
                    paused = cursor.stream
            count += 1
        return count, paused

    def end_streams(self, streams: list[int], reason: str, delay: float, allowance: int) -> None:
        shared = self._shared
        with shared.locked():
            for stream in streams:
                if pipe := shared.pipes.get(stream):
                    pipe.allowance = allowance + pipe.source.waiting()
                elif stream in shared.streams and shared.streams[stream].is_fed:
                    shared.end_stream(stream, reason)
            shared.countdowns.append(Countdown(streams, reason, delay))
            shared.notify(reader_needed=True)

    def catch_up(self, allowance: int) -> None:
        with self._shared.locked():
            self._shared.catch_up_asked = allowance
            self._shared.notify(reader_needed=True)

    def unroute(self, stream: int, queue: int) -> None:
        with self._shared.locked():
            self._shared.queues[queue].latched.discard(stream)
            if routed := self._shared.streams.get(stream):
                routed.unroute(self._shared.queues[queue])
                self._shared.notify(reader_needed=True)

    def receipt(self, stream: int, limit: int, forget: bool) -> tuple[int, float, bytes]:
        with self._shared.locked():
            found = self._shared.streams[stream]
            if forget and found.ended:
                del self._shared.streams[stream]
            kept = bytes(memoryview(found.kept)[max(0, len(found.kept) - limit) :])
            return found.bytes_read, time.monotonic() - found.last_read, kept

    def start(self, common: StartOptions, starts: list[ProcessSpec]) -> tuple[list[Started], Exception | None]:
        return [], NotImplementedError("Python has no quicker way than `Popen`, which the facade then uses")

    def reap(self, pid: int) -> int | None:
        raise ChildProcessError("this engine starts no process")

    def allow_long_pauses(self, is_allowed: bool) -> None:
        self._shared.allows_long_pauses = is_allowed

    def new_fold(self) -> Fold:
        return fold.Fold()

    def is_plain(self, data: bytes) -> bool:
        return len(data.translate(None, _NOT_PLAIN)) == len(data)

    def label(self, block: bytes, prefix: bytes, newline: bytes) -> bytes:
        return label(block if block.isascii() else block.decode(errors="replace").encode(), prefix, newline, newline)

    def write_some(self, descriptor: int, data: bytes, start: int) -> int:
        return sys.write_some(descriptor, [memoryview(data)[start:]])

    def watch(self, process: int, pid: int) -> bool:
        with self._shared.locked(), contextlib.suppress(OSError):
            if not self._shared.closed:
                self._shared.poller.watch(process, pid)
                return True
        return False

    def events(self, timeout: float | None) -> list[Event]:
        shared = self._shared
        shared.listener.park(timeout)
        with shared.locked():
            events, shared.events = shared.events, []
            return events

    def wake(self) -> None:
        self._shared.listener.unpark()

    def replace_file(self, queue: int, tag: int, file: int) -> None:
        with self._shared.locked():
            self._shared.queues[queue].attach(tag, file)

    def keep_index(self, queue: int, path: str, start: float) -> None:
        with self._shared.locked():
            self._shared.queues[queue].index = path, start

    def keep_trying(self, queue: int) -> None:
        self._shared.queues[queue].keeps_trying = True

    def take_mishaps(self, queue: int) -> list[Mishap]:
        with self._shared.locked():
            mishaps, self._shared.queues[queue].mishaps = self._shared.queues[queue].mishaps, []
            return mishaps

    def split_lines(self, data: bytes) -> list[bytes]:
        return data.split(b"\n")[-2::-1]

    def put(self, queue: int, message: bytes, line_break: bytes) -> None:
        with self._shared.locked():
            if line_break and self._shared.queues[queue].is_mid_line:
                self._shared.queues[queue].is_mid_line, message = False, line_break + message
            self._shared.queues[queue].push_message(message)
            self._shared.notify(reader_needed=self._shared.queues[queue].pauses_streams)

    def take(self, queue: int, timeout: float | None) -> list[Record] | None:
        if (batch := self._shared.take(queue, timeout, {})) is None:
            return None
        self._shared.queues[queue].delivered_weight += sum(record[4] for record in batch.records)
        return [record[:4] for record in batch.records]

    def progress(self, queue: int, report_at: int | None) -> tuple[int, int, int, bool]:
        with self._shared.locked():
            asked = self._shared.queues[queue]
            progress = asked.progress()
            if report_at is not None and report_at > progress[1]:
                asked.report_settled = min(report_at, asked.report_settled or report_at)
            return progress

    def taken_weight(self, queue: int) -> int:
        return self._shared.queues[queue].delivered_weight

    def detach(self, queue: int, discard: bool) -> None:
        with self._shared.locked():
            self._shared.queues[queue].detach(discard)
            self._shared.notify()

    def free_queue(self, queue: int) -> None:
        self._shared.leave_queue(queue)

    def close(self) -> None:
        shared = self._shared
        with shared.locked():
            shared.closed = True
            for queue in shared.queues.values():
                queue.detach(discard=queue.has_writer)
            shared.notify(reader_needed=True)
            others = list(shared.threads)
        deadline = time.monotonic() + _STUCK_AFTER
        self._reader.join()
        for thread in others:
            thread.join(max(0.0, deadline - time.monotonic()))
        with shared.locked():
            while shared.pipes:
                shared.pipes.popitem()[1].source.close()
            shared.poller.close()
