"""How a rank's process is polled and signalled."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rankpump._os import host

_POLL_INTERVAL = 0.01
_Word = str | bytes | os.PathLike[str]
Command = _Word | Sequence[_Word]


class _File(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


Readable = int | _File


class Process(Protocol):
    """The part of `subprocess.Popen` that we use. Our own stand-ins for one inherit from it."""

    args: Any
    pid: int
    returncode: Any

    def poll(self) -> int | None: ...
    def send_signal(self, sig: int) -> None: ...

    def wait(self, timeout: float | None = None) -> int:
        start, pause = time.monotonic(), _POLL_INTERVAL / 32
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - start >= timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(pause := min(2 * pause, _POLL_INTERVAL))
        return code

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))


class Child(subprocess.Popen[bytes]):
    """The `Popen` of a process that the engine has started. The pump has its pipes."""

    stdin = stdout = stderr = encoding = errors = text_mode = None
    wait = Process.wait

    def __init__(self, args: Any, pid: int, reap: Callable[[int], int | None]) -> None:
        self.args, self.pid, self._reap = args, pid, reap
        self.returncode = None
        self.is_code_lost, self._reaping = False, threading.RLock()  # its user may poll it too

    def poll(self) -> int | None:
        try:
            with self._reaping:
                if self.returncode is None and (status := self._reap(self.pid)) is not None:
                    self.returncode = os.waitstatus_to_exitcode(status)
        except ChildProcessError:  # the host ignores SIGCHLD, or has reaped it; Popen says 0 too
            self.returncode, self.is_code_lost = 0, True
        return self.returncode

    def send_signal(self, sig: int) -> None:
        if self.returncode is None:
            os.kill(self.pid, sig)

    def communicate(self, input: object = None, timeout: float | None = None) -> tuple[Any, Any]:
        self.wait(timeout)
        return None, None

    def __exit__(self, *exception: object) -> None:
        self.wait()


class Initializer(Protocol):
    def __call__(self, rank: int | None = None, label: str | None = None) -> int | None:
        """Makes the calling process a rank, and returns its number. None if the pump is closed."""


class ProcessControl:
    """Signals one process alone. A signal that cannot be sent is no error: the target has gone."""

    is_ours = False
    """rankpump started it, and so stops it when a `with` block is left by an exception."""
    shares_terminal = False
    """It is known to be in the launcher's process group, so a Ctrl-C reaches it too."""
    may_block = False
    """Signalling it runs the user's own code."""
    late_output = (0.0, 0)
    """The seconds and bytes that output may still be on its way to the pipe after the exit."""
    is_session = False
    """Its descendants may be in other process groups, which only `descendants.find_running` can find."""
    is_remote = False
    """It is on another host, which a signal may not reach."""
    is_code_lost = False
    """The system has thrown its exit code away, or somebody else has taken it. `poll` then gives 0, as `Popen` does."""
    remark = ""
    """What the report adds to its exit code."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.args = getattr(process, "args", "")

    def poll(self) -> int | None:
        was_reaped_by_another = self.process.returncode is None and _is_reaped_behind_its_back(self.process)
        code = self.process.poll()
        self.is_code_lost |= code == 0 and (was_reaped_by_another or host.ignores_children())
        self.is_code_lost |= getattr(self.process, "is_code_lost", False) is True  # our stand-ins for `Popen` know
        return code

    def was_stopped_by_its_owner(self, code: int) -> bool:
        """Says whether it is known that the launcher's own code, and not the pump, has made it end with this code."""
        return False

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(number)

    def signal_program(self, number: int) -> None:
        """Signals the program inside a wrapper such as a shell, if it can see that, and else the process."""
        self.send_signal(number)

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.send_signal(number)

    def terminate(self) -> None:
        with contextlib.suppress(OSError):
            self.process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self.process.kill()

    def let_outlive_us(self) -> None:
        """Tells the system, if that would kill it when we die, not to."""

    def give_up(self) -> None:
        """Counts a remote rank that is out of reach as exited, though it `may_still_run`."""

    def may_still_run(self) -> bool:
        """Says whether a remote rank was to end, and its host has not confirmed that it has."""
        return False

    def may_have_survivors(self) -> bool:
        """Says whether a process that has exited may have left descendants that a stop should wait for."""
        return False


def _is_reaped_behind_its_back(process: Process) -> bool:
    """Says whether `os.wait()` or the like has taken its exit code. Only Linux can tell in all Pythons."""
    if sys.platform == "linux" and (waiting := getattr(process, "_waitpid_lock", None)):
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            # A thread in `Popen.wait` holds that lock from before it reaps until it has stored the code.
            return not waiting.locked() and process.returncode is None
    return False
