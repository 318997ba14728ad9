"""The variables that ranks get. Most are those of torchrun, by which frameworks find their place."""

import os
from collections.abc import Callable
from typing import NamedTuple

from rankpump._launch.commands import RankCommand
from rankpump._launch.options import JobOptions
from rankpump._os import processors
from rankpump._os.abilities import HAS_POSIX_SHELL, RANK_VARIABLES
from rankpump._os.files import folder_as_typed

DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"} | RANK_VARIABLES
"""Each applies only if the rank's host has not set that variable."""


THREADS = "OMP_NUM_THREADS"


class World(NamedTuple):
    """The whole job in one attempt. The two functions are called only if the user has not set their variable."""

    size: int
    nodes: int
    run_id: str
    attempt: int
    is_ours_alone: bool  # no other launcher has to agree on the master
    master_address: Callable[[], str]
    master_port: Callable[[], int]


def shared_variables(options: JobOptions, world: World, commands: list[RankCommand]) -> dict[str, str]:
    """Gives the variables that are the same for all ranks."""
    # In a job inside another's rank, the master that we have inherited is the outer job's.
    inherited = {} if "TORCHELASTIC_RUN_ID" in os.environ and world.is_ours_alone else dict(os.environ)
    address = options.master_addr or inherited.get("MASTER_ADDR", "")
    if not (address or all("MASTER_ADDR" in command.env for command in commands)):
        address = world.master_address()
    variables = {
        "MASTER_ADDR": address,
        "MASTER_PORT": options.master_port or inherited.get("MASTER_PORT") or world.master_port(),
        "WORLD_SIZE": world.size,
        "GROUP_WORLD_SIZE": world.nodes,
        "ROLE_NAME": "default",
        "ROLE_WORLD_SIZE": world.size,
        "RANKPUMP_ATTEMPT": world.attempt,
        "TORCHELASTIC_RESTART_COUNT": world.attempt,
        "TORCHELASTIC_MAX_RESTARTS": options.max_restarts,
        "TORCHELASTIC_RUN_ID": world.run_id,
        # An inherited "True" would make rank 0 wait for a store that only torchrun hosts.
        "TORCHELASTIC_USE_AGENT_STORE": False,
    }
    return {name: str(value) for name, value in variables.items()}


def own_variables(command: RankCommand) -> dict[str, str]:
    """The rank's place, and what the user has given it."""
    placement, rank = command.placement, str(command.placement.rank)
    place = {
        "LOCAL_RANK": str(placement.local_rank),
        "LOCAL_WORLD_SIZE": str(placement.local_size),
        "GROUP_RANK": str(placement.node),
    }
    return {"RANK": rank, "ROLE_RANK": rank, **place, **command.env}


class Environment:
    """The whole environment of each rank on this host."""

    def __init__(self, options: JobOptions, world: World, commands: list[RankCommand]) -> None:
        self.shared = {**DEFAULTS, **os.environ, **shared_variables(options, world, commands)}
        if HAS_POSIX_SHELL:
            self.shared["PWD"] = folder_as_typed(options.cwd)
        if len(commands) > 1 and THREADS not in self.shared:  # or each rank would start a thread for every core
            self.shared[THREADS] = str(max(1, processors.usable_cores() // len(commands)))

    def whole(self, command: RankCommand) -> dict[str, str]:
        return self.shared | own_variables(command)

    def search_path(self, command: RankCommand) -> str:
        return command.env.get("PATH", self.shared.get("PATH", os.defpath))
