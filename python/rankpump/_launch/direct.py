"""Starts ranks by `posix_spawn`. At thousands of ranks, `Popen` would cost more than reading all their output."""

import contextlib
import errno
import os
import sys

from rankpump._launch.environment import Environment
from rankpump._launch.errors import cannot_start
from rankpump._launch.plan import Order, Plan
from rankpump._launch.request import StartRequest
from rankpump._os.descriptors import close_all
from rankpump._os.process import ProcessControl
from rankpump._pump.state import RankState

assert sys.platform != "win32"

from rankpump._os.posix_spawn import Spawner
from rankpump._os.process_group import ProcessGroup

_AT_ONCE = 64

_Started = tuple[RankState, dict[str, int]]
"""A rank, and our ends of its pipes."""


class _NoSessionsError(Exception):
    """This Python's `posix_spawn` cannot make a session."""


class DirectStarter:
    def __init__(self, plan: Plan, orders: list[Order], environment: Environment, request: StartRequest) -> None:
        self._plan, self._orders, self._environment, self._request = plan, orders, environment, request
        self._spawner = Spawner()
        wanted = {self._program_key(order) for order in orders}
        self._programs = {key: find_program(*key, plan.cwd) for key in wanted}

    def start_all(self) -> bool:
        """False, with none started, if these ranks need `Popen`."""
        # On macOS a new pipe is inheritable for a moment, so one that another thread is making could get into a rank.
        if sys.platform != "linux" or self._plan.cwd is not None or self._plan.pty:
            return False
        try:
            for first in range(0, len(self._orders), _AT_ONCE):
                if not self._request.is_cancelled():
                    self._start_batch(self._orders[first : first + _AT_ONCE])
        except _NoSessionsError:
            return False
        return True

    def _start_batch(self, orders: list[Order]) -> None:
        """Starts them all and then adds them all. Taking turns would be slower: each start empties the CPU's caches."""
        with contextlib.ExitStack() as later:
            # Even after an error, each rank that has started is added, so that its output is not lost.
            started: list[_Started] = []
            try:
                for order in orders:
                    started.append(self._start(order))
                    self._request.on_start(started[-1][0])
            finally:
                for rank, pipes in reversed(started):
                    later.callback(self._admit, rank, pipes)

    def _start(self, order: Order) -> _Started:
        program, env = self._programs[self._program_key(order)], self._environment.on_this_host(order)
        names = [*self._plan.streams, "stdin"] if order.has_stdin else list(self._plan.streams)
        try:
            child, pipes = self._spawner.spawn(program, order.args, env, names)
        except OSError as error:
            raise cannot_start(error, order.args[0]) from None
        except NotImplementedError:
            raise _NoSessionsError from None
        control = ProcessGroup(child)
        try:
            rank = self._request.reserve(order)
        except BaseException:
            _abort(control, pipes)
            raise
        rank.control = control
        self._request.intake.watch_exit(rank)
        return rank, pipes

    def _admit(self, rank: RankState, pipes: dict[str, int]) -> None:
        try:
            self._request.intake.admit(rank, pipes, lambda: {name: (pipe, b"") for name, pipe in pipes.items()})
        except BaseException:
            assert rank.control
            _abort(rank.control, pipes)
            raise

    def _program_key(self, order: Order) -> tuple[str, str]:
        return order.args[0], self._environment.search_path(order)


def _abort(control: ProcessControl, pipes: dict[str, int]) -> None:
    control.kill()
    control.process.wait()
    close_all(pipes)


def find_program(name: str, search_path: str, cwd: str | None) -> str:
    """Looks as `execvp` would, but once for all ranks and before any starts."""
    number = errno.ENOENT
    for folder in [""] if os.sep in name else search_path.split(os.pathsep):
        path = os.path.join(cwd or "", folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
        if os.path.isfile(path) or (os.sep in name and os.path.exists(path)):
            number = errno.EACCES
    raise cannot_start(OSError(number, os.strerror(number)), name)
