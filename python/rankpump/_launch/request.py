"""What a job hands its launcher when it wants ranks started."""

from collections.abc import Callable
from typing import NamedTuple

from rankpump._launch.plan import Order
from rankpump._pump.intake import Intake
from rankpump._pump.sources.processes import Processes
from rankpump._pump.state import RankState


class StartRequest(NamedTuple):
    attempt: int
    intake: Intake
    processes: Processes
    files_per_stream: int
    """How many files the sinks open for each stream."""
    may_raise_limit: bool
    """Whether the limit on open files may be raised to fit."""
    is_cancelled: Callable[[], bool]
    on_start: Callable[[RankState], None]
    """To be called as soon as a rank's process exists."""
    on_remote_exit: Callable[[RankState], None]
    """Any thread may call it."""

    def reserve(self, order: Order) -> RankState:
        rank = self.intake.reserve(order.seat.rank, None)
        rank.local_rank, rank.host = order.seat.local_rank, order.seat.host
        return rank
