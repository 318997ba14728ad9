"""Opens ssh sessions up to the point where the far side has answered: paced, retried, and cancellable."""

import contextlib
import errno
import os
import random
import re
import selectors
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

from rankpump._launch.hosts import Host
from rankpump._launch.request import CANNOT_REACH, CANNOT_START, cannot_start
from rankpump._launch.scripts import END_OF_LOGIN, HAS_TERMINAL
from rankpump._os.descendants import start_with_descendants
from rankpump._results.quoting import last_lines

SSH_FAILED = 255  # the status with which ssh says that the failure is its own

# A default sshd begins to refuse at 10 sessions that have not yet logged in (MaxStartups), other users' included.
_PER_HOST = 4
_AT_ONCE = 32
_TRIES = 8
_ANSWER_TIMEOUT = 60.0
_STDERR_LAG = 1.0  # how long after the answer its line on stderr may come; a wrapper may have dropped that
_MOST_KEPT = 64 << 10  # of what a login prints
_THROTTLED = re.compile(r"(kex|ssh)_exchange_identification|MaxStartups")
_CLOSED = re.compile(r"Connection (reset|closed) by")  # a newer ssh says no more of a throttle than of PAM's refusal


class Login(NamedTuple):
    host: Host
    script: str
    token: str  # begins the line that the script answers with


class Session:
    def __init__(self, ssh: list[str], login: Login) -> None:
        self.answer: list[str] = []
        self._stderr = b""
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
        """Skips what the login prints. It ends with ssh, even if another process still holds ssh's pipes."""
        self.send(self._login.script)
        answer = re.compile(rf"^{self._login.token} (.*)\n".encode(), re.MULTILINE)
        last_line, stdout, limit = f"{self._login.token}{END_OF_LOGIN}\n".encode(), b"", self.deadline
        with selectors.DefaultSelector() as selector:
            for pipe in filter(None, (self.process.stdout, self.process.stderr)):
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map() and time.monotonic() < limit and not (self.answer and last_line in self._stderr):
                if self.process.poll() is not None:
                    limit = 0  # one more read gets what it has left
                for key, _ in selector.select(0.05):
                    if not (data := os.read(key.fd, _MOST_KEPT)):
                        selector.unregister(key.fd)
                    elif key.fileobj is self.process.stderr:
                        self._stderr = self._stderr[-_MOST_KEPT:] + data
                    elif found := answer.search(stdout := stdout[-_MOST_KEPT:] + data):
                        self.answer = found[1].decode(errors="replace").split()
                        limit = min(limit, time.monotonic() + _STDERR_LAG)
        self._stderr = self._stderr.partition(last_line)[0]
        return bool(self.answer)

    def login_text(self, most_lines: int) -> str:
        """The end of what ssh and the login have said on stderr."""
        return "\n".join(last_lines(self._stderr, most_lines))

    def abort(self) -> None:
        self.control.kill()
        with contextlib.suppress(OSError), self.process:  # closing its stdin fails if it has not read the script
            pass


class Connector:
    def __init__(self, ssh: list[str], is_cancelled: Callable[[], bool]) -> None:
        self._ssh, self._is_cancelled = ssh, is_cancelled
        self._lock = threading.Lock()
        self._slots: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_PER_HOST))
        self._may_follow: dict[str, threading.Event] = defaultdict(threading.Event)  # set after a host's first login
        self._connecting: set[Session] = set()
        self._given_up = threading.Event()

    def open_all(self, logins: list[Login]) -> list[Session]:
        """Returns all the sessions, in order, or none if it was cancelled. After an error nothing is left running.

        A host's other logins wait for its first. So a refusal costs two tries and not dozens, which could get the user
        banned. And where ssh shares connections, the master is that first session, which outlasts the ranks.
        """
        firsts = {login.host.name: login for login in reversed(logins)}
        with ThreadPoolExecutor(_AT_ONCE, "rankpump-ssh") as pool:
            futures = [pool.submit(self._open, login, login is firsts[login.host.name]) for login in logins]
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
                    self._give_up(firsts)
                    self._kill_connecting(float("inf"))
                    for future in futures:
                        if not future.exception() and (session := future.result()):
                            session.abort()
        return [session for future in futures if succeeded and (session := future.result())]

    def _give_up(self, hosts: Iterable[str]) -> None:
        with self._lock:
            self._given_up.set()
            for name in hosts:
                self._may_follow[name].set()

    def _kill_connecting(self, now: float) -> None:
        with self._lock:
            for session in self._connecting:
                if now >= session.deadline:
                    session.control.kill()

    def _open(self, login: Login, is_first: bool) -> Session | None:
        with self._lock:
            slots, may_follow = self._slots[login.host.name], self._may_follow[login.host.name]
        if not is_first:
            may_follow.wait()
        for attempt in range(1, _TRIES + 1):
            with slots:
                with self._lock:
                    if self._given_up.is_set():
                        return None
                    session = Session(self._ssh, login)
                    self._connecting.add(session)
                answered = session.await_answer()
                if not answered:
                    session.process.wait()  # `_kill_connecting` ends this wait at the deadline
                with self._lock:
                    self._connecting.remove(session)
            if answered:
                may_follow.set()
                return session
            session.abort()
            message, code = session.login_text(5), session.process.returncode
            if time.monotonic() >= session.deadline:
                message, code = f"no answer in {_ANSWER_TIMEOUT:g} s. {message}", SSH_FAILED
            elif code == SSH_FAILED and attempt < _tries_worth_making(message, is_first):
                self._given_up.wait(random.uniform(0.1, 0.3) * attempt)
                continue
            break
        raise cannot_start_on(login.host.name, code, message)


def _tries_worth_making(message: str, is_first: bool) -> int:
    if _CLOSED.search(message) and is_first and not _THROTTLED.search(message):
        return 2
    return _TRIES if _CLOSED.search(message) or _THROTTLED.search(message) else 1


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
