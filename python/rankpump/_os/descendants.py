"""Starts a process so that its descendants can be stopped with it: in a process group, or in a Job Object."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Collection
from typing import Any

from rankpump._os.process import Command, ProcessControl

__all__ = ["confirm_survivors", "start_with_descendants"]

if sys.platform == "win32":
    from rankpump._os.job_object import confirm_survivors, start_with_descendants
else:
    from rankpump._os.unix import ProcessGroup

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
        return [
            control for control in suspects if control.process.pid in running or not isinstance(control, ProcessGroup)
        ]
