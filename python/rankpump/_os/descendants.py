"""Starts a process so that its descendants can be found and stopped with it: in a session, or in a Job Object."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any

from rankpump._os import liveness, programs
from rankpump._os.process import Command, Process, ProcessControl

if sys.platform == "win32":
    from rankpump._os.job_object import find_running as find_running
    from rankpump._os.job_object import start_rank as start_rank
    from rankpump._os.job_object import start_with_descendants as start_with_descendants

    def adopt_session(process: Process) -> ProcessControl:
        raise NotImplementedError("Windows has no sessions")

    def terminate_sessions(controls: Collection[ProcessControl]) -> None:
        """Windows has no sessions."""

    def count_as_asked(controls: Collection[ProcessControl]) -> None:
        """Windows has no sessions."""

    def signal_programs(controls: Collection[ProcessControl], number: int) -> None:
        """Windows has no sessions."""

else:
    from rankpump._os.signals import short_name
    from rankpump._os.unix import SessionLeader
    from rankpump._os.watchdog import WATCHDOG

    def adopt_session(process: Process) -> ProcessControl:
        """Takes charge of a process that the engine has started."""
        return SessionLeader(process)

    def start_rank(args: Command, options: dict[str, Any]) -> tuple[subprocess.Popen[Any], ProcessControl]:
        """Starts a process as `start_with_descendants` does, so that the watchdog finds it whenever we die."""
        piped = [name for name in ("stdout", "stderr") if options.get(name) == subprocess.PIPE]
        if sys.platform != "linux" or not piped or "pipesize" in options:
            with WATCHDOG.self_registration() as greet:  # which takes a whole fork, and so is slower
                run_in_child(options := dict(options), greet)
                return start_with_descendants(args, options)
        read_end, write_end = os.pipe()
        with open(write_end, "wb", 0), WATCHDOG.expecting(write_end), contextlib.ExitStack() as undo:
            pipe = undo.enter_context(open(read_end, "rb", 0))
            process, control = start_with_descendants(args, {**options, piped[0]: write_end})
            WATCHDOG.send_for_ranks("watch", [process.pid])
            setattr(process, piped[0], pipe)
            undo.pop_all()
        return process, control

    def terminate_sessions(controls: Collection[ProcessControl]) -> None:
        """Asks sessions to end, after `find_running`. Call it again for one whose leader has exited and left others."""
        sessions = [one for one in controls if isinstance(one, SessionLeader) and not one.are_all_asked]
        crowded = [session for session in sessions if session.has_others() and not session.is_pid_reused()]
        if WATCHDOG.send_for_ranks("stop", (session.process.pid for session in crowded)):
            for session in crowded:
                session.are_all_asked = True
        rest = [session for session in sessions if not session.are_all_asked]
        for session in rest:
            session.terminate()
        WATCHDOG.send_for_ranks("asked", (session.process.pid for session in rest if session.is_leader_asked))

    def count_as_asked(controls: Collection[ProcessControl]) -> None:
        """Keeps a stop from sending SIGTERM to sessions whose every process has had one from somebody else."""
        sessions = [control for control in controls if isinstance(control, SessionLeader)]
        for session in sessions:
            session.is_leader_asked = session.are_all_asked = True
        WATCHDOG.send_for_ranks("asked", (session.process.pid for session in sessions))

    def signal_programs(controls: Collection[ProcessControl], number: int) -> None:
        """Signals each session's program, after `find_running`. That is its leader, unless that is a shell."""
        crowded = {control for control in controls if isinstance(control, SessionLeader) and control.has_others()}
        is_told = WATCHDOG.send_for_ranks(f"program-{short_name(number)}", (session.process.pid for session in crowded))
        for control in controls:
            if not (is_told and control in crowded):
                control.send_signal(number)

    def start_with_descendants(args: Command, options: dict[str, Any]) -> tuple[subprocess.Popen[Any], ProcessControl]:
        if not options.get("start_new_session", True) or options.get("process_group") is not None:
            raise ValueError("spawn() makes the process's group itself: for another, start a Popen and add() it")
        # A session, not just a group: a background group that touches the terminal is suspended, and would hang.
        options = {**options, "start_new_session": True}
        # Only where it is needed, since it takes a whole fork.
        if signal.pthread_sigmask(signal.SIG_BLOCK, ()) or signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
            run_in_child(options, _reset_signals)
        try:
            process = subprocess.Popen(args, **options)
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
            for session in sessions.values():
                session.members = None
            return {control for control in suspects if not control.is_session or liveness.exists(-control.process.pid)}
        for pid in pids:
            with contextlib.suppress(OSError):
                if (leader := os.getsid(pid)) in sessions and not _is_zombie(pid):
                    members[leader][pid] = os.getpgid(pid)
        for leader, session in sessions.items():
            session.members = members[leader]
        return {control for control in suspects if not control.is_session or members[control.process.pid]}

    def _all_pids() -> list[int]:
        if sys.platform == "linux":
            names = os.listdir("/proc/self/..")  # which fails where /proc is an empty folder
        else:
            names = subprocess.getoutput("/bin/ps -A -o pid=").split()
        if str(os.getpid()) not in names:  # `ps` has failed, or this /proc is another container's
            raise ProcessLookupError("the processes cannot be listed")
        return [int(name) for name in names if name.isdigit() and name != "0"]

    def _is_zombie(pid: int) -> bool:
        """Says whether all its threads have ended. A container without an init process never reaps zombies."""
        with contextlib.suppress(OSError, IndexError):
            return (fields := liveness.status_fields(pid))[0] == "Z" and fields[17] == "1"
        return False
