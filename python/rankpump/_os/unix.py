"""Processes on Unix: each starts in a session of its own, and is signalled with its descendants."""

import contextlib
import os
import signal
import sys

from rankpump._os.files import close_all
from rankpump._os.process import ProcessControl

assert sys.platform != "win32"


_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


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


class Child:
    """As much of a `Popen` as a rank needs. Only one thread may signal and reap it, or the two could race."""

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


class Spawner:
    """Starts processes by `posix_spawn`, which costs far less than `Popen` does."""

    def __init__(self) -> None:
        self._closes = [(os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in _inheritable()]

    def spawn(
        self, program: str, args: list[str], env: dict[str, str], pipes: list[str]
    ) -> tuple[Child, dict[str, int]]:
        """Starts a process in a session of its own, and returns it with our ends of the named pipes.

        Without a pipe, stderr goes into stdout and stdin is the null device. It raises `NotImplementedError` in a
        Python whose `posix_spawn` cannot make a session.
        """
        ours: dict[str, int] = {}
        theirs: dict[str, int] = {}
        try:
            for name in pipes:
                read_end, write_end = os.pipe()
                ours[name], theirs[name] = (write_end, read_end) if name == "stdin" else (read_end, write_end)
            actions: list[tuple[int | str, ...]] = [
                (os.POSIX_SPAWN_DUP2, theirs["stdout"], 1),
                (os.POSIX_SPAWN_DUP2, theirs.get("stderr", theirs["stdout"]), 2),
            ]
            if "stdin" in theirs:
                actions.append((os.POSIX_SPAWN_DUP2, theirs["stdin"], 0))
            else:
                actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
            actions += self._closes
            pid = os.posix_spawn(program, args, env, file_actions=actions, setsid=True, setsigdef=_IGNORED_BY_PYTHON)
        except BaseException:
            close_all(ours)
            raise
        finally:
            close_all(theirs)
        return Child(args, pid), ours


def _inheritable() -> list[int]:
    """The descriptors that our own parent left open. A rank's daemon that got one could keep a pipeline from ending."""
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if descriptor > 2 and os.get_inheritable(descriptor):
                    found.append(descriptor)
    return found
