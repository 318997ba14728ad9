"""Starts a job's ranks on this host."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._launch.errors import cannot_start
from rankpump._launch.plan import Order, Plan, Seat
from rankpump._os import host
from rankpump._pump import intake

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

OnStart = Callable[["RankState"], None]

_AT_ONCE = 64


class Launcher:
    """Ranks on this host alone. The other launchers change where they sit, or how they start."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.may_raise_limit = False

    def bind(self, core: Core) -> None:
        self._core = core

    def seats(self, n: int) -> list[Seat]:
        return [Seat(rank, rank, n) for rank in range(n)]

    def world_size(self, seats: list[Seat]) -> int:
        return len(seats)

    def start(self, seats: list[Seat], is_cancelled: Callable[[], bool], on_start: OnStart) -> None:
        """All that can be checked is checked before any rank starts."""
        orders = self.plan.orders(seats)
        self._make_room(orders)
        shared = {"PYTHONUNBUFFERED": "1", **os.environ, "WORLD_SIZE": str(self.world_size(seats))}
        if sys.platform == "win32":
            shared.setdefault("PYTHONIOENCODING", "utf-8")  # on a pipe, Python would write the ANSI code page
        shared["MASTER_ADDR"] = shared.get("MASTER_ADDR") or self._master_address()
        shared["MASTER_PORT"] = shared.get("MASTER_PORT") or str(self._master_port())
        if self.plan.cwd is not None and not os.path.isdir(self.plan.cwd):
            raise NotADirectoryError(errno.ENOTDIR, "the working directory is no folder", self.plan.cwd)
        direct = self._direct_starter(orders, shared)
        for first in range(0, len(orders), _AT_ONCE):
            batch = orders[first : first + _AT_ONCE]
            if direct and not is_cancelled():
                with contextlib.suppress(NotImplementedError):
                    direct(batch, on_start)
                    continue
            direct = None
            for order in batch:
                if is_cancelled():
                    return
                on_start(self._start_by_popen(order, shared))

    def flush_signals(self) -> None:
        """Returns when the signals that were sent have left this process, which is about to be suspended."""

    def end_attempt(self) -> None:
        """The ranks have all ended."""

    def _master_address(self) -> str:
        return "127.0.0.1"

    def _master_port(self) -> int:
        import _socket  # `socket` takes ten times as long to import

        probe = _socket.socket()
        try:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])
        except OSError:
            return 29500  # a sandbox without a network; this is torch's default
        finally:
            probe.close()

    def _make_room(self, orders: list[Order], more: int = 0) -> None:
        plan, sinks = self.plan, self._core.sinks
        per_stream = 1 + plan.pty * 2 + sum(sink._files_per_stream for sink in sinks)
        per_rank = per_stream * len(plan.streams) + (sys.platform == "linux")  # a pidfd
        host.make_room(more + sum(per_rank + order.has_stdin for order in orders), self.may_raise_limit)

    def _direct_starter(
        self, orders: list[Order], shared: dict[str, str]
    ) -> Callable[[list[Order], OnStart], None] | None:
        if sys.platform != "win32":
            from rankpump._launch.direct import DirectStarter

            starter = DirectStarter(self._core, self.plan, orders, shared)  # which also finds the programs
            # On macOS a new pipe is inheritable for a moment, so another thread's could get into a rank.
            if sys.platform == "linux" and self.plan.cwd is None and not self.plan.pty:
                return starter.start
        return None

    def _start_by_popen(self, order: Order, shared: dict[str, str]) -> RankState:
        import subprocess

        plan = self.plan
        options: dict[str, object] = {"env": {**shared, **order.seat.variables(), **order.env}, "cwd": plan.cwd}
        options |= {"stdin": subprocess.PIPE} if order.has_stdin else {}
        options |= {"stderr": subprocess.STDOUT} if plan.merge_stderr else {}
        member = order.reserve(self._core)
        try:
            intake.spawn(self._core, member, order.args, plan.pty, options)
        except OSError as error:
            if member.control:  # it did start, so the error is a sink's
                raise
            raise cannot_start(error, order.args[0]) from None
        return member
