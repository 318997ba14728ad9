"""How a rank's process is signalled: alone if it was added, with its descendants if we started it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol


class Process(Protocol):
    """The part of `subprocess.Popen` that we use."""

    args: Any
    pid: int
    returncode: Any

    def poll(self) -> int | None: ...
    def wait(self) -> int: ...
    def send_signal(self, sig: int) -> None: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class ProcessControl:
    """A process that the launcher started. A signal that cannot be sent is no error: the target has gone."""

    is_ours = False
    in_transit = (0.0, 0)
    """The seconds and bytes that output may still be on its way to the pipe after the exit."""
    remark = ""
    """What the report adds to its exit code."""

    def __init__(self, process: Process, custom_terminate: Callable[[], object] | None = None) -> None:
        self.process = process
        self.args = getattr(process, "args", "")
        self.custom_terminate = custom_terminate

    def poll(self) -> int | None:
        return self.process.poll()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(number)

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.send_signal(number)

    def terminate(self) -> None:
        with contextlib.suppress(OSError):
            self.process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self.process.kill()

    def may_have_survivors(self) -> bool:
        """Asked after the exit."""
        return False

    def after_exit(self) -> None:
        """The rank has exited, and a stream is still open."""


if sys.platform == "win32":

    def with_survivors(controls: Iterable[ProcessControl]) -> set[ProcessControl]:
        return {control for control in controls if control.may_have_survivors()}

else:
    import signal

    class Group(ProcessControl):
        """A process that leads a session, and so a process group, of its own."""

        is_ours = True

        def signal_group(self, number: int) -> None:
            self._try_signal(number)

        def terminate(self) -> None:
            # A stopped process handles nothing until it goes on.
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

    def with_survivors(controls: Iterable[ProcessControl]) -> set[ProcessControl]:
        """Those whose groups still have a process that runs."""
        suspects = {control for control in controls if control.may_have_survivors()}
        if not any(isinstance(control, Group) for control in suspects) or not os.path.exists("/proc/self/stat"):
            return suspects
        # Zombies count for `killpg`, and a container without an init process never reaps them.
        running = set()
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                    state, _, group = file.read(512).rpartition(b")")[2].split()[:3]
            except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError):
                continue
            except OSError:
                return suspects
            if state != b"Z":
                running.add(int(group))
        return {control for control in suspects if control.process.pid in running or not isinstance(control, Group)}
