"""Watches for a rank that has died but not exited.

After an uncaught exception, Python still waits for its threads and exit handlers, which may wait for the rank's peers.
Those wait for the rank, so the job would hang.
"""

from collections.abc import Callable

from rankpump._job.signs_of_life import output_of
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Deadline, Steps, Until

LONGEST_SILENCE = 30.0
"""How long such a rank may stay without output."""
_SHORTEST_PAUSE = 0.5


def watch(loop: PumpLoop, attempt: Attempt, on_death: Callable[[list[RankState]], None]) -> Steps[None]:
    """Looks into each rank's output once in each long silence. A rank that prints is looked at every 30 s."""
    due = dict.fromkeys(attempt.ranks.values(), CLOCK.now() + LONGEST_SILENCE)
    looked_at: dict[RankState, int] = {}  # the bytes that had been read then
    while due:
        next_look = Deadline(max(min(due.values()) - CLOCK.now(), _SHORTEST_PAUSE))
        yield Until(lambda: not attempt.running_processes, next_look)
        due = {rank: when for rank, when in due.items() if rank.is_running and not rank.stopped}
        now, suspects = CLOCK.now(), []
        for rank in [rank for rank, when in due.items() if when <= now]:
            count, idle = output_of(rank)
            left = LONGEST_SILENCE - idle / CLOCK.real_seconds(1)
            due[rank] = now + (left if left > 0 else LONGEST_SILENCE)
            if left <= 0 and looked_at.get(rank, 0) != count:
                looked_at[rank] = count
                suspects += [rank] * any(b"Traceback" in stream.since(0) for stream in rank.streams.values())
        if suspects:
            from rankpump._job.uncaught import find_dead  # deferred: it needs the diagnosis

            dead = yield from find_dead(loop, suspects, LONGEST_SILENCE)
            if dead := [rank for rank in dead if output_of(rank).counter == looked_at[rank]]:
                on_death(dead)
