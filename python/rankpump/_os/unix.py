"""Processes on Unix: each starts in a session of its own, and is signalled with its descendants."""

import contextlib
import os
import signal
import sys

from rankpump._os import liveness
from rankpump._os.process import Process, ProcessControl

assert sys.platform != "win32"


class SessionLeader(ProcessControl):
    """A process that leads a session. Programs such as `timeout` and `make` put their children in new groups of it."""

    is_ours = is_session = True

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.members: dict[int, int] | None = None  # the group of each running pid, if `find_running` has seen them
        self.is_leader_asked = self.are_all_asked = False  # to end

    def has_others(self) -> bool:
        """Says whether the session may have more processes than its leader."""
        return self.members is None or not self.members.keys() <= {self.process.pid}

    def signal_group(self, number: int) -> None:
        if self.is_pid_reused():
            return
        groups = {self.process.pid}
        for member, group in (self.members or {}).items():
            with contextlib.suppress(OSError):
                if group not in groups and os.getsid(member) == self.process.pid and os.getpgid(member) == group:
                    groups.add(group)
        for group in groups:
            with contextlib.suppress(OSError):
                os.killpg(group, number)

    def terminate(self) -> None:
        """Asks the leader to end. After its exit, a second call asks what it has left."""
        if self.process.returncode is not None:
            self.are_all_asked = True
            self.signal_group(signal.SIGTERM)
        elif not self.is_leader_asked:
            self.is_leader_asked = True
            super().terminate()
        self.signal_group(signal.SIGCONT)  # a suspended process handles no signal until it is continued

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)

    def may_have_survivors(self) -> bool:
        return not self.is_pid_reused()

    def is_pid_reused(self) -> bool:
        """Says whether a stranger has the leader's pid. The kernel reuses none while its session has members."""
        return self.process.returncode is not None and liveness.exists(self.process.pid)
