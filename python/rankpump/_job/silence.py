"""Watches an attempt for silence: warns of ranks that have stopped printing, and reports a hang when all have."""

import time
from collections.abc import Callable

from rankpump._diagnosis.quoting import last_line_of_each
from rankpump._diagnosis.stacks import show_grouped
from rankpump._job import stack_taking
from rankpump._pump.sink_set import SinkSet
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Steps, pause

_MOST_QUOTED = 4
_SHORTEST_CHECK, _LONGEST_CHECK = 0.05, 1.0
_LATE_IF_SUSPENDED = 1.0  # a check that is this late shows that the launcher was suspended, and its ranks with it


def await_hang(sinks: SinkSet, attempt: Attempt, limit: float, on_hang: Callable[[float], None]) -> Steps[None]:
    """Calls `on_hang` once no rank has printed for `limit` seconds."""
    clock, quiet_since = _Clock(sinks, limit), time.monotonic()
    while attempt.running_processes:
        yield from clock.pause(quiet_since + limit - time.monotonic())
        # Until the limit could have run out, there is no need to look at every stream.
        if (now := time.monotonic()) >= quiet_since + limit:
            quiet_since = now - clock.silence(min(_activity(rank)[1] for rank in attempt.ranks.values()))
            if now >= quiet_since + limit and attempt.running_processes:
                on_hang(limit)
                return


def warn_of_silence(loop: PumpLoop, sinks: SinkSet, attempt: Attempt, limit: float) -> Steps[None]:
    clock = _Clock(sinks, limit)
    warned_at: dict[RankState, int] = {}  # the bytes read at each warning, so that one silence gets one warning
    all_warned_at = 0
    while _running(attempt):
        yield from clock.pause(limit / 4)
        # Many jobs print on one rank only, so a rank that has never printed is not accused of silence.
        activity = {rank: found for rank in _running(attempt) if (found := _activity(rank))[0]}
        silences = {rank: clock.silence(idle) for rank, (_, idle) in activity.items()}
        if not (silences and attempt.was_ready):
            continue
        # Somebody must have printed within half the limit. Otherwise ranks that pause together would be told apart
        # by which of them crosses the limit first.
        if min(silences.values()) < limit / 2:
            unwarned = {rank: idle for rank, idle in silences.items() if warned_at.get(rank) != activity[rank][0]}
            if silent := _due_for_warning(unwarned, limit):
                warned_at.update((rank, activity[rank][0]) for rank in silent)
                who = name_ranks(rank.number for rank in silent)
                loop.warn("\n".join([f"{who}: silent for {limit:g} s while others print", *_quotes(silent)]))
        elif min(silences.values()) >= limit and all_warned_at != (total := _bytes_read(attempt)):
            all_warned_at, quotes = total, _quotes(list(silences))
            taken = yield from stack_taking.take(loop, _running(attempt))
            shown = (f"  {line}" for line in show_grouped(taken, _MOST_QUOTED))
            loop.warn("\n".join([f"all running ranks have been silent for {limit:g} s", *quotes, *shown]))


class _Clock:
    """Measures silence, without the times when ranks cannot print: a sink pauses them, or they are suspended."""

    def __init__(self, sinks: SinkSet, limit: float) -> None:
        self._sinks, self._excused_until = sinks, 0.0
        self._check_every = min(max(limit / 4, _SHORTEST_CHECK), _LONGEST_CHECK)

    def pause(self, seconds: float) -> Steps[None]:
        end = time.monotonic() + max(seconds, _SHORTEST_CHECK)
        while (began := time.monotonic()) < end:
            yield from pause(step := min(self._check_every, end - began))
            was_suspended = time.monotonic() > began + step + _LATE_IF_SUSPENDED
            if was_suspended or any(queue.is_blocked() for queue in self._sinks.queues):
                self._excused_until = time.monotonic()

    def silence(self, idle: float) -> float:
        return min(idle, time.monotonic() - self._excused_until)


def _running(attempt: Attempt) -> list[RankState]:
    return [rank for rank in attempt.ranks.values() if rank.is_running and not rank.stopped]


def _activity(rank: RankState) -> tuple[int, float]:
    """The bytes read from it, and the seconds since the last."""
    receipts = [stream.inspect(0) for stream in rank.streams.values()]
    return sum(receipt[0] for receipt in receipts), min(receipt[1] for receipt in receipts)


def _bytes_read(attempt: Attempt) -> int:
    return sum(_activity(rank)[0] for rank in attempt.ranks.values())


def _due_for_warning(idle_times: dict[RankState, float], limit: float) -> list[RankState]:
    """The ranks that are past the limit. Empty for one more check if others are close, so that one warning has all."""
    others_are_close = any(limit * 0.75 <= idle < limit for idle in idle_times.values())
    if others_are_close and max(idle_times.values()) < limit * 1.25:
        return []
    return [rank for rank, idle in idle_times.items() if idle >= limit]


def _quotes(silent: list[RankState]) -> list[str]:
    return last_line_of_each([rank.evidence() for rank in silent])
