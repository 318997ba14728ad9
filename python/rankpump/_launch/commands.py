"""What a job asks of its launcher: what each rank is to run, where, and with which input."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rankpump._engine.interface import Input
from rankpump._launch.options import JobOptions, checked_variables, checked_words
from rankpump._pump.parts import PumpParts
from rankpump._state.rank_state import RankState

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


class NodeSignalled(NamedTuple):
    """An event: the rankpump on another node has got a signal that is meant for the whole job."""

    number: int


class StartRequest(NamedTuple):
    parts: PumpParts
    attempt: int
    may_raise_limit: bool
    """That on open files."""
    is_stdin_inherited: bool
    """Rank 0 gets the launcher's own stdin."""
    is_cancelled: Callable[[], bool]
    may_start_more: Callable[[], bool]
    """To be asked before each start. It waits while the job is suspended, and is False if the start is cancelled."""

    def reserve(self, command: RankCommand) -> RankState:
        rank = self.parts.intake.reserve(command.placement.rank, None)
        rank.local_rank, rank.host = command.placement.local_rank, command.placement.host
        rank.variables = command.env
        return rank

    def note_remote_exit(self, rank: RankState) -> None:
        self.parts.loop.post(lambda: self.parts.exits.notice(rank.key))
