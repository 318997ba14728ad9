"""Stands in for a pump, so that a sink can be tested with no process, no pipe and no loop thread.

The queues are a real engine's, and the test feeds its streams by hand. The test's own thread plays the loop.
"""

import threading
import time
from collections import deque

from rankpump._engine import choice
from rankpump._launch.hosts import Host
from rankpump._model.node import Node
from rankpump._os.files import hand_over
from rankpump._sinks.queue import SinkQueue
from rankpump._state.arrivals import Arrivals
from rankpump._state.facts import RankFacts, StreamFacts
from rankpump._util.waiting import NEVER
from support import PATIENCE

MAX_LINE = 1 << 20


class FakeAttempt:
    def __init__(self, host, number):
        self.number, self.stage, self.numbers, self.ended = number, "open", [], Arrivals()
        self.streams = {}
        self._host = host

    def numbers_of(self, label):
        return [number for number in self.numbers if self.label_of(number) == label]

    def label_of(self, number):
        return self.streams[number, "stdout"].rank.label

    def kept_bytes(self, number, stream, limit):
        return self._host.engine.receipt(self.streams[number, stream].key, limit, False)[2]


class FakeHost:
    def __init__(self, sink, node=None):
        self.sink, self.engine = sink, choice.start(choice.choose(None), MAX_LINE)
        self.attempt, self.expects_ranks, self.is_closed = FakeAttempt(self, 0), False, False
        self.held, self.failures = set(), 0
        self._queues, self._threads, self._posted, self._keys = [], [], deque(), iter(range(2, 1000))
        sink._given_host = Host(
            self,
            self,
            MAX_LINE,
            node if node is None else Node(node, node + 1, "job", True),
            self.open_queue,
            self.engine,
        )
        sink._open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flush()
        self.sink._closing()
        self.engine.close()
        for thread in self._threads:
            thread.join(PATIENCE)
        self.is_closed = True

    # What a test does in the pump's place:

    def add(self, number, **facts):
        defaults = {"label": str(number), "local_rank": number, "host": None, "pid": None, "has_stdin": False}
        rank = RankFacts(number, attempt=self.attempt.number, handle=None, **defaults | facts)
        streams = [StreamFacts(next(self._keys), name, rank) for name in ("stdout", "stderr")]
        for stream in streams:
            route = self.sink._route(stream) if self.sink._selects(stream) else None
            if route and route.file is not None:
                route = route._replace(file=hand_over(route.file))
            self.engine.add_stream(stream.key, None, [route] if route else [], self.sink._bytes_to_keep or 1, b"")
            self.attempt.streams[number, stream.name] = stream
        self.attempt.numbers.append(number)
        self.sink._added(rank, streams)

    def feed(self, number, data, stream="stdout"):
        self.engine.feed(self.attempt.streams[number, stream].key, data, False)

    def end(self, number):
        keys = [self.attempt.streams[number, name].key for name in ("stdout", "stderr")]
        self.engine.end_streams(keys, "eof", 0, 0)
        self.wait(lambda: self.held.isdisjoint(keys))
        self.attempt.ended.add(number, None)
        if not self.sink._is_durable:  # one that is would ask for the result
            self.sink._ended(self.attempt.streams[number, "stdout"].rank, None)

    def replace_attempt(self):
        earlier, self.attempt = self.attempt, FakeAttempt(self, self.attempt.number + 1)
        self.sink._attempt_replaced(earlier)

    def flush(self):
        for queue in self._queues:
            if queue.empties_itself:
                self.wait(lambda queue=queue, mark=queue.mark(): queue.has_reached(mark))  # noqa: B008

    def lost(self):
        self.flush()
        return sum(queue.lost() for queue in self._queues)

    def wait(self, condition, deadline=NEVER):
        limit = time.monotonic() + PATIENCE
        while not (holds := self.call(condition)) and not deadline.has_passed():
            assert time.monotonic() < limit
            self.engine.events(deadline.left_within(1))
        return bool(holds)

    # What the sink sees:

    def open_queue(self, spec):
        def count_failure():
            self.failures += 1

        self._queues.append(queue := SinkQueue(self.engine, spec, self.post, count_failure))
        if spec.consumer:
            self.start_helper("sink", queue.feed_consumer)
        return queue

    def start_helper(self, name, work):
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def warn(self, text):
        raise AssertionError(text)

    def hold(self, stream):
        self.held.add(stream)

    def release(self, stream):
        self.held.remove(stream)

    def post(self, action):
        self._posted.append(action)
        self.wake()

    def wake(self, delay=0):
        self.engine.wake()

    def call(self, action):
        while self._posted:
            self._posted.popleft()()
        return action()

    def run(self, steps):
        try:
            until = self.call(lambda: next(steps))
            while True:
                until = steps.send(self.wait(until.condition, until.deadline))
        except StopIteration as end:
            return end.value
