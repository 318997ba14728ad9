"""Unix: a process that we started in a session of its own, with its descendants."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Collection
from typing import Any

from rankpump._os.process import Command, ProcessControl

assert sys.platform != "win32"


class ProcessGroup(ProcessControl):
    is_ours = True

    def signal_group(self, number: int) -> None:
        self._try_signal(number)

    def terminate(self) -> None:
        # A suspended process handles no signal until it is continued.
        if self._try_signal(signal.SIGTERM):
            self._try_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._try_signal(signal.SIGKILL)

    def may_have_survivors(self) -> bool:
        return self._try_signal(0)

    def _try_signal(self, number: int) -> bool:
        try:
            os.killpg(self.process.pid, 0)
            # The kernel reuses no pid while its group has members. So if a reaped leader's pid is in use
            # again, the group of that number is a stranger's.
            if self.process.returncode is not None and _exists(self.process.pid):
                return False
            os.killpg(self.process.pid, number)
        except OSError:
            return False
        return True


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def start_with_descendants(args: Command, options: dict[str, Any]) -> tuple[subprocess.Popen[Any], ProcessControl]:
    if not options.get("start_new_session", True) or options.get("process_group") is not None:
        raise ValueError("spawn() makes the process's group itself: for another, start a Popen and add() it")
    # A session, not just a group: a background group that touches the terminal is suspended, and would hang.
    process = subprocess.Popen(args, **{**options, "start_new_session": True})
    return process, ProcessGroup(process)


def confirm_survivors(suspects: Collection[ProcessControl]) -> list[ProcessControl]:
    """Leaves out the groups that have only zombies, which a container without an init process never reaps.

    It reads all of /proc, so it is slow and can block.
    """
    if not any(isinstance(control, ProcessGroup) for control in suspects) or not os.path.exists("/proc/self/stat"):
        return list(suspects)
    running = set()
    try:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError, ValueError):
                with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                    state, _, group = file.read(512).rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    running.add(int(group))
    except OSError:  # such as too many open files
        return list(suspects)
    return [control for control in suspects if control.process.pid in running or not isinstance(control, ProcessGroup)]
