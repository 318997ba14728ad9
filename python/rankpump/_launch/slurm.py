"""Under `srun` with one task on each node, each launcher starts its own node's share of the ranks."""

import os
import re
import socket
import subprocess

from rankpump._launch.hosts import expand
from rankpump._launch.local import Launcher
from rankpump._launch.plan import MASTER_PORTS, Plan, Seat
from rankpump._os import host

_SCONTROL_TIMEOUT = 30


def _number(name: str) -> int:
    value = os.environ.get(name, "")
    if not value.isdecimal():
        raise ValueError(f"this looks like a Slurm job step, but {name} is {value!r} and not a number")
    return int(value)


class SlurmLauncher(Launcher):
    def __init__(self, plan: Plan, max_restarts: int) -> None:
        super().__init__(plan)
        self._nodes, tasks = _number("SLURM_STEP_NUM_NODES"), _number("SLURM_STEP_NUM_TASKS")
        if tasks != self._nodes:
            raise ValueError(
                f"srun started {tasks} tasks on {self._nodes} nodes, but rankpump starts a node's ranks itself: "
                "use `srun --ntasks-per-node=1`"
            )
        if max_restarts and self._nodes > 1:
            raise ValueError(
                "the nodes of a Slurm step cannot restart together: loop over srun in place of max_restarts"
            )
        self.node = self._node = _number("SLURM_NODEID")

    def seats(self, n: int) -> list[Seat]:
        node_name = os.environ.get("SLURMD_NODENAME") or host.name()
        return [Seat(self._node * n + local_rank, local_rank, n, node_name) for local_rank in range(n)]

    def world_size(self, seats: list[Seat]) -> int:
        return self._nodes * len(seats)

    def _master_address(self) -> str:
        name = expand(os.environ["SLURM_STEP_NODELIST"])[0]
        try:
            socket.getaddrinfo(name, None)
        except OSError:
            # A node's name need not be a host name. The controller is asked only in that case, or a thousand
            # nodes would all ask it at once.
            try:
                command = ["scontrol", "show", "node", name]
                shown = subprocess.run(command, capture_output=True, text=True, timeout=_SCONTROL_TIMEOUT, check=False)
            except (OSError, subprocess.TimeoutExpired):
                return name
            if address := re.search(r"\bNodeAddr=(\S+)", shown.stdout):
                return address[1]
        return name

    def _master_port(self, attempt: int) -> int:
        """The nodes cannot talk, so each works out the same one. Steps that share a node get different ones."""
        step = _number("SLURM_JOB_ID") * 101 + _number("SLURM_STEP_ID")
        return MASTER_PORTS[(step + 5003 * attempt) % len(MASTER_PORTS)]
