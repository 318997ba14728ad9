"""What a job hands its launcher when it wants ranks started, and the errors that it gets back if they cannot be."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rankpump._engine.interface import ProcessSpec, Started, StartOptions
from rankpump._launch.plan import Order
from rankpump._pump.intake import Intake
from rankpump._pump.table import RankState
from rankpump._results.names import HandshakeError

if TYPE_CHECKING:
    from rankpump._pump.sources.processes import Processes

CANNOT_START, CANNOT_REACH = "cannot start", "cannot reach"
BAD_USAGE, _CANNOT_EXECUTE, _NOT_FOUND = 2, 126, 127


class StartRequest(NamedTuple):
    attempt: int
    intake: Intake
    processes: Callable[[], "Processes"]
    """It is loaded only if it is needed."""
    start_processes: Callable[[StartOptions, list[ProcessSpec]], tuple[list[Started], Exception | None]]
    """The engine's `start`."""
    files_per_stream: int
    """How many files the sinks open for each stream."""
    stop_timeout: float
    """For ranks on other hosts that have lost their launcher."""
    may_raise_limit: bool
    warn: Callable[[str], None]
    is_cancelled: Callable[[], bool]
    may_start_more: Callable[[], bool]
    """To be asked before each start. It waits while the job is suspended, and is False if the start is cancelled."""
    on_remote_exit: Callable[[RankState], None]

    def reserve(self, order: Order) -> RankState:
        rank = self.intake.reserve(order.seat.rank, None)
        rank.local_rank, rank.host, rank.variables = order.seat.local_rank, order.seat.host, order.env
        return rank


def cannot_start(error: OSError, program: str) -> OSError:
    """The built-in kind that a caller expects, with a message that names the program."""
    return OSError(error.errno, f"{CANNOT_START} the program ({error.strerror})", program)


def exit_status_for(error: BaseException) -> int:
    """Of a job whose ranks did not start or get ready. The first two are those of a shell."""
    if isinstance(error, OSError) and (error.strerror or "").startswith((CANNOT_START, CANNOT_REACH)):
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
    return 1 if isinstance(error, HandshakeError) else BAD_USAGE
