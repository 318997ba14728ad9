"""What a `Pump` and a `Job` are made of: the engine, the sinks, and each rank's way from added to ended."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from rankpump._engine import choice
from rankpump._engine.interface import EVERYTHING, Event, Route
from rankpump._os import host
from rankpump._os.descriptors import hand_over
from rankpump._pump.exits import Exits
from rankpump._pump.loop import Loop
from rankpump._pump.notices import Notices
from rankpump._pump.rank import PumpRank
from rankpump._pump.sink_host import SinkHost
from rankpump._pump.starter import Starter
from rankpump._pump.stopping import Stopper
from rankpump._pump.table import Attempt, RankState, Stream
from rankpump._pump.waiters import Waiters
from rankpump._results.errors import StateError
from rankpump._results.rank import Rank
from rankpump._results.sink import Sink
from rankpump._sinks.base import BaseSink
from rankpump._sinks.facts import StreamFacts
from rankpump._sinks.queue import SinkQueue
from rankpump._util import checks, threads
from rankpump._util.locks import Lock
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._pump.input.feeder import Feeder
    from rankpump._pump.sources.files import Follower
    from rankpump._results.result import Result

Intake = tuple[int | None, bytes]
"""A descriptor that we own, or None for a stream that is fed; and the bytes that come before its own."""

_T = TypeVar("_T")

_GRACE_AFTER_STOP = 2.0
"""In place of no limit: a stop must end, even if a daemon that has left the group holds the pipe."""


class Core:
    def __init__(self, sinks: Sequence[Sink], engine: str | None, grace: float | None, max_line: int) -> None:
        self.sinks: list[BaseSink] = []
        for sink in sinks:
            if not isinstance(sink, BaseSink):
                raise TypeError(f"{sink!r} is not a sink, such as Console() or LogDir(path)")
            if sink._given_host or sinks.count(sink) > 1:
                raise ValueError(f"{sink!r} is in use already: a sink serves one pump or job")
            self.sinks.append(sink)
        self.grace = checks.seconds("grace", grace)
        self.bounded_grace = _GRACE_AFTER_STOP if self.grace is None else self.grace
        self.max_line = min(checks.whole_number("max_line", max_line, least=4), EVERYTHING // 2)
        self.engine_name = choice.choose(engine)
        self.monitor = Waiters()
        self.notices = Notices(self.monitor)
        self.exits, self.stopper = Exits(self), Stopper(self)
        self.attempt = Attempt(0)
        self.outlets: dict[SinkQueue, BaseSink] = {}
        self.sink_threads: list[threading.Thread] = []
        self.open_streams: dict[int, Stream] = {}  # by key
        self.helpers: list[threading.Thread] = []
        self.starter = Starter()
        self.feeder: Feeder | None = None
        self.follower: Follower | None = None
        self.resizers: set[Callable[[os.terminal_size | None], None]] = set()  # one for each rank on a pty
        self.size_is_followed = False  # a timer or a signal handler calls them
        self.closing = self.is_drained = self.closed = False
        self.close_lock = Lock()
        self.final_lost: dict[Sink, int] | None = None
        self.errors_raised = 0  # how many failures of sinks a `SinkError` has told of

        # A job sets these.
        self.node: int | None = None
        self.is_job = False
        self.more_to_come: set[object] = set()  # what is under way that will bring ranks
        self.on_exit: Callable[[RankState], None] = lambda member: None
        self.on_sink_failure: Callable[[], None] = lambda: None

        self._keys = itertools.count(2, 2)
        self.engine = choice.start(self.engine_name, self.max_line)
        self.supervisor = Loop(self.engine, self.monitor, self._handle)
        self._bind_sinks()
        host.adopt(self)

    def _bind_sinks(self) -> None:
        try:
            for sink in self.sinks:
                sink._given_host = SinkHost(self, sink)
                sink._open()
        except BaseException:
            self.supervisor.close(self.engine.close)
            for thread in self.sink_threads:
                thread.join()
            for sink in self.sinks:
                sink._given_host = None
            raise

    def check_open(self) -> None:
        self.monitor.check()
        if self.closing:
            raise StateError("the pump is closed")

    def check_not_in_sink(self, call: str) -> None:
        self.monitor.check()
        ours = [part.thread for part in (self.supervisor, self.notices, self.starter)]
        ours += self.sink_threads
        if self.monitor.is_held_here():
            raise StateError(f"{call}() cannot be called from a signal handler that has broken into the pump")
        if threading.current_thread() in ours:
            raise StateError(f"{call}() cannot be called from inside a sink or a log handler: it would wait for itself")

    def before_adding(self) -> None:
        for sink in self.sinks:
            sink._before_adding()

    def reserve(self, number: int | None, label: str | None) -> RankState:
        """A rank with its number set aside. Call `admit` or `withdraw` next."""
        if number is not None:
            number = checks.whole_number("rank", number)
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string, not {label!r}")
        self.check_open()
        with self.monitor.lock:
            member = RankState(self.attempt, self.attempt.claim(number), label, next(self._keys))
        member.rank = PumpRank(self, member)
        return member

    def withdraw(self, member: RankState) -> None:
        with self.monitor.lock:
            member.attempt.unclaim(member.number)
            for stream, sink in itertools.product(member.streams.values(), self.sinks):
                sink._withdraw(stream.facts)

    def admit(self, member: RankState, names: Iterable[str], take: Callable[[], Mapping[str, Intake]]) -> Rank:
        """Starts to read the named streams. `take` gives them, and is called only when nothing else can fail."""
        routes: dict[str, list[Route]] = {name: [] for name in names}
        try:
            if not self.more_to_come:
                self.before_adding()
            for name, resolved in routes.items():
                stream = member.streams[name] = Stream(self.engine, member.key + (name == "stderr"), member, name)
                stream.facts = StreamFacts(stream.key, name, member.facts())
                for sink in self.sinks:
                    if sink._selects(stream.facts):
                        stream.keep = max(stream.keep, sink._bytes_to_keep)
                        resolved += filter(None, [sink._route(stream.facts)])
                        stream.log = sink._log_path(stream.facts) or stream.log
            with self.monitor.lock:
                self.check_open()
                intakes = take()
                owned, routes = routes, {}
                self._register(member, owned, intakes)
        except BaseException:
            if member.number not in member.attempt.members:
                for route in itertools.chain(*routes.values()):
                    if route.file is not None:
                        os.close(route.file)
                self.withdraw(member)
            raise
        return member.rank

    def _register(self, member: RankState, routes: dict[str, list[Route]], intakes: Mapping[str, Intake]) -> None:
        member.attempt.members[member.number] = member
        for name, stream in member.streams.items():
            descriptor, head = intakes[name]
            ready = [
                route if route.file is None else route._replace(file=hand_over(route.file)) for route in routes[name]
            ]
            self.engine.add_stream(
                stream.key, None if descriptor is None else hand_over(descriptor), ready, stream.keep, head
            )
            self.open_streams[stream.key] = stream
        for sink in self.sinks:
            sink._added(member.facts(), [stream.facts for stream in member.streams.values()])
        if member.control:
            if len(member.attempt.members) == 1 and host.ignores_children():
                self.notices.warn("this process ignores SIGCHLD, so exit codes are thrown away and all ranks give 0")
            self.exits.watch(member)
        self.check_ended(member)

    def _handle(self, events: list[Event]) -> None:
        held_open = []
        for kind, key, tag, error in events:
            if kind == "exited":
                self.exits.handle(key)
            elif kind == "progress":
                pass
            elif kind == "write failed":
                list(self.outlets)[key].fail(error or OSError(), tag)
            elif kind == "spill failed":
                self.notices.warn(
                    f"the backlog of {list(self.outlets.values())[key]!r} cannot go to disk, so ranks wait: {error}"
                )
            elif kind == "crashed":
                self.monitor.crash = error
            else:
                stream = self.open_streams.pop(key)
                stream.end(kind)
                if kind == "grace":
                    held_open.append(stream.member.number)
                elif error:
                    self.notices.warn(f"cannot read the {stream.name} of rank {stream.member.number}: {error}")
                self.check_ended(stream.member)
        if held_open:
            self.notices.warn(
                f"stopped reading {name_ranks(held_open)}: another process still held the pipe open "
                f"{self.bounded_grace:g} s after the exit (the grace)"
            )

    def check_ended(self, member: RankState, forced: bool = False) -> None:
        is_done = not (member.holds or (member.control and member.returncode is None))
        if not member.ended and (forced or (is_done and all(stream.reason for stream in member.streams.values()))):
            member.ended = True
            member.attempt.ended.append(member)
            while member.cleanups:
                member.cleanups.pop()()

    def next_attempt(self) -> None:
        with self.monitor.lock:
            earlier = [sink._host.attempt for sink in self.sinks]
            self.attempt = Attempt(self.attempt.number + 1)
            for sink, view in zip(self.sinks, earlier, strict=True):
                sink._attempt_replaced(view)

    def lost(self) -> dict[Sink, int]:
        if self.final_lost is not None:
            return dict(self.final_lost)
        lost: dict[Sink, int] = {}
        for outlet, sink in self.outlets.items():
            if count := outlet.lost():
                lost[sink] = lost.get(sink, 0) + count
        return lost

    def snapshot(self, attempt: Attempt | None = None) -> Result:
        self.monitor.check()
        attempt = attempt or self.attempt
        with self.monitor.lock:
            if self.closed:
                for member in attempt.members.values():
                    self.exits.reap(member)
            return attempt.result(self.lost())

    def send_signal(self, number: int) -> None:
        def send() -> None:
            for member in self.attempt.members.values():
                if member.control and member.is_running:
                    member.control.send_signal(number)

        self.supervisor.call(send)

    def uninterrupted(self, work: Callable[[], _T], cancel: Callable[[], object] | None = None) -> _T:
        self.check_open()
        return self.starter.call(work, cancel)

    def start_helper(self, name: str, work: Callable[[], object]) -> None:
        """A short-lived thread, which `close` joins."""
        with self.monitor.lock:
            self.helpers = [*(thread for thread in self.helpers if thread.is_alive()), threads.start(name, work)]

    def get_feeder(self) -> Feeder:
        with self.monitor.lock:
            if not self.feeder:
                from rankpump._pump.input.feeder import Feeder

                self.feeder = Feeder(self.monitor.lock, self.notices)
            return self.feeder
