"""Opens all of a job's ssh sessions: with few logins, which are paced and retried, and can be cancelled."""

import functools
import os
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from rankpump._launch import openssh
from rankpump._launch.connection import ANSWER_TIMEOUT, Session, SessionSpec, Ssh, cannot_start_on
from rankpump._launch.hosts import Host
from rankpump._launch.openssh import Master
from rankpump._launch.scripts import SSH_FAILED

_Ssh = TypeVar("_Ssh", bound=Ssh)

# A default sshd begins to refuse at 10 connections that have not yet logged in (MaxStartups), other users' included.
_LOGINS_TO_A_HOST, _LOGINS_IN_ALL = 4, 32
_SESSIONS_AT_ONCE = 10  # through one master; it is also what a default sshd allows one (MaxSessions)
_TRIES = 8
_THROTTLED = re.compile(r"(kex|ssh)_exchange_identification|MaxStartups")
_CLOSED = re.compile(r"Connection (reset|closed) by")  # a newer ssh prints it for throttling and for PAM's refusal


class _GivenUpError(Exception):
    """Ends the work of the other threads, after an error or a cancellation."""


class Connector:
    def __init__(self, ssh: list[str], is_cancelled: Callable[[], bool]) -> None:
        self.masters: list[Master] = []  # the caller aborts them when their sessions have ended
        version = openssh.version(ssh[0])
        self._ssh, self._is_cancelled = openssh.with_our_options(ssh, version) if version else ssh, is_cancelled
        self._may_share = bool(version) and not openssh.is_sharing_turned_off(ssh)
        self._sessions: dict[SessionSpec, Session] = {}
        self._login_slots = threading.Semaphore(_LOGINS_IN_ALL)
        self._lock = threading.Lock()
        self._connecting: set[Ssh] = set()
        self._given_up = threading.Event()
        self._error: BaseException | None = None  # the first

    def open_all(self, specs: list[SessionSpec]) -> list[Session]:
        """Returns all the sessions, in order, or none if it was cancelled. After an error nothing is left running."""
        by_host: dict[Host, list[SessionSpec]] = defaultdict(list)
        for spec in specs:
            by_host[spec.host].append(spec)
        has_succeeded = False
        try:
            with ThreadPoolExecutor(_LOGINS_IN_ALL, "rankpump-ssh") as pool:
                try:
                    pending = {pool.submit(self._guarded, self._open_host, own) for own in by_host.values()}
                    while pending and not (self._given_up.is_set() or self._is_cancelled()):
                        pending = wait(pending, 0.05, FIRST_EXCEPTION).not_done
                        self._kill_connecting(time.monotonic())
                    has_succeeded, error = not (pending or self._error), self._error
                finally:
                    self._given_up.set()
                    self._kill_connecting(float("inf"))
        finally:
            for ssh in () if has_succeeded else (*self._connecting, *self._sessions.values(), *self.masters):
                ssh.abort()
        if error:
            raise error
        return [self._sessions[spec] for spec in specs if has_succeeded]

    def _guarded(self, work: Callable[[list[SessionSpec]], object], specs: list[SessionSpec]) -> None:
        try:
            work(specs)
        except BaseException as error:
            with self._lock:
                self._error = self._error or error
                self._given_up.set()

    def _open_host(self, specs: list[SessionSpec]) -> None:
        """Opens one host's sessions. One login goes first, since dozens of refused ones could get a user banned."""
        user_config = openssh.users_sharing(self._ssh, specs[0].host, self._ask) if self._may_share else None
        is_first = True
        if not user_config or user_config.is_in_use:
            # If the user's ssh shares connections, this session may become the master. It outlasts the ranks.
            self._log_in_alone(specs[0], is_first)
            specs, is_first = self._through(user_config.socket, specs[1:]) if user_config else specs[1:], False
        if user_config and specs:
            left = self._through_new_master(specs, is_first)
            # Only a refusal tells how many sessions the server allows a connection.
            size, specs, is_first = len(specs) - len(left), left, False
            if size > 1:
                self._side_by_side(self._open_batch, [left[at : at + size] for at in range(0, len(left), size)])
                return
        self._side_by_side(lambda batch: self._log_in_alone(batch[0]), [[spec] for spec in specs])

    def _side_by_side(self, work: Callable[[list[SessionSpec]], object], batches: list[list[SessionSpec]]) -> None:
        with ThreadPoolExecutor(_LOGINS_TO_A_HOST, "rankpump-ssh") as pool:
            for batch in batches:
                pool.submit(self._guarded, work, batch)

    def _open_batch(self, specs: list[SessionSpec]) -> None:
        for spec in self._through_new_master(specs, is_first=False):
            self._log_in_alone(spec)

    def _log_in_alone(self, spec: SessionSpec, is_first: bool = False) -> None:
        self._sessions[spec] = self._log_in(spec.host, lambda: Session(self._ssh, spec), is_first)

    def _through_new_master(self, specs: list[SessionSpec], is_first: bool) -> list[SessionSpec]:
        """Returns the sessions that it has no room for."""
        host = specs[0].host
        try:
            master = self._log_in(host, lambda: Master(self._ssh, host), is_first)
        except openssh.NoSocketError:
            return specs
        self.masters.append(master)
        # The host's first session goes alone, so that it is sure to be the one that passes the login's banner on.
        if is_first and self._through(master.socket, specs[:1]):
            return specs
        left = self._through(master.socket, specs[1:] if is_first else specs)
        for session in filter(None, map(self._sessions.get, specs)):
            session.why_lost = master.last_words
        if is_first:
            self._sessions[specs[0]].said = master.said + self._sessions[specs[0]].said
        return left

    def _ask(self, command: list[str]) -> str:
        """Gives what the command prints, or nothing if it fails. A master that has stalled can hold it up."""
        if not self._has_answered(query := self._begin(lambda: openssh.Query(command))):
            return ""
        return os.fsdecode(query.said)

    def _through(self, socket: str, specs: list[SessionSpec]) -> list[SessionSpec]:
        """Opens sessions through a master until it refuses one. Returns those that are left."""
        command, refused = openssh.through_master(self._ssh, socket), list[SessionSpec]()
        while specs and not refused:
            batch, specs = specs[:_SESSIONS_AT_ONCE], specs[_SESSIONS_AT_ONCE:]
            sessions = [self._begin(functools.partial(Session, command, spec)) for spec in batch]
            for session in sessions:
                session.send_script()
            for session in sessions:
                if self._has_answered(session):
                    self._sessions[session.spec] = session
                elif _is_ssh_failure(session):
                    refused.append(session.spec)
                else:
                    raise _error_of(session, session.spec.host)
        return refused + specs

    def _log_in(self, host: Host, start: Callable[[], _Ssh], is_first: bool) -> _Ssh:
        tries = 0
        while True:
            with self._login_slots:
                if self._has_answered(ssh := self._begin(start)):
                    return ssh
            if isinstance(ssh, Master) and ssh.failed_to_make_socket():
                raise openssh.NoSocketError
            tries += 1
            if not _is_ssh_failure(ssh) or tries >= _tries_worth_making(ssh.login_text(5), is_first):
                raise _error_of(ssh, host)
            self._given_up.wait(random.uniform(0.1, 0.3) * tries)

    def _begin(self, start: Callable[[], _Ssh]) -> _Ssh:
        with self._lock:
            if self._given_up.is_set():
                raise _GivenUpError
            self._connecting.add(ssh := start())
        return ssh

    def _has_answered(self, ssh: Ssh) -> bool:
        """Waits for the answer. Without one, it ends the process."""
        if not (has_answered := ssh.await_answer()):
            ssh.process.wait()  # `_kill_connecting` ends this wait at the deadline
            ssh.abort()
        with self._lock:
            self._connecting.remove(ssh)
        return has_answered

    def _kill_connecting(self, now: float) -> None:
        with self._lock:
            for ssh in self._connecting:
                if now >= ssh.deadline:
                    ssh.control.kill()


def _is_ssh_failure(ssh: Ssh) -> bool:
    """Says whether it ended with an error of ssh's own, and not with the script's or for lack of time."""
    return ssh.process.returncode == SSH_FAILED and time.monotonic() < ssh.deadline


def _error_of(ssh: Ssh, host: Host) -> OSError:
    message = ssh.login_text(5)
    if time.monotonic() >= ssh.deadline:
        return cannot_start_on(host.name, SSH_FAILED, f"no answer in {ANSWER_TIMEOUT:g} s. {message}")
    return cannot_start_on(host.name, ssh.process.returncode, message)


def _tries_worth_making(message: str, is_first: bool) -> int:
    if _CLOSED.search(message) and is_first and not _THROTTLED.search(message):
        return 2
    return _TRIES if _CLOSED.search(message) or _THROTTLED.search(message) else 1
