"""Ends the local ranks' groups if the command is killed, since they would keep their GPUs."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

if sys.platform == "win32":
    from rankpump._os.job_object import Tree

    class Watchdog:
        """Windows closes our handles however we end, and closing the last of a job's can kill it."""

        def __init__(self, core: Core) -> None:
            self._core = core

        def watch(self, member: RankState) -> None:
            if isinstance(member.control, Tree):
                member.control.job.kill_on_close(True)

        def dismiss(self) -> None:
            for member in self._core.attempt.members.values():
                if isinstance(member.control, Tree) and not member.is_running:
                    member.control.job.kill_on_close(False)

else:
    import os

    from rankpump._launch.scripts import WATCH

    class Watchdog:
        """A shell, which starts in a fraction of Python's time, in a process group of its own."""

        def __init__(self, core: Core) -> None:
            self._core = core
            read_end, self._pipe = os.pipe()
            quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
            self._pid: int | None = None
            try:
                actions = [(os.POSIX_SPAWN_DUP2, read_end, 0), *quiet]
                self._pid = os.posix_spawn("/bin/sh", ["sh", "-c", WATCH], {}, file_actions=actions, setpgroup=0)
            except OSError as error:
                core.notices.warn(f"without /bin/sh ({error.strerror}), the ranks would outlive a killed launcher")
            os.close(read_end)

        def watch(self, member: RankState) -> None:
            assert member.control
            pid = member.control.process.pid
            with self._core.monitor.lock:
                self._tell(f"watch {pid}")
                if member.ended:
                    self._tell(f"ended {pid}")
                else:
                    member.cleanups.append(lambda: self._tell(f"ended {pid}"))

        def dismiss(self) -> None:
            if not any(member.is_running for member in self._core.attempt.members.values()):
                self._tell("dismiss")
            os.close(self._pipe)
            if self._pid:
                os.waitpid(self._pid, 0)

        def _tell(self, line: str) -> None:
            with contextlib.suppress(OSError):
                os.write(self._pipe, f"{line}\n".encode())
