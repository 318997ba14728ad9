"""Starts ranks by `posix_spawn`. At thousands of ranks, `Popen` would cost more than reading all their output."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._launch.errors import cannot_start

if TYPE_CHECKING:
    from rankpump._launch.plan import Order, Plan
    from rankpump._pump.core import Core, Intake
    from rankpump._pump.table import RankState

assert sys.platform != "win32"

from rankpump._os.process import Group

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Child:
    """As much of a `Popen` as a rank needs. The pump's lock keeps a signal from racing with the reaping."""

    stdin = stdout = stderr = None

    def __init__(self, args: list[str], pid: int) -> None:
        self.args, self.pid = args, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def send_signal(self, sig: int) -> None:
        if self.returncode is None:
            os.kill(self.pid, sig)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _reap(self, flags: int) -> int | None:
        if self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # the host ignores SIGCHLD, or has reaped it; Popen says 0 too
                pid, status = self.pid, 0
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


class DirectStarter:
    def __init__(self, core: Core, plan: Plan, orders: list[Order], shared: dict[str, str]) -> None:
        self._core, self._plan = core, plan
        self._shared = shared
        self._closes = [(os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in _inheritable()]
        self._search_path = shared.get("PATH", os.defpath)
        wanted = {self._program_key(order) for order in orders}
        self._programs = {key: find_program(*key, plan.cwd) for key in wanted}

    def start(self, orders: list[Order], on_start: Callable[[RankState], None]) -> None:
        """Starts them all and then adds them all: each start empties the processor's caches.

        Raises `NotImplementedError`, with none started, in a Python whose `posix_spawn` cannot make a session.
        """
        with contextlib.ExitStack() as later:
            # Even after an error, each rank that has started is added, so that its output is not lost.
            admissions: list[tuple[RankState, dict[str, int]]] = []
            try:
                for order in orders:
                    admissions.append(self._start(order))
                    on_start(admissions[-1][0])
            finally:
                for admission in reversed(admissions):
                    later.callback(self._admit, *admission)

    def _start(self, order: Order) -> tuple[RankState, dict[str, int]]:
        """The rank, and our ends of its pipes."""
        member = order.reserve(self._core)
        ours: dict[str, int] = {}
        try:
            member.control = Group(self._spawn(order, ours))
        except BaseException:
            self._core.withdraw(member)
            _close_all(ours)
            raise
        with self._core.monitor.lock:
            self._core.exits.watch_early(member)
        return member, ours

    def _admit(self, member: RankState, ours: dict[str, int]) -> None:
        def take() -> dict[str, Intake]:
            if "stdin" in ours:
                self._core.get_feeder().open(member, ours["stdin"], b"")
                del ours["stdin"]
            return {name: (ours.pop(name), b"") for name in self._plan.streams}

        try:
            self._core.admit(member, self._plan.streams, take)
        except BaseException:
            assert member.control
            member.control.kill()
            member.control.process.wait()
            _close_all(ours)
            raise

    def _program_key(self, order: Order) -> tuple[str, str]:
        return order.args[0], order.env.get("PATH", self._search_path)

    def _spawn(self, order: Order, ours: dict[str, int]) -> Child:
        env = self._shared | order.seat.variables()
        env.update(order.env)
        theirs: dict[str, int] = {}
        try:
            for name in self._plan.streams:
                ours[name], theirs[name] = os.pipe()
            actions: list[tuple[int | str, ...]] = [
                (os.POSIX_SPAWN_DUP2, theirs["stdout"], 1),
                (os.POSIX_SPAWN_DUP2, theirs.get("stderr", theirs["stdout"]), 2),
            ]
            if order.has_stdin:
                theirs["stdin"], ours["stdin"] = os.pipe()
                actions.append((os.POSIX_SPAWN_DUP2, theirs["stdin"], 0))
            else:
                actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
            actions += self._closes
            program = self._programs[self._program_key(order)]
            pid = os.posix_spawn(
                program, order.args, env, file_actions=actions, setsid=True, setsigdef=_IGNORED_BY_PYTHON
            )
        except OSError as error:
            raise cannot_start(error, order.args[0]) from None
        finally:
            _close_all(theirs)
        return Child(order.args, pid)


def _inheritable() -> list[int]:
    """What our own parent left open, which `Popen` would close. A daemon of a rank could hold a pipeline up with it."""
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if descriptor > 2 and os.get_inheritable(descriptor):
                    found.append(descriptor)
    return found


def _close_all(descriptors: dict[str, int]) -> None:
    while descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptors.popitem()[1])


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
