"""Starts a process so that its descendants can be stopped with it: in a session, or in a Job Object."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Collection
from typing import Any

from rankpump._os import programs
from rankpump._os.process import Command, ProcessControl
from rankpump._util import deferred

__all__ = ["find_running", "start_with_descendants"]

if sys.platform == "win32":
    from rankpump._os.job_object import find_running, start_with_descendants
else:
    from rankpump._os.unix import SessionLeader

    def start_with_descendants(
        args: Command, options: dict[str, Any]
    ) -> "tuple[deferred.subprocess.Popen[Any], ProcessControl]":
        if not options.get("start_new_session", True) or options.get("process_group") is not None:
            raise ValueError("spawn() makes the process's group itself: for another, start a Popen and add() it")
        # A session, not just a group: a background group that touches the terminal is suspended, and would hang.
        options = {**options, "start_new_session": True}
        # Only where it is needed, since it takes a whole fork.
        if signal.pthread_sigmask(signal.SIG_BLOCK, ()) or signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
            run_in_child(options, _reset_signals)
        try:
            process = deferred.subprocess.Popen(args, **options)
        except OSError as error:
            if error.filename is not None and error.filename != (cwd := options.get("cwd")):
                search_path = os.pathsep.join(os.get_exec_path(options.get("env")))
                programs.add_cause(error, os.fsdecode(error.filename), search_path, cwd and os.fsdecode(cwd))
            raise
        return process, SessionLeader(process)

    def run_in_child(options: dict[str, Any], prepare: Callable[[], object]) -> None:
        """Adds to `Popen`'s options, so that `prepare` runs before the program and before any `preexec_fn` there."""
        later = options.get("preexec_fn")
        options["preexec_fn"] = (lambda: (prepare(), later())) if later else prepare

    def _reset_signals() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def find_running(suspects: Collection[ProcessControl]) -> set[ProcessControl]:
        """Leaves out the sessions that have no running process, and tells the others their `members`.

        It looks at every process of the machine, so it is slow and can block.
        """
        sessions = {control.process.pid: control for control in suspects if isinstance(control, SessionLeader)}
        members: dict[int, dict[int, int]] = {leader: {} for leader in sessions}
        try:
            pids = _all_pids() if sessions else []
        except OSError:  # such as too many open files
            return {control for control in suspects if not control.is_session or _has_group(control.process.pid)}
        for pid in pids:
            with contextlib.suppress(OSError):
                if (leader := os.getsid(pid)) in sessions and not _is_zombie(pid):
                    members[leader][os.getpgid(pid)] = pid
        for leader, session in sessions.items():
            session.members = members[leader]
        return {control for control in suspects if not control.is_session or members[control.process.pid]}

    def _all_pids() -> list[int]:
        if sys.platform == "linux":
            names = os.listdir("/proc/self/..")  # which fails where /proc is an empty folder
        else:
            names = deferred.subprocess.getoutput("/bin/ps -A -o pid=").split()
        return [int(name) for name in names if name.isdigit() and name != "0"]

    def _has_group(leader: int) -> bool:
        try:
            os.killpg(leader, 0)
        except OSError:
            return False
        return True

    def _is_zombie(pid: int) -> bool:
        """A container without an init process never reaps them. One whose other threads still run does not count."""
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
            return fields[0] == b"Z" and fields[17] == b"1"
        return False
