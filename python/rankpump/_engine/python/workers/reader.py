"""The one thread that reads every pipe: one read for each ready pipe in turn, so none can starve.

Its pollers are level-triggered, so it needs no list of the pipes that are still ready.
"""

import functools
import time

from rankpump._engine.python.shared import Shared
from rankpump._engine.python.stream.pipe import Pipe
from rankpump._engine.python.workers import spiller
from rankpump._engine.python.workers.gathering import Gathering
from rankpump._os.threads import LONGEST_WAIT

_CR_WAIT = 0.05  # after so much silence, a CR is no longer taken for the first half of a CRLF


class Reader:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._paused: dict[int, Pipe] = {}  # oldest first
        self._overdue: set[int] = set()
        self._gathering = Gathering()
        # The pipes that a `catch_up` still waits for, each with the most bytes that it may have held at the call.
        self._behind: dict[int, int] = {}
        self._is_catching_up = False

    def run(self) -> None:
        shared, timeout = self._shared, None
        while True:
            wait_began = time.monotonic()
            readable, exited = shared.poller.wait(timeout)
            now = time.monotonic()
            with shared.locked():
                if shared.closed:
                    return
                shared.events += [("exited", number, 0, None) for number in exited]
                ready = self._collect_ready(readable)
            for number in ready:
                self._serve(number)
            with shared.locked():
                if has_caught_up := self._is_catching_up and not self._behind:
                    self._is_catching_up = False
                    shared.events.append(("caught up", 0, 0, None))
                next_cr_check = self._deliver_cr_lines(wait_began, has_caught_up) if shared.after_cr else None
                timeout = self._check_timers(next_cr_check)
                shared.notify()
            pause = self._gathering.end_turn(now, shared.allows_long_pauses) - (time.monotonic() - now)
            if pause > 0 and not self._behind:
                shared.reader.park(pause)

    def _collect_ready(self, readable: list[int]) -> list[int]:
        shared = self._shared
        if (allowance := shared.catch_up_asked) is not None:
            shared.catch_up_asked, self._is_catching_up = None, True
            self._behind = {number: allowance + pipe.source.waiting() for number, pipe in shared.pipes.items()}
        if not (self._paused or self._overdue or self._behind or shared.countdowns):
            return readable
        for countdown in shared.countdowns:
            if countdown.has_run_out(time.monotonic()):
                while countdown.pipes:
                    if pipe := shared.pipes.get(number := countdown.pipes.pop()):
                        pipe.overdue = countdown.reason
                        self._overdue.add(number)
        resumed = [
            number for number, pipe in self._paused.items() if pipe.is_spent() or not shared.streams[number].is_paused()
        ]
        for number in resumed:
            self._paused.pop(number).pause(False)
        return list(dict.fromkeys([*resumed, *readable, *self._overdue, *self._behind]))

    def _serve(self, number: int) -> None:
        shared = self._shared
        with shared.locked():
            pipe = shared.pipes.get(number)
            if pipe is None or pipe.is_paused:
                return
            overdue = bool(pipe.overdue)
            spent = overdue and pipe.is_spent()
            if not spent and shared.streams[number].is_paused():
                pipe.pause(True)
                self._paused[number] = pipe
                return
        try:
            data = None if spent else pipe.source.read(overdue or number in self._behind)
        except OSError as error:
            self._end(number, "error", error.with_traceback(None))
            return
        if self._behind and (owed := self._behind.pop(number, 0)) and data and owed > len(data):
            self._behind[number] = owed - len(data)
        if data:
            with shared.locked():
                (stream := shared.streams[number]).push(data)
                if data.endswith(b"\r"):
                    shared.after_cr.add(number)
                pipe.allowance -= len(data)
                self._gathering.note_read(len(data), pipe.source.capacity)
                for route in stream.routes:
                    if route.queue.has_full_batch():
                        route.queue.consumer.unpark()
        elif data is not None:
            self._end(number, "eof")
        elif overdue:
            self._end(number, pipe.overdue)

    def _end(self, number: int, reason: str, error: OSError | None = None) -> None:
        with self._shared.locked():
            self._overdue.discard(number)
            self._behind.pop(number, None)
            self._shared.pipes.pop(number).source.close()
            self._shared.end_stream(number, reason, error)

    def _deliver_cr_lines(self, checked_at: float, is_urgent: bool) -> float | None:
        """Delivers each line that ends in CR, if its stream was silent for long enough by `checked_at` or it is urgent.

        Returns when to look again.
        """
        shared, waiting = self._shared, dict[int, float]()
        for number in shared.after_cr:
            if (stream := shared.streams.get(number)) and stream.holds_cr_line():
                if stream.is_paused() or number in self._paused:
                    waiting[number] = checked_at + _CR_WAIT
                elif checked_at < stream.last_read + _CR_WAIT and not is_urgent:
                    waiting[number] = stream.last_read + _CR_WAIT
                else:
                    stream.deliver_cr_line()
        shared.after_cr = set(waiting)
        return min(waiting.values(), default=None)

    def _check_timers(self, next_cr_check: float | None) -> float | None:
        """Starts what is due in the queues, and says how soon the next turn is needed."""
        shared, now = self._shared, time.monotonic()
        deadlines = [next_cr_check, *(countdown.restart(shared.pipes, now) for countdown in shared.countdowns)]
        shared.countdowns = [countdown for countdown in shared.countdowns if countdown.pipes]
        if any(number not in self._paused for number in (*self._overdue, *self._behind)):
            deadlines.append(now)
        for queue in shared.full | shared.changed:
            deadlines.append(queue.check_patience(now))
            if not queue.spiller_started and queue.wants_spill():
                try:
                    shared.spawn_for_queue("spill", queue.number, functools.partial(spiller.run, shared, queue.number))
                    queue.spiller_started = True
                except RuntimeError as error:  # no thread can start while the interpreter exits
                    queue.fail_spill()
                    shared.events.append(("spill failed", queue.number, 0, error))
        due = [deadline for deadline in deadlines if deadline is not None]
        return min(max(0.0, min(due) - now), LONGEST_WAIT) if due else None
