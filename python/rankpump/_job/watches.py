"""Watches a job's ranks for trouble that no exit announces: silence, a hang, and a death without an exit."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._job import lingering
from rankpump._job.inquiry import Stop
from rankpump._job.signs_of_life import SignsOfLife
from rankpump._launch.options import JobOptions
from rankpump._model.node import Node
from rankpump._model.outcome import Silence
from rankpump._pump.parts import PumpParts
from rankpump._pump.stopping import mark_stopped
from rankpump._sinks.base import FolderWanted
from rankpump._state.attempt import Attempt
from rankpump._state.rank_state import RankState
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Steps, Until

if TYPE_CHECKING:
    from rankpump._job.other_nodes import OtherNodes

RecordStacks = Callable[[Stop], Steps[None]]
"""Gives the ranks the stacks that were taken in a hang."""

_LONG_SILENCE = 60.0


class Watches:
    def __init__(self, parts: PumpParts, options: JobOptions, life: SignsOfLife, node: Node | None) -> None:
        self._loop, self._sinks, self._options, self._life = parts.loop, parts.sinks, options, life
        self._parts, self._node = parts, node

    def begin(
        self,
        attempt: Attempt,
        on_hang: Callable[[Silence, RecordStacks], None],
        on_death: Callable[[list[RankState]], None],
    ) -> None:
        """Begins the watches of an attempt whose ranks have all started. They end when those do."""
        loop, options = self._loop, self._options
        loop.run_in_background(lingering.watch(loop, attempt, on_death))
        others = self._listen_to_folder(attempt)
        if attempt.has_other_nodes and options.hang_timeout and not others:
            loop.warn(
                "this launcher cannot see whether the other nodes print, so its hang timeout only warns: "
                "give all nodes one log folder, or let one launcher start them, by --slurm or --hosts"
            )
        if not (options.warn_silent or options.hang_timeout):
            return
        from rankpump._job import stack_taking  # deferred, like the next: they need the diagnosis
        from rankpump._job.silence import SilenceWatch

        def record(taken: stack_taking.Taken, stop: Stop) -> Steps[None]:
            running = mark_stopped(ranks := list(attempt.ranks.values()))
            if others:
                yield from others.let_others_catch_up()
            yield from stack_taking.record(loop, running, taken, stop)
            if others:
                yield from stop(ranks)
                yield Until(self._parts.waiters.have_ended(attempt))
                yield from self._sinks.store(attempt)
                yield from others.finish_together(self._parts.stopper.timeout())

        watch = SilenceWatch(loop, self._sinks, attempt, self._life, others)
        if options.warn_silent:
            loop.run_in_background(watch.warn_of_silence(options.warn_silent))
        if limit := options.hang_timeout:
            loop.run_in_background(
                watch.await_hang(limit, lambda silence, taken: on_hang(silence, functools.partial(record, taken)))
            )

    def _listen_to_folder(self, attempt: Attempt) -> "OtherNodes | None":
        """Begins to answer requests for stacks, if there is a log folder. Gives the other nodes that share it."""
        loop, node, limit = self._loop, self._node, self._options.hang_timeout
        loop.publish(question := FolderWanted([]))
        if not question.answers:
            return None
        from rankpump._job.other_nodes import OtherNodes  # deferred, like `LogDir`
        from rankpump._job.stack_requests import answer_requests
        from rankpump._logdir.mailbox import Mailbox

        mailbox = Mailbox(*question.answers[0])
        loop.run_in_background(answer_requests(loop, attempt, mailbox, node and node.number))
        if not (node and attempt.has_other_nodes):
            return None
        others = OtherNodes(loop, attempt, mailbox, node, limit)
        loop.run_in_background(others.compare_sizes())
        if not limit:  # otherwise the watch for a hang does this, since it knows which silence counts
            loop.run_in_background(others.write_status(lambda: 0.0))
        return others

    def long_silence(self, attempt: Attempt) -> Silence | None:
        """Gives the present silence, if it is long enough to be recorded at a stop."""
        if attempt.has_other_nodes:  # they may be printing
            return None
        least = CLOCK.real_seconds(_LONG_SILENCE)
        if not attempt.running_processes or any(self._life.of(rank).idle < least for rank in attempt.ranks.values()):
            return None
        if any(queue.is_blocked() for queue in self._sinks.queues):  # then the ranks cannot print
            return None
        return Silence(round(self._life.of_all(attempt).idle / CLOCK.real_seconds(1)), False, self._life.pattern)
