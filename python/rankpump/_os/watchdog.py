"""The watchdog: one shell for this whole process, which ends the ranks that we have started if we die.

Windows has none, and all calls do nothing there: a rank's Job Object kills it when our handles close.
It also signals the ranks that are more than one process. watchdog_script.py says what it can be told.
"""

import _socket  # `socket` takes 3 ms more to import, and adds nothing that this needs
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from rankpump._os.forks import after_each_fork
from rankpump._os.watchdog_script import FOR_THIS_HOST

_IDS_IN_A_LINE = 250  # a short line is sent in one piece, so threads and new ranks can share the socket without a lock
_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)


class Watchdog:
    """Keeps the shell running while it has users. A shell starts in a fraction of the time that Python takes."""

    def __init__(self) -> None:
        self.usual_limit = ""  # from SIGTERM to SIGKILL, for a rank that is given no limit of its own
        self._lock = threading.Lock()
        self._connection: _socket.socket | None = None
        self._users = self._pid = 0
        after_each_fork(self._leave_to_parent)

    def acquire(self, limit: str) -> None:
        """Starts it, unless it runs. If that raises an `OSError`, the caller must still call `release`."""
        with self._lock:
            self._users += 1
            if not self._connection and sys.platform != "win32":
                theirs, ours = _socket.socketpair()
                with contextlib.closing(theirs), contextlib.ExitStack() as undo:
                    undo.callback(ours.close)
                    ours.setblocking(True)  # whatever `socket.setdefaulttimeout` says
                    theirs.setblocking(True)
                    self._pid, self._connection = _start_shell(theirs.fileno(), limit), ours
                    self.usual_limit = limit
                    undo.pop_all()

    def release(self, ids: list[int]) -> None:
        """Lets these ranks outlive us from now on. The last user ends the watchdog, and waits for that."""
        with self._lock:
            self._users -= 1
            if self._users:
                self.send_for_ranks("forget", ids)
            elif self._connection:
                self.send_line("dismiss")
                with contextlib.closing(self._connection) as connection, contextlib.suppress(OSError):
                    self._connection = None
                    connection.shutdown(_socket.SHUT_WR)
                with contextlib.suppress(ChildProcessError):  # the launcher ignores SIGCHLD
                    os.waitpid(self._pid, 0)

    @contextlib.contextmanager
    def expecting(self, pipe: int) -> Iterator[None]:
        """Announces a rank that will write to this pipe. If we die during its start, Linux finds it by that."""
        self.send_line(f"expect {(inode := os.fstat(pipe).st_ino)}")
        try:
            yield
        finally:
            self.send_line(f"found {inode}")

    @contextlib.contextmanager
    def self_registration(self) -> Iterator[Callable[[], None]]:
        """Gives a function with which a forked child says `watch` itself, before it runs a rank's program."""

        def greet() -> None:
            if copy:
                with contextlib.suppress(OSError):
                    copy.send(b"watch %d\n" % os.getpid(), _NO_SIGPIPE)

        # A copy, because the child closes the original as soon as it is forked.
        copy = self._connection and _socket.socket(fileno=os.dup(self._connection.fileno()))
        try:
            yield greet
        finally:
            if copy:
                copy.close()

    def descriptor(self) -> int | None:
        """Gives its socket, on which a new process can say `watch` itself."""
        return self._connection.fileno() if self._connection else None

    def send_for_ranks(self, words: str, ids: Iterable[int]) -> bool:
        """Sends an order about these ranks. False if there is no watchdog to hear it."""
        names = list(map(str, ids))
        lines = (" ".join(names[at : at + _IDS_IN_A_LINE]) for at in range(0, len(names), _IDS_IN_A_LINE))
        return all(self.send_line(f"{words} {line}") for line in lines)

    def send_line(self, line: str) -> bool:
        if connection := self._connection:
            with contextlib.suppress(OSError):
                connection.sendall(f"{line}\n".encode(), _NO_SIGPIPE)
                return True
        return False

    def _leave_to_parent(self) -> None:
        """Closes a forked child's copy of the socket, which would hide the launcher's death."""
        if self._connection:
            self._connection.close()
        self._lock, self._connection, self._users = threading.Lock(), None, 0


def _start_shell(stdin: int, limit: str) -> int:
    """Starts it in a session of its own, so that it is spared by whatever kills the launcher's group.

    The script is in a variable, which keeps it out of `ps`, and `pkill -f python` from matching it.
    """
    args = ["/bin/sh", "-c", 'script=$WATCHDOG; unset WATCHDOG; eval "$script"']
    env = {"WATCHDOG": FOR_THIS_HOST, "usual_limit": limit, "PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"}
    null = subprocess.DEVNULL
    shell = subprocess.Popen(args, env=env, stdin=stdin, stdout=null, stderr=null, start_new_session=True)
    shell.returncode = 0  # we reap it, so the `Popen` must not when it is collected
    return shell.pid


WATCHDOG = Watchdog()
