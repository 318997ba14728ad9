"""Watches an attempt for silence: warns of ranks that have stopped printing, and reports a hang when all have."""

import time
from collections.abc import Callable

from rankpump._diagnosis.quoting import last_line_of_each
from rankpump._diagnosis.report import describe_silence
from rankpump._diagnosis.stacks import show_grouped
from rankpump._job import stack_taking
from rankpump._job.other_nodes import OtherNodes
from rankpump._job.signs_of_life import SignsOfLife
from rankpump._job.stack_taking import Taken
from rankpump._model.outcome import Silence
from rankpump._pump.sink_set import SinkSet
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Steps, pause

_MOST_QUOTED = 4
_LONGEST_NODE_CHECK = 10.0
_SHORTEST_CHECK, _LONGEST_CHECK = 0.05, 1.0
_LATE_IF_SUSPENDED = 1.0  # a check that is this late shows that the launcher was suspended, and its ranks with it


class SilenceWatch:
    def __init__(
        self, loop: PumpLoop, sinks: SinkSet, attempt: Attempt, life: SignsOfLife, others: OtherNodes | None
    ) -> None:
        """`others` is None if this launcher has all the job's ranks, or no way to learn of the rest."""
        self._loop, self._sinks, self._attempt, self._life, self._others = loop, sinks, attempt, life, others
        self._warned_of_unseen_at: int | None = None  # the count of signs of life at the last warning of unseen nodes

    def await_hang(self, limit: float, on_hang: Callable[[Silence, Taken], None]) -> Steps[None]:
        """Calls `on_hang` with the ranks' stacks, once no rank has shown a sign of life for `limit` seconds."""
        clock, quiet_since, attempt = _Clock(self._sinks, self._attempt, limit), time.monotonic(), self._attempt
        silence = Silence(limit, is_hang=True, progress=self._life.pattern)
        if self._others:
            self._loop.run_in_background(
                self._others.write_status(lambda: clock.silence(self._life.of_all(attempt).idle))
            )
        while self._running():
            yield from clock.pause(quiet_since + limit - time.monotonic())
            # Until the limit could have run out, there is no need to look at every stream.
            if (now := time.monotonic()) < quiet_since + limit:
                continue
            counter, idle = self._life.of_all(attempt)
            quiet_since = now - clock.silence(idle)
            if now < quiet_since + limit or not self._running():
                continue
            if not (yield from self._are_other_nodes_silent(silence, counter)):
                yield from clock.pause(min(limit / 4, _LONGEST_NODE_CHECK))
            elif taken := (yield from self._take_stacks_of_hang(silence, counter)):
                on_hang(silence, taken)
                return

    def _are_other_nodes_silent(self, silence: Silence, counter: int) -> Steps[bool]:
        if not self._attempt.has_other_nodes:
            return True
        finding = (yield from self._others.look()) if self._others else "one is unseen"
        if finding == "one is unseen" and self._warned_of_unseen_at != counter:
            self._warned_of_unseen_at = counter
            unseen = f"node {self._others.deciding_node} in the log folder" if self._others else "the other nodes"
            self._loop.warn(f"on this node {describe_silence(silence)}, but it cannot see {unseen}, so the job goes on")
        return finding not in ("one is active", "one is unseen")

    def _take_stacks_of_hang(self, silence: Silence, counter: int) -> Steps[Taken | None]:
        """Gives None if the job turns out not to hang."""

        def has_resumed() -> bool:
            return self._life.of_all(self._attempt).counter != counter

        self._loop.warn(f"{describe_silence(silence)}: taking the ranks' stacks")
        taken = yield from stack_taking.take(self._loop, self._running(), "hung")
        if has_resumed() or (self._others and not (yield from self._others.agree_on_hang(has_resumed))):
            self._loop.warn("the output has resumed, so the job goes on")
            return None
        return taken if self._running() else None

    def warn_of_silence(self, limit: float) -> Steps[None]:
        clock, warn = _Clock(self._sinks, self._attempt, limit), self._loop.warn
        warned_at: dict[RankState, int] = {}  # the signs of life at each warning, so that one silence gets one warning
        all_warned_at, has_doubted = 0, False
        silent_for = f"{'without progress' if self._life.pattern else 'silent'} for {limit:g} s"
        while self._running():
            yield from clock.pause(limit / 4)
            # Many jobs print on one rank only, so a rank that has never printed is not accused of silence.
            activity = {rank: found for rank in self._running() if (found := self._life.of(rank)).counter}
            silences = {rank: clock.silence(idle) for rank, (_, idle) in activity.items()}
            if self._life.pattern and not (activity or has_doubted) and self._life.of_all(self._attempt).idle >= limit:
                has_doubted = True
                warn(f"no line has matched {self._life.pattern} in the first {limit:g} s")
            if not (silences and self._attempt.was_ready):
                continue
            # Somebody must have printed within half the limit. Otherwise ranks that pause together would be told apart
            # by which of them crosses the limit first.
            if min(silences.values()) < limit / 2:
                unwarned = {
                    rank: idle for rank, idle in silences.items() if warned_at.get(rank) != activity[rank].counter
                }
                if silent := _due_for_warning(unwarned, limit):
                    warned_at.update((rank, activity[rank].counter) for rank in silent)
                    who = name_ranks(rank.number for rank in silent)
                    warn("\n".join([f"{who}: {silent_for} while others print", *_quotes(silent)]))
            elif min(silences.values()) >= limit and all_warned_at != (
                total := self._life.of_all(self._attempt).counter
            ):
                all_warned_at, quotes = total, _quotes(list(silences))
                taken = yield from stack_taking.take(self._loop, self._running())
                shown = (f"  {line}" for line in show_grouped(taken.stacks, _MOST_QUOTED))
                whose = " of this node" * self._attempt.has_other_nodes
                warn("\n".join([f"all running ranks{whose} have been {silent_for}", *quotes, *shown]))

    def _running(self) -> list[RankState]:
        return [rank for rank in self._attempt.ranks.values() if rank.is_running and not rank.stopped]


class _Clock:
    """Measures silence, without the times when ranks cannot print: a sink pauses them, or they are suspended."""

    def __init__(self, sinks: SinkSet, attempt: Attempt, limit: float) -> None:
        self._sinks, self._attempt, self._excused_until = sinks, attempt, 0.0
        self._check_every = min(max(limit / 4, _SHORTEST_CHECK), _LONGEST_CHECK)

    def pause(self, seconds: float) -> Steps[None]:
        end = time.monotonic() + max(seconds, _SHORTEST_CHECK)
        while (began := time.monotonic()) < end:
            yield from pause(step := min(self._check_every, end - began))
            was_suspended = self._attempt.is_suspended or time.monotonic() > began + step + _LATE_IF_SUSPENDED
            if was_suspended or any(queue.is_blocked() for queue in self._sinks.queues):
                self._excused_until = time.monotonic()

    def silence(self, idle: float) -> float:
        return min(idle, time.monotonic() - self._excused_until)


def _due_for_warning(idle_times: dict[RankState, float], limit: float) -> list[RankState]:
    """The ranks that are past the limit. Empty for one more check if others are close, so that one warning has all."""
    others_are_close = any(limit * 0.75 <= idle < limit for idle in idle_times.values())
    if others_are_close and max(idle_times.values()) < limit * 1.25:
        return []
    return [rank for rank, idle in idle_times.items() if idle >= limit]


def _quotes(silent: list[RankState]) -> list[str]:
    return last_line_of_each([rank.evidence() for rank in silent])
