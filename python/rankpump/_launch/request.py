"""What a job hands its launcher when it wants ranks started."""

from collections.abc import Callable
from typing import NamedTuple

from rankpump._launch.commands import RankCommand
from rankpump._pump.assembly import Assembly
from rankpump._state.rank_state import RankState


class StartRequest(NamedTuple):
    parts: Assembly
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
