"""What a job hands its launcher when it wants ranks started."""

from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.interface import ProcessSpec, Started, StartOptions
from rankpump._launch.commands import RankCommand
from rankpump._pump.intake import Intake
from rankpump._pump.sources.processes import Processes
from rankpump._state.rank_state import RankState


class StartRequest(NamedTuple):
    attempt: int
    intake: Intake
    processes: Processes
    start_processes: Callable[[StartOptions, list[ProcessSpec]], tuple[list[Started], Exception | None]]
    """The engine's `start`."""
    files_per_stream: int
    """How many files the sinks open for each stream."""
    stop_timeout: float
    """For ranks on other hosts that have lost their launcher."""
    may_raise_limit: bool
    is_stdin_inherited: bool
    """Rank 0 gets the launcher's own stdin."""
    warn: Callable[[str], None]
    is_cancelled: Callable[[], bool]
    may_start_more: Callable[[], bool]
    """To be asked before each start. It waits while the job is suspended, and is False if the start is cancelled."""
    on_remote_exit: Callable[[RankState], None]

    def reserve(self, command: RankCommand) -> RankState:
        rank = self.intake.reserve(command.placement.rank, None)
        rank.local_rank, rank.host = command.placement.local_rank, command.placement.host
        rank.variables = command.env
        return rank
