"""Under `srun` with one task on each node, each launcher starts its own node's share of the ranks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from rankpump._launch.local import Launcher
from rankpump._launch.plan import MASTER_PORTS, Plan, Seat
from rankpump._os import host

if TYPE_CHECKING:
    from rankpump._pump.core import Core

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
        self._node = _number("SLURM_NODEID")

    def bind(self, core: Core) -> None:
        super().bind(core)
        core.node = self._node

    def seats(self, n: int) -> list[Seat]:
        node_name = os.environ.get("SLURMD_NODENAME") or host.name()
        return [Seat(self._node * n + local_rank, local_rank, n, node_name) for local_rank in range(n)]

    def world_size(self, seats: list[Seat]) -> int:
        return self._nodes * len(seats)

    def _master_address(self) -> str:
        import re
        import socket
        import subprocess

        from rankpump._launch.hosts import expand

        name = expand(os.environ["SLURM_STEP_NODELIST"])[0]
        try:
            socket.getaddrinfo(name, None)
        except OSError:
            # A node's name need not be a host name. Asked only then, or a thousand nodes would ask the controller.
            try:
                command = ["scontrol", "show", "node", name]
                shown = subprocess.run(command, capture_output=True, text=True, timeout=_SCONTROL_TIMEOUT, check=False)
            except (OSError, subprocess.TimeoutExpired):
                return name
            if address := re.search(r"\bNodeAddr=(\S+)", shown.stdout):
                return address[1]
        return name

    def _master_port(self) -> int:
        """The nodes cannot talk, so each works out the same one. Steps that share a node get different ones."""
        step = _number("SLURM_JOB_ID") * 101 + _number("SLURM_STEP_ID")
        return MASTER_PORTS[(step + 5003 * self._core.attempt.number) % len(MASTER_PORTS)]
