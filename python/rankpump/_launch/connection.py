"""Opens ssh sessions up to the point where the far side has answered: paced, retried, and cancellable."""

import contextlib
import errno
import random
import re
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

from rankpump._launch.hosts import Host
from rankpump._launch.request import CANNOT_REACH, CANNOT_START, cannot_start
from rankpump._launch.scripts import HAS_TERMINAL
from rankpump._os.descendants import start_with_descendants
from rankpump._results.report import last_lines

SSH_FAILED = 255  # the status with which ssh says that the failure is its own

# A default sshd begins to refuse at 10 sessions that have not yet logged in (MaxStartups), other users' included.
_PER_HOST = 4
_AT_ONCE = 32
_TRIES = 8
_ANSWER_TIMEOUT = 60.0
_WORTH_ANOTHER_TRY = re.compile(r"(kex|ssh)_exchange_identification|Connection (reset|closed) by|MaxStartups")


class Login(NamedTuple):
    host: Host
    script: str
    token: str  # begins the line that the script answers with


class Session:
    def __init__(self, ssh: list[str], login: Login) -> None:
        self.answer: list[str] = []
        # The login shell may be csh or fish, which quote differently. All of them can run this, and the script follows.
        command = [*ssh, login.host.target, "exec sh"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self.process, self.control = start_with_descendants(command, pipes)
        except OSError as error:
            raise cannot_start(error, ssh[0]) from None
        self.deadline = time.monotonic() + _ANSWER_TIMEOUT
        self._login = login

    def send(self, text: str) -> None:
        """If the connection is gone, ssh's exit says so."""
        if (stdin := self.process.stdin) and not stdin.closed:
            with contextlib.suppress(OSError):
                stdin.write(text.encode(errors="surrogateescape"))
                stdin.flush()

    def await_answer(self) -> bool:
        """Skips what the login scripts print."""
        self.send(self._login.script)
        for line in self.process.stdout or ():
            token, *self.answer = line.decode(errors="replace").split() or [""]
            if token == self._login.token:
                return True
        return False

    def abort(self) -> str:
        """Ends it, and returns what it said on stderr."""
        self.control.kill()
        said = b""
        # Closing its stdin fails if it ended before it had read the script.
        with contextlib.suppress(OSError), self.process:
            said = self.process.stderr.read() if self.process.stderr else b""
        return "\n".join(last_lines(said, 5))


class Connector:
    def __init__(self, ssh: list[str], is_cancelled: Callable[[], bool]) -> None:
        self._ssh, self._is_cancelled = ssh, is_cancelled
        self._lock = threading.Lock()
        self._slots: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_PER_HOST))
        self._connecting: set[Session] = set()
        self._given_up = threading.Event()

    def open_all(self, logins: list[Login]) -> list[Session]:
        """Returns all the sessions, in order, or none if it was cancelled. After an error nothing is left running."""
        with ThreadPoolExecutor(_AT_ONCE, "rankpump-ssh") as pool:
            futures = [pool.submit(self._open, login) for login in logins]
            succeeded = False
            try:
                pending = set(futures)
                while pending and not self._is_cancelled():
                    done, pending = wait(pending, 0.05, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    self._kill_connecting(time.monotonic())
                succeeded = not pending
            finally:
                if not succeeded:
                    self._given_up.set()
                    self._kill_connecting(float("inf"))
                    for future in futures:
                        if not future.exception() and (session := future.result()):
                            session.abort()
        return [session for future in futures if succeeded and (session := future.result())]

    def _kill_connecting(self, now: float) -> None:
        with self._lock:
            for session in self._connecting:
                if now >= session.deadline:
                    session.control.kill()

    def _open(self, login: Login) -> Session | None:
        with self._lock:
            slots = self._slots[login.host.name]
        for attempt in range(1, _TRIES + 1):
            with slots:
                with self._lock:
                    if self._given_up.is_set():
                        return None
                    session = Session(self._ssh, login)
                    self._connecting.add(session)
                answered = session.await_answer()
                if not answered:
                    session.process.wait()
                with self._lock:
                    self._connecting.remove(session)
            if answered:
                return session
            message, code = session.abort(), session.process.returncode
            if time.monotonic() >= session.deadline:
                message, code = f"no answer in {_ANSWER_TIMEOUT:g} s. {message}", SSH_FAILED
            elif code == SSH_FAILED and _WORTH_ANOTHER_TRY.search(message) and attempt < _TRIES:
                self._given_up.wait(random.uniform(0.1, 0.3) * attempt)
                continue
            break
        raise cannot_start_on(login.host.name, code, message)


def cannot_start_on(host: str, code: int, message: str) -> OSError:
    """`code` is that of an ssh session that ended before its rank began."""
    message = message.strip() or f"ssh ended with code {code} and no message"
    if code == HAS_TERMINAL:
        return OSError(
            errno.EINVAL, f"{CANNOT_START} on {host}: ssh gave it a terminal; put -T last in the ssh command"
        )
    if code == 127:
        return FileNotFoundError(errno.ENOENT, f"{CANNOT_START} on {host}: {message}")
    if code == 126:
        return OSError(errno.EINVAL, f"{CANNOT_START} on {host}: {message}")
    return ConnectionError(errno.EHOSTUNREACH, f"{CANNOT_REACH} {host}: {message}")
