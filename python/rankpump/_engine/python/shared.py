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
        self.queues: list[Queue] = []
        self.events: list[Event] = []
        self.listener = Parker()
        self.reader = Parker()  # to cut short a pause in which it lets data gather
        self.allows_long_pauses = self.closed = False
        self.threads: list[threading.Thread] = []

    def locked(self) -> threading.Lock:
        """The lock, for `with`, once it is this thread's turn. Under a flood the reader would always get it first."""
        with self._turnstile, self._lock:
            return self._lock

    def notify(self, reader_needed: bool = False) -> None:
        """Wakes every thread that now has work. Call it with the lock, after any change."""
        for number, queue in enumerate(self.queues):
            if queue.is_readable() or queue.is_exhausted():
                queue.consumer.unpark()
            if queue.spiller_started and (queue.wants_spill() or queue.detached):
                queue.spiller.unpark()
            if queue.news:
                self.events.append(("progress", number, 0, None))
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

    def spawn(self, name: str, work: Callable[[], None]) -> None:
        """Starts a thread whose crash becomes an event, so that no waiter is left waiting."""

        def guarded() -> None:
            try:
                threads.block_io_signals()
                work()
            except BaseException as error:
                self.report(("crashed", 0, 0, error))

        self.threads.append(threads.start(name, guarded))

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
