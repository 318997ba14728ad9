"""What a launcher on one node of several learns of the others, through the log folder that they share.

Many jobs print on one rank only. So a node's own silence says nothing, and a hang needs that of all nodes:

1. Each node writes down now and then how long it has been silent.
2. A node that finds all silent for long enough takes its stacks, and writes down that it is about to stop.
3. It stops once the others have said so too. Had it stopped at once, their ranks would have failed without stacks.
4. It exits once the others have recorded their ranks' ends. A scheduler may kill them all at the first exit.
"""

import functools
from collections.abc import Callable
from typing import Literal

from rankpump._logdir.mailbox import Mailbox, NodeStatus, Stage
from rankpump._logdir.sign_of_life import SILENT_AFTER
from rankpump._model.node import Node
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._util.waiting import Deadline, Steps, Until, pause

Finding = Literal["one is active", "one is unseen", "all are silent", "all are stopping", "all are done"]

_LONGEST_PERIOD = 10.0
_SIZE_CHECK = 2.0
_CATCH_UP_MARGIN = 1.0
_STACK_TIME = 12.0  # for another node to take its stacks
_AGREEMENT_CHECK, _CHECK_PER_NODE = 0.5, 0.005  # each check reads a file of every node


class OtherNodes:
    def __init__(self, loop: PumpLoop, attempt: Attempt, mailbox: Mailbox, node: Node, limit: float | None) -> None:
        """`limit` is the `hang_timeout`."""
        self._loop, self._attempt, self._mailbox, self._node, self._limit = loop, attempt, mailbox, node, limit or 0
        self._period = min(limit / 4, _LONGEST_PERIOD) if limit else None
        self.deciding_node = 0  # the node that decided the last finding; it is the first to be looked at next time
        self._check_interval = _AGREEMENT_CHECK + node.total * _CHECK_PER_NODE
        self._stage: Stage = "running"
        self._written: Stage | None = None

    def write_status(self, idle: Callable[[], float]) -> Steps[None]:
        """Keeps this node's status up to date, until it is done."""

        def stage() -> Stage:
            return "done" if self._stage == "running" and not self._attempt.running_processes else self._stage

        while self._written != "done" and not self._loop.is_closing:
            status = NodeStatus(len(self._attempt.ranks), idle(), stage())
            write = functools.partial(self._mailbox.put_status, self._node.number, status)
            yield from self._loop.on_helper("mail", write)
            self._written = status.stage
            yield Until(lambda: stage() != self._written, Deadline(self._period))

    def compare_sizes(self) -> Steps[None]:
        """Warns if this node has another number of ranks than node 0, since the job would wait for them for ever."""
        while self._node.number and self._attempt.running_processes and not self._loop.is_closing:
            if first := (yield from self._loop.on_helper("mail", lambda: self._mailbox.status_of(0)[0])):
                if first.size != (size := len(self._attempt.ranks)):
                    self._loop.warn(
                        f"the nodes disagree on -n, which must be the same on all: it is {first.size} on node 0, "
                        f"and {size} on node {self._node.number}"
                    )
                return
            yield from pause(_SIZE_CHECK)

    def look(self) -> Steps[Finding]:
        return (yield from self._loop.on_helper("mail", self._look))

    def agree_on_hang(self, has_resumed: Callable[[], bool]) -> Steps[bool]:
        """Waits until the other nodes have taken their stacks. False if some rank prints meanwhile."""
        self._stage, deadline = "stopping", Deadline(2 * (self._period or 0) + _STACK_TIME)
        while (finding := (yield from self.look())) == "all are silent" and not deadline.has_passed():
            if has_resumed():
                break
            yield from pause(self._check_interval)
        if finding in ("one is active", "one is unseen") or (finding == "all are silent" and has_resumed()):
            self._stage = "running"
        return self._stage == "stopping"

    def let_others_catch_up(self) -> Steps[None]:
        """Waits until the others must have seen the agreement too, or they would take our stop for a failure."""
        yield from pause(self._check_interval + _CATCH_UP_MARGIN)

    def finish_together(self, stop_timeout: float) -> Steps[None]:
        """Says that this node is done, and waits for the others to be."""
        self._stage, deadline = "done", Deadline(stop_timeout + _STACK_TIME)
        yield Until(lambda: self._written == "done", deadline)
        while (yield from self.look()) == "all are stopping" and not deadline.has_passed():
            yield from pause(self._check_interval)

    def _look(self) -> Finding:
        now, stages = self._mailbox.status_of(self._node.number)[1], set[Stage]()
        for number in dict.fromkeys([self.deciding_node, *range(self._node.total)]):
            if number == self._node.number:
                continue
            status, written = self._mailbox.status_of(number)
            if not status or (
                status.stage == "running" and (written < now - SILENT_AFTER or status.idle < self._limit)
            ):
                self.deciding_node = number
                return "one is active" if status and written >= now - SILENT_AFTER else "one is unseen"
            stages.add(status.stage)
        return (
            "all are silent" if "running" in stages else "all are stopping" if "stopping" in stages else "all are done"
        )
