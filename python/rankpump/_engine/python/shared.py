"""What the engine's threads share, under one lock that is never held across a read or a write."""

import io
import threading
from collections.abc import Callable

from rankpump._engine.interface import Event, Mishap
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.queue.batch import Batch
from rankpump._engine.python.stream import Stream
from rankpump._engine.python.stream.countdown import Countdown
from rankpump._engine.python.stream.pipe import Pipe
from rankpump._engine.python.sys.poller import Poller
from rankpump._os import threads
from rankpump._os.threads import Parker
from rankpump._util.waiting import Deadline


class Shared:
    def __init__(self, poller: Poller, spill_folder: str) -> None:
        self.poller = poller
        self.spill_folder = spill_folder
        self._lock = threading.Lock()
        self._turnstile = threading.Lock()
        self.streams: dict[int, Stream] = {}
        self.pipes: dict[int, Pipe] = {}  # the open streams that have a descriptor
        self.countdowns: list[Countdown] = []
        self.catch_up_asked: int | None = None  # the allowance of a `catch_up` that the reader has not begun yet
        self.after_cr: set[int] = set()  # the streams whose last read ended in a CR, which may be half of a CRLF
        self.queues: dict[int, Queue] = {}
        self.changed: set[Queue] = set()  # since the last `notify`
        self.full: set[Queue] = set()  # as of the last `notify`
        self.events: list[Event] = []
        self.listener = Parker()
        self.reader = Parker()  # to cut short a pause in which it lets data gather
        self.allows_long_pauses = self.closed = False
        self.threads: set[threading.Thread] = set()  # the writers and spillers

    def locked(self) -> threading.Lock:
        """The lock, for `with`, once it is this thread's turn. Under a flood the reader would always get it first."""
        with self._turnstile, self._lock:
            return self._lock

    def notify(self, reader_needed: bool = False) -> None:
        """Wakes every thread that now has work. Call it with the lock, after any change."""
        while self.changed:
            queue = self.changed.pop()
            self.full.add(queue) if queue.is_full() else self.full.discard(queue)
            if queue.is_readable() or queue.is_exhausted():
                queue.consumer.unpark()
            if queue.spiller_started and (queue.wants_spill() or queue.detached):
                queue.spiller.unpark()
            if queue.news:
                self.events.append(("progress", queue.number, 0, None))
                queue.news = False
            if queue.relieved:
                self.poller.wake()
                queue.relieved = False
        if self.events:
            self.listener.unpark()
        if reader_needed:
            self.reader.unpark()
            self.poller.wake()

    def report(self, event: Event) -> None:
        with self.locked():
            self.events.append(event)
            self.notify()

    def end_stream(self, number: int, reason: str, error: OSError | None = None) -> None:
        stream = self.streams[number]
        if not stream.ended:
            stream.finish()
            self.events.append((reason, number, 0, error))

    def note_trailing_cr(self, number: int) -> bool:
        """Call it after a stream has got bytes. Says whether the reader has a new deadline for that."""
        is_new = self.streams[number].holds_cr_line() and number not in self.after_cr
        if is_new:
            self.after_cr.add(number)
        return is_new

    def leave_queue(self, number: int) -> None:
        with self.locked():
            self.queues[number].users -= 1
            if not self.queues[number].users:
                del self.queues[number]
                self.events.append(("freed", number, 0, None))
                self.notify()

    def fail_queue(self, number: int, tag: int, error: OSError) -> None:
        with self.locked():
            self.queues[number].detach(discard=True)
            self.events.append(("write failed", number, tag, error.with_traceback(None)))
            self.notify()

    def note_mishaps(self, number: int, mishaps: list[Mishap]) -> None:
        with self.locked():
            if not self.queues[number].mishaps:
                self.events.append(("mishaps", number, 0, None))
            self.queues[number].note_mishaps(mishaps)
            self.notify()

    def spawn_for_queue(self, name: str, number: int, work: Callable[[], None]) -> None:
        """Starts a thread that uses a queue until it returns. Call it with the lock."""

        def work_and_leave() -> None:
            work()
            self.leave_queue(number)
            with self.locked():
                self.threads.discard(thread)

        self.threads.add(thread := self.spawn(name, work_and_leave))
        self.queues[number].users += 1

    def spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Starts a thread whose crash becomes an event, so that no waiter is left waiting."""

        def guarded() -> None:
            try:
                threads.block_io_signals()
                work()
            except BaseException as error:
                self.report(("crashed", 0, 0, error))

        return threads.start(name, guarded)

    def take(self, number: int, timeout: float | None, files: dict[int, io.FileIO]) -> Batch | None:
        """A queue's next batch: an empty one at the timeout, None if no more will come. New files go to `files`."""
        queue, deadline = self.queues[number], Deadline(timeout)
        while True:
            with self.locked():
                taken = queue.pop()
                replaced = [files[tag] for tag in queue.new_files if tag in files]
                files.update(queue.new_files)
                queue.new_files.clear()
                self.notify()
                is_exhausted = queue.is_exhausted()
            for file in replaced:
                file.close()
            if taken is not None:
                break
            if is_exhausted:
                return None
            if deadline.has_passed():
                return Batch()
            queue.consumer.park(deadline.left())
        try:
            return taken if isinstance(taken, Batch) else taken.load()
        except OSError as error:
            self.fail_queue(number, 0, error)
            return None
