"""The table of ranks: it takes each from added through exited to ended, and publishes each step. It does no I/O."""

import time
from collections.abc import Callable

from rankpump._model.events import LauncherFailed, SchedulerSaid, Signalled
from rankpump._model.evidence import EndOfReading
from rankpump._os import signals
from rankpump._state.attempt import Attempt, Stage
from rankpump._state.rank_state import RankState, StreamState
from rankpump._util.clock import unix_time


class RankEvent:
    def __init__(self, rank: RankState) -> None:
        self.rank = rank


class RankAdded(RankEvent):
    """An event: the rank is in the table, and its streams are being read."""


class RankExited(RankEvent):
    """An event: the exit code of the rank's process is known."""


class RankEnded(RankEvent):
    """An event: the rank has exited, and its streams are read."""


class RankForgotten(RankEvent):
    """An event: a rank that had ended has left the table, and its number is free."""


class AttemptReplaced:
    def __init__(self, earlier: Attempt) -> None:
        self.earlier = earlier


class RankTable:
    def __init__(
        self, publish: Callable[[object], None], note_change: Callable[[RankState], None], stage: Stage
    ) -> None:
        """`note_change` wakes those who wait for one rank."""
        self.attempt = Attempt(0, stage)
        self.expects_ranks = False  # a job is starting or restarting
        self.open_streams: dict[int, tuple[RankState, StreamState]] = {}  # by key
        self._publish, self._note_change = publish, note_change
        self._held: dict[int, RankState] = {}  # by the key of each stream that a sink has held

    def ranks(self) -> list[RankState]:
        """Lists the present attempt's ranks."""
        return list(self.attempt.ranks.values())

    def is_filling(self) -> bool:
        """Says whether a job is in the middle of starting its ranks."""
        return self.expects_ranks and self.attempt.stage == "filling"

    def add(self, rank: RankState) -> None:
        self.attempt.add(rank)
        for stream in rank.streams.values():
            self.open_streams[stream.facts.key] = rank, stream
        rank.unfinished_streams += len(rank.streams)
        self._publish(RankAdded(rank))
        self._end_if_done(rank)

    def record_exit(self, rank: RankState, returncode: int | None, order: int) -> None:
        """Records a rank's exit. One with no process has a code only if its user gives it one."""
        rank.returncode, rank.exit_order, rank.exited_at = returncode, order, time.monotonic()
        rank.exited_at_unix, rank.exited = unix_time(), True
        self._note_change(rank)
        if not rank.is_forgotten:
            self.attempt.exited.add(rank.number, rank)
            self.attempt.invalidate_evidence(rank)
        if rank.control:
            self.attempt.running_processes -= 1
            self._publish(RankExited(rank))
            self._end_if_done(rank)

    def record_signal(self, number: int) -> None:
        """Records that a signal from outside is stopping the job. The first one counts."""
        attempt = self.attempt
        if not attempt.is_settled:
            attempt.launcher = attempt.launcher._replace(signal_number=attempt.launcher.signal_number or number)
            self._publish(Signalled(signals.name(number), "launcher", number, attempt.number))

    def record_scheduler_reason(self, text: str) -> None:
        attempt = self.attempt
        if not (attempt.is_settled or attempt.launcher.scheduler_reason):
            attempt.launcher = attempt.launcher._replace(scheduler_reason=text)
            self._publish(SchedulerSaid(attempt.number, text))

    def record_error(self, text: str, code: int) -> None:
        """Records that the ranks did not start or get ready, or the launcher raised. The first error counts."""
        attempt = self.attempt
        if not (attempt.is_settled or attempt.launcher.error):
            attempt.launcher = attempt.launcher._replace(error=text, error_code=code)
            self._publish(LauncherFailed(attempt.number, text, code))

    def end_stream(self, key: int, reason: EndOfReading) -> StreamState | None:
        """Ends a stream and returns it. None if `end_all` has ended it already."""
        if key not in self.open_streams:
            return None
        rank, stream = self.open_streams.pop(key)
        stream.end(reason)
        rank.unfinished_streams -= 1
        self._end_if_done(rank)
        return stream

    def hold(self, stream: int) -> None:
        """Keeps an open stream's rank from ending until `release`."""
        rank = self._held[stream] = self.open_streams[stream][0]
        rank.unfinished_streams += 1

    def release(self, stream: int) -> None:
        rank = self._held[stream]
        rank.unfinished_streams -= 1
        self._note_change(rank)
        self._end_if_done(rank)

    def note_sinks_closed(self, rank: RankState) -> None:
        rank.has_open_sinks = False
        self._note_if_finished(rank)

    def end_all(self) -> None:
        """Ends all streams and ranks, for the close. A rank whose process still runs ends without an exit."""
        for key in list(self.open_streams):
            self.end_stream(key, "closed")
        for rank in list(self.attempt.unended.values()):
            self._end(rank)

    def forget(self, rank: RankState) -> None:
        """Removes a rank that has ended."""
        if not rank.is_forgotten:
            rank.is_forgotten = True
            self.attempt.remove(rank)
            for stream in rank.streams.values():
                self._held.pop(stream.facts.key, None)
            self._publish(RankForgotten(rank))

    def replace_attempt(self) -> None:
        """Begins the next attempt. The present one's ranks must all have ended."""
        earlier, self.attempt = self.attempt, Attempt(self.attempt.number + 1, "filling")
        self._held.clear()
        self._publish(AttemptReplaced(earlier))

    def _end_if_done(self, rank: RankState) -> None:
        is_running = rank.control and rank.returncode is None
        if not (rank.ended or is_running or rank.unfinished_streams):
            self._end(rank)

    def _end(self, rank: RankState) -> None:
        rank.exited = rank.ended = True
        del self.attempt.unended[rank.number]
        self.attempt.exited.add(rank.number, rank)
        self._note_if_finished(rank)
        while rank.cleanups:
            rank.cleanups.pop()()
        self._publish(RankEnded(rank))

    def _note_if_finished(self, rank: RankState) -> None:
        """Lets the waits for a rank's end return, but only once its own sinks have its output."""
        self._note_change(rank)
        if not (rank.has_open_sinks or rank.is_forgotten):
            self.attempt.ended.add(rank.number, rank)


class TableOfOne(RankTable):
    """What a rank's own sinks see of the table: an attempt with no other rank, which outlasts a `forget`."""

    def __init__(self, whole: RankTable, publish: Callable[[object], None]) -> None:
        super().__init__(publish, lambda rank: None, "open")
        self.open_streams, self._whole = whole.open_streams, whole

    def hold(self, stream: int) -> None:
        self._whole.hold(stream)

    def release(self, stream: int) -> None:
        self._whole.release(stream)
