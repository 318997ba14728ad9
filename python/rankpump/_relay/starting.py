"""Starts a node's ranks as the launcher has described them."""

import errno
import os
import sys
import time
from collections.abc import Callable

from rankpump._job.job import DEFAULT_OPTIONS
from rankpump._launch.allocation.messages import Greet, Hello, Invocation, Prepare
from rankpump._launch.commands import Placement
from rankpump._launch.local import Launcher, free_port
from rankpump._launch.options import JobOptions
from rankpump._model.errors import StartError
from rankpump._model.node import Node
from rankpump._os import host, liveness, processors
from rankpump._pump.stopping import TIMEOUT_AFTER_SIGNAL
from rankpump._util.waiting import Deadline

_LEFTOVER_CHECK, _LEFTOVER_MARGIN = 0.05, 10.0
_OPTIONS = ("cwd", "stdin", "pty", "merge_stderr", "max_restarts", "master_addr", "master_port")


def own_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or host.name()


def answer_greeting(greeting: Greet, node: int) -> Hello:
    count = processors.count_ranks(greeting.what_to_count, os.environ | greeting.env) if greeting.what_to_count else 0
    if node:
        return Hello(own_name(), count, "", 0)
    from rankpump._launch.slurm import address_of  # deferred: it is slow to import, and only node 0 needs it

    return Hello(own_name(), count, address_of(own_name()), free_port(""))


def await_leftovers(job: Prepare, is_cancelled: Callable[[], bool]) -> None:
    """Waits for the ranks of a relay that was lost on this node. Its watchdog is stopping them."""
    limit = TIMEOUT_AFTER_SIGNAL if job.stop_timeout is None else job.stop_timeout
    groups, deadline = job.leftovers.get(own_name(), []), Deadline(limit + _LEFTOVER_MARGIN)
    while (left := [group for group in groups if liveness.exists(-group)]) and not is_cancelled():
        if deadline.has_passed():
            raise StartError(errno.EBUSY, f"process group {left[0]} of the last attempt cannot be killed")
        time.sleep(_LEFTOVER_CHECK)


class RelayLauncher(Launcher):
    node: Node

    def __init__(self, job: Prepare, node: int) -> None:
        self._job = job
        options = {name: getattr(job, name) for name in _OPTIONS}
        super().__init__(JobOptions(DEFAULT_OPTIONS | options | {"args": self._args, "env": self._env}))
        self.node = Node(node, len(job.sizes), job.run_id, is_job_unique=True)

    def placements(self, n: int | None) -> list[Placement]:
        number, sizes = self.node.number, self._job.sizes
        first, size = sum(sizes[:number]), sizes[number]
        return [Placement(first + local_rank, local_rank, size, own_name(), number) for local_rank in range(size)]

    def world_size(self, placements: list[Placement]) -> int:
        return sum(self._job.sizes)

    def _master_address(self) -> str:
        return self._job.address

    def _master_port(self, attempt: int) -> int:
        return self._job.port

    def _program(self, rank: int) -> Invocation:
        return self._job.programs[rank if self._job.programs[1:] else 0]

    def _args(self, rank: int) -> list[str]:
        """In a container, our own Python stands in for the launcher's."""
        program, *rest = self._program(rank).args
        return [sys.executable if program == self._job.python and not os.path.exists(program) else program, *rest]

    def _env(self, rank: int) -> dict[str, str]:
        return self._program(rank).env
