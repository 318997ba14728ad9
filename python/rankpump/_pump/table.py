"""The table of ranks: it takes each from added through exited to ended, and publishes each step. It does no I/O."""

from rankpump._pump.events import AttemptReplaced, Events, RankAdded, RankEnded, RankExited
from rankpump._pump.state import Attempt, RankState, StreamState
from rankpump._sinks.facts import Stage


class RankTable:
    def __init__(self, events: Events, stage: Stage) -> None:
        self.attempt = Attempt(0, stage)
        self.expects_ranks = False  # a job is starting or restarting
        self._events = events
        self._open_streams: dict[int, tuple[RankState, StreamState]] = {}  # by key
        self._held: dict[int, RankState] = {}  # by the key of each stream that a sink has held

    def ranks(self) -> list[RankState]:
        """Those of the present attempt."""
        return list(self.attempt.ranks.values())

    def has_open_streams(self) -> bool:
        return bool(self._open_streams)

    def add(self, rank: RankState) -> None:
        self.attempt.ranks[rank.number] = rank
        self.attempt.running_processes += rank.control is not None
        for stream in rank.streams.values():
            self._open_streams[stream.facts.key] = rank, stream
        self._events.publish(RankAdded(rank))
        self._end_if_done(rank)

    def record_exit(self, rank: RankState, returncode: int | None, order: int) -> None:
        """A followed rank has no process. Its user may give it a code, or may not."""
        rank.returncode, rank.exit_order = returncode, order
        if rank.control:
            self.attempt.running_processes -= 1
            self._events.publish(RankExited(rank))
            self._end_if_done(rank)

    def end_stream(self, key: int, reason: str) -> StreamState | None:
        """None if the stream has been ended already, by `end_all`."""
        if key not in self._open_streams:
            return None
        rank, stream = self._open_streams.pop(key)
        stream.end(reason)
        self._end_if_done(rank)
        return stream

    def hold(self, stream: int) -> None:
        """Keeps an open stream's rank from ending until `release`."""
        rank = self._held[stream] = self._open_streams[stream][0]
        rank.holds += 1

    def release(self, stream: int) -> None:
        rank = self._held[stream]
        rank.holds -= 1
        self._end_if_done(rank)

    def end_all(self) -> None:
        """The pump is closing. A rank whose process still runs ends too, without an exit."""
        for key in list(self._open_streams):
            self.end_stream(key, "closed")
        for rank in self.ranks():
            if not rank.ended:
                self._end(rank)

    def replace_attempt(self) -> None:
        """The present one's ranks must all have ended."""
        earlier, self.attempt = self.attempt, Attempt(self.attempt.number + 1, "filling")
        self._held.clear()
        self._events.publish(AttemptReplaced(earlier))

    def _end_if_done(self, rank: RankState) -> None:
        is_running = rank.control and rank.returncode is None
        if not (rank.ended or is_running or rank.holds or rank.open_stream_keys()):
            self._end(rank)

    def _end(self, rank: RankState) -> None:
        rank.ended = True
        self.attempt.ended.append(rank.number)
        while rank.cleanups:
            rank.cleanups.pop()()
        self._events.publish(RankEnded(rank))
