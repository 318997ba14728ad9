"""What each rank is to run, where, and which ranks get input."""

from collections.abc import Mapping
from typing import NamedTuple

from rankpump._engine.interface import Input
from rankpump._launch.options import JobOptions, checked_variables, checked_words

MASTER_PORTS = range(20000, 30000)  # for a master on another host; below those that Linux hands out by itself


class Placement(NamedTuple):
    """A rank's place in the job."""

    rank: int
    local_rank: int
    local_size: int
    host: str | None = None
    node: int = 0  # the index of its host in the job


class RankCommand(NamedTuple):
    """What one rank is to run."""

    placement: Placement
    args: list[str]
    env: Mapping[str, str]
    stdin: Input


def commands_for(placements: list[Placement], options: JobOptions, is_stdin_inherited: bool) -> list[RankCommand]:
    """Calls the user's functions for all ranks, so that their errors come before any rank starts."""

    def command_for(placement: Placement) -> RankCommand:
        rank, args, env = placement.rank, options.args, options.env
        stdin: Input = "inherited" if is_stdin_inherited and rank == 0 else "null"
        return RankCommand(
            placement,
            checked_words(args(rank)) if callable(args) else args,
            checked_variables(env(rank)) if callable(env) else env,
            "pipe" if options.stdin in ("all", "prompt", rank) else stdin,
        )

    return list(map(command_for, placements))
