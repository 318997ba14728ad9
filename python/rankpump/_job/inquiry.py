"""What comes between a job's trouble and its stop: the wait for the rank that caused it, and the taking of stacks.

A stop at once would destroy the evidence. The rank at fault often closes its connections while it cleans up, so its
peers fail first, and it would be terminated before it has printed its error.
"""

import time
from collections.abc import Callable

from rankpump._diagnosis.diagnosis import examine
from rankpump._job.states import Occasion
from rankpump._model.evidence import Ending
from rankpump._pump.stopping import mark_stopped
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.waiting import Deadline, Steps, Until

Stop = Callable[[list[RankState]], Steps[None]]
"""Begins to stop these ranks, and returns when they have been asked."""

_HOLD = 10.0
"""How long the stop waits after a failure that may be a victim's."""

_NOTICE_AFTER = 1.5
_SIGNAL_LAG = 1.0  # how far apart the ranks may die of one signal from outside
_PIPE_LAG, _SSH_LAG = 0.05, 0.5  # how long after an exit its last lines may come, if a descendant delays the EOF


def await_cause(loop: PumpLoop, attempt: Attempt, failed: list[RankState], stop: Stop) -> Steps[None]:
    """Returns once a rank has failed on its own, none runs, or the hold is over. The driver adds to `failed`.

    On one node of several it also waits if none runs. Its exit may end the others, before the culprit has printed.
    """

    def is_anybody_left() -> bool:
        return bool(attempt.running_processes) or attempt.has_other_nodes

    end, notice = Deadline(_HOLD), Deadline(_NOTICE_AFTER)
    endings: list[Ending] = []  # one for each rank in `failed` that has been looked at
    has_warned = False
    while is_anybody_left():
        if len(endings) < len(failed):
            yield from _until_read(rank := failed[len(endings)])
            evidence = examine(rank.evidence())
            if evidence.was_told_to_end:
                # If it came from outside, the other ranks are about to get it too.
                yield Until(lambda: not attempt.running_processes, Deadline(_SIGNAL_LAG))
                return
            if evidence.ending.fault in ("own", "plain exit"):
                return
            endings.append(evidence.ending)
        elif end.has_passed():
            has_hung = any(ending.peer_failure == "did not answer" for ending in endings)
            yield from record_stacks(loop, attempt, "hung" if has_hung else "stopping", stop)
            return
        elif notice.has_passed() and not has_warned:
            what = "has lost" if any(ending.peer_failure for ending in endings) else "may have lost"
            loop.warn(f"a rank {what} a peer: waiting up to {_HOLD:g} s for the one at fault to show its error")
            has_warned = True
        else:
            deadline = end if has_warned or end.at < notice.at else notice
            yield Until(lambda: len(endings) < len(failed) or not is_anybody_left(), deadline)


def _until_read(rank: RankState) -> Steps[None]:
    lag = _SSH_LAG if rank.control and rank.control.is_remote else _PIPE_LAG
    yield Until(lambda: not rank.open_stream_keys(), Deadline((rank.exited_at or 0) + lag - time.monotonic()))


def record_stacks(loop: PumpLoop, attempt: Attempt, occasion: Occasion, stop: Stop) -> Steps[None]:
    """The ranks that still run count as stopped from now on, though the stop follows only after this."""
    if ranks := mark_stopped(list(attempt.ranks.values())):
        from rankpump._job import stack_taking  # deferred: it is slow to import, and most failures need no stacks

        taken = yield from stack_taking.take(loop, ranks, occasion)
        yield from stack_taking.record(loop, ranks, taken, stop if occasion == "hung" else None)
