"""All that a sink can ask of the pump that it serves. tests/sinks/fake_host.py stands in for a pump with it."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from rankpump._sinks.facts import AttemptView
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._util.callers import Caller
from rankpump._util.steps import Steps, Until

_T = TypeVar("_T")


class SinkLoop(Protocol):
    """The thread that owns the pump's state. A sink's own state belongs to it too. Any thread may make these calls."""

    def call(self, action: Callable[[], _T]) -> _T:
        """Runs `action` on the loop, and waits for its result."""

    def post(self, action: Callable[[], object]) -> None:
        """Runs `action` on the loop, without waiting for it."""

    def run(self, steps: Steps[_T]) -> _T:
        """Runs the steps on the loop, and waits for their result."""

    async def run_async(self, steps: Steps[_T]) -> _T: ...

    def wake(self, delay: float = 0) -> None:
        """Makes the loop check again what everyone is waiting for."""


class Host(Protocol):
    @property
    def loop(self) -> SinkLoop: ...

    @property
    def max_line(self) -> int: ...

    @property
    def node(self) -> int | None:
        """This launcher's index, if several share one job, as under Slurm."""

    @property
    def attempt(self) -> AttemptView:
        """The present one."""

    @property
    def expects_ranks(self) -> bool:
        """A job is starting or restarting, so more ranks are on their way."""

    @property
    def is_closed(self) -> bool: ...

    def open_queue(self, spec: QueueSpec) -> SinkQueue: ...

    def start_thread(self, name: str, work: Callable[[], object]) -> None:
        """The pump joins it at the close."""

    def hold(self, stream: int) -> None:
        """Keeps the stream's rank from counting as ended until `release`, so that the sink can look at it first."""

    def release(self, stream: int) -> None: ...

    def wait_for_ranks(self, until: Until, caller: Caller) -> Steps[bool]:
        """Like `yield until`, but gives up on a full `Lines` that nobody reads, which would pause ranks for ever."""
