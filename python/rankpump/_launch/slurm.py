"""Under `srun` with one task on each node, a launcher finds its place and the master in Slurm's variables."""

import contextlib
import os
import re
import socket
import subprocess

from rankpump._launch.commands import MASTER_PORTS
from rankpump._launch.hosts import expand
from rankpump._launch.nodes import NodeLauncher
from rankpump._launch.options import JobOptions
from rankpump._model.errors import OptionError
from rankpump._model.node import Node
from rankpump._os import host, slurm_step

_SCONTROL_TIMEOUT = 30


def _number(name: str) -> int:
    value = os.environ.get(name, "")
    if not value.isdecimal():
        raise ValueError(f"this looks like a Slurm job step, but {name} is {value!r} and not a number")
    return int(value)


def _first_node() -> str:
    """Names node 0. A heterogeneous step lists its nodes by name, but numbers them by its components."""
    nodes = expand(os.environ["SLURM_STEP_NODELIST"])
    for group in range(_number("SLURM_HET_SIZE") if "SLURM_HET_SIZE" in os.environ else 0):
        lists = (os.environ.get(f"SLURM_JOB_NODELIST_{word}_GROUP_{group}", "") for word in ("HET", "PACK"))
        members = {name for text in lists for name in expand(text)}
        if first := next((name for name in nodes if name in members), None):
            return first
    return nodes[0]


def address_of(node: str) -> str:
    """A node's name need not be a host name. Only then is the controller asked, or a thousand nodes would at once."""
    with contextlib.suppress(OSError):
        socket.getaddrinfo(node, None)
        return node
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = ["scontrol", "show", "node", node]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=_SCONTROL_TIMEOUT, check=False)
        if address := re.search(r"\bNodeAddr=(\S+)", shown.stdout):
            return address[1]
    return node


class SlurmLauncher(NodeLauncher):
    def __init__(self, options: JobOptions) -> None:
        nodes, tasks = _number("SLURM_STEP_NUM_NODES"), _number("SLURM_STEP_NUM_TASKS")
        if tasks != nodes:
            raise ValueError(
                f"srun started {tasks} tasks on {nodes} nodes, but rankpump starts a node's ranks itself: "
                "use `srun --ntasks-per-node=1`"
            )
        if options.max_restarts and nodes > 1:
            raise OptionError(
                "the nodes of a Slurm step cannot restart together: for `max_restarts`, leave srun out and give `slurm`"
            )
        node = Node(_number("SLURM_NODEID"), nodes, slurm_step.name(), is_job_unique=True)
        super().__init__(options, node, os.environ.get("SLURMD_NODENAME") or host.name())

    def _master_address(self) -> str:
        name, own_name = _first_node(), os.environ.get("SLURMD_NODENAME")
        is_listed = own_name in expand(os.environ["SLURM_STEP_NODELIST"])
        if is_listed and (own_name == name) != (self.node.number == 0):
            raise ValueError(
                f"Slurm's variables do not say which node has rank 0: {name} is listed first, but {own_name} is node "
                f"{self.node.number}. Set MASTER_ADDR to the first node of the step's first component"
            )
        return address_of(name)

    def _master_port(self, attempt: int) -> int:
        """Works out a port from the step's id, so that all nodes agree and steps on one node differ."""
        step = _number("SLURM_JOB_ID") * 101 + _number("SLURM_STEP_ID")
        return MASTER_PORTS[(step + 5003 * attempt) % len(MASTER_PORTS)]
