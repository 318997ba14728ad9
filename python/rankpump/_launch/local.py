"""Starts a job's ranks on this host."""

import _socket  # `socket` takes ten times as long to import
import errno
import os
import sys
from typing import NamedTuple

from rankpump._launch import descriptors
from rankpump._launch.environment import Environment, World
from rankpump._launch.plan import Order, Plan, Seat
from rankpump._launch.request import StartRequest, cannot_start
from rankpump._os import host
from rankpump._sinks.host import Node
from rankpump._util import deferred
from rankpump._util.waiting import Deadline

if sys.platform != "win32":
    from rankpump._launch.batches import BatchStarter

TORCHS_PORT = 29500


class Doubt(NamedTuple):
    """Ranks whose end their hosts have not confirmed."""

    who: str
    sure_at: Deadline  # when they will have ended by themselves


class Launcher:
    """Ranks on this host alone. The other launchers change where they sit, or how they start."""

    node: Node | None = None
    is_remote = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._run_id = os.urandom(8).hex()

    def seats(self, n: int | None) -> list[Seat]:
        """`n` is None if the user has given no number."""
        return [Seat(rank, rank, n or 1) for rank in range(n or 1)]

    def world_size(self, seats: list[Seat]) -> int:
        return len(seats)

    def start(self, seats: list[Seat], request: StartRequest) -> None:
        """All that can be checked is checked before any rank starts."""
        orders = self.plan.orders(seats)
        self._make_room(orders, request)
        passing = list(filter(descriptors.named_by, orders))
        descriptors.refuse_unusable(passing, self.is_remote, request.attempt)
        nodes, run_id = (self.node.total, self.node.job) if self.node else (1, self._run_id)
        master = self._master_address, lambda: self._master_port(request.attempt)
        environment = Environment(
            self.plan, World(self.world_size(seats), nodes, run_id, request.attempt, nodes == 1, *master), orders
        )
        if self.plan.cwd is not None and not os.path.isdir(self.plan.cwd):
            raise NotADirectoryError(errno.ENOTDIR, "the working directory is no folder", self.plan.cwd)
        if self.plan.cwd is not None and not os.path.isdir(os.path.join(self.plan.cwd, ".")):
            raise cannot_start(OSError(errno.EACCES, "its working directory cannot be entered"), self.plan.cwd)
        if sys.platform != "win32":
            batches = BatchStarter(self.plan, orders, environment, request)  # which checks that the programs exist
            if not passing and batches.start_all():
                return
        for order in orders:
            if request.may_start_more():
                self._start_by_popen(order, environment, request)

    def flush_signals(self) -> None:
        """Returns when the signals that were sent have left this process, which is about to be suspended."""

    def end_attempt(self) -> Doubt | None:
        """The ranks have all ended, as far as we can see. It may block."""
        return None

    def _master_address(self) -> str:
        return "127.0.0.1"

    def _master_port(self, attempt: int) -> int:
        probe = _socket.socket()
        try:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])
        except OSError:
            return TORCHS_PORT  # in a sandbox without a network
        finally:
            probe.close()

    def _make_room(self, orders: list[Order], request: StartRequest, more: int = 0) -> None:
        per_stream = 1 + self.plan.pty * 2 + request.files_per_stream
        per_rank = per_stream * len(self.plan.streams) + (sys.platform == "linux")  # Linux also needs a pidfd
        host.make_room(
            more + sum(per_rank + (order.stdin == "pipe") for order in orders), may_raise_limit=request.may_raise_limit
        )

    def _start_by_popen(self, order: Order, environment: Environment, request: StartRequest) -> None:
        options: dict[str, object] = {"env": environment.whole(order), "cwd": self.plan.cwd}
        options |= (
            {} if order.stdin == "null" else {"stdin": deferred.subprocess.PIPE if order.stdin == "pipe" else None}
        )
        options |= {"stderr": deferred.subprocess.STDOUT} if self.plan.merge_stderr else {}
        options |= {"pass_fds": passed} if (passed := descriptors.named_by(order)) else {}
        rank = request.reserve(order)
        try:
            request.processes().spawn(rank, order.args, self.plan.pty, options)
        except OSError as error:
            if rank.control:  # it did start, so the error is a sink's
                raise
            raise cannot_start(error, order.args[0]) from None
