"""How a running process asks to become a rank: over a local connection it sends a request and the ends of two pipes."""

import contextlib
import hmac
import json
import logging
import multiprocessing
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Client, Listener
from typing import Any, NamedTuple

from rankpump._os import host, liveness
from rankpump._os.files import close_all
from rankpump._os.workers.redirection import redirect
from rankpump._util import checks

if sys.platform == "win32":
    import _winapi
    import msvcrt

_PATIENCE = 60.0  # the seconds that a worker and its launcher wait for each other
_LONGEST_LABEL, _LONGEST_REQUEST = 10_000, 1 << 18
_BACKLOG = 4096
_PAUSE_AFTER_ERROR = 0.1
_STREAMS = ("stdout", "stderr")


class Request(NamedTuple):
    rank: int | None
    label: str | None
    pid: int
    identity: str | None  # for `liveness`
    parent: int | None  # the pid of the process whose `multiprocessing` has started it


class Answer(NamedTuple):
    number: int | None = None
    is_new: bool = False  # otherwise it was a rank already, or is refused
    argument_error: str | None = None
    launcher_error: str | None = None  # the worker goes on without the pump


class WorkerInitializer:
    """What `Pump.initializer` returns. It can be pickled."""

    def __init__(self, address: str, secret: str) -> None:
        self._address, self._secret, self._launcher = address, secret, os.getpid()

    def __repr__(self) -> str:
        return f"<initializer of a pump in process {self._launcher}>"

    def __call__(self, rank: int | None = None, label: str | None = None) -> int | None:
        if os.getpid() == self._launcher:
            raise RuntimeError("call the initializer in a child process, not in the launcher or one of its threads")
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string, not {label!r}")
        if label and len(label) > _LONGEST_LABEL:
            raise ValueError(f"a label may have at most {_LONGEST_LABEL:,} characters")
        number, parent = None if rank is None else checks.whole_number("rank", rank), multiprocessing.parent_process()
        request = Request(number, label, os.getpid(), liveness.identity(), parent.pid if parent else None)
        read_ends: dict[str, int] = {}
        write_ends: dict[str, int] = {}
        try:
            for name in _STREAMS:
                read_ends[name], write_ends[name] = os.pipe()
            answer = self._ask(request, read_ends)
            close_all(read_ends)
            if answer.is_new:
                redirect(write_ends.pop("stdout"), write_ends.pop("stderr"))
        finally:
            close_all(read_ends)
            close_all(write_ends)
        if answer.argument_error:
            raise ValueError(answer.argument_error)
        if answer.launcher_error:  # no exception, for a `Pool` would start one worker after another, for ever
            logging.getLogger("rankpump").warning("process %d is not a rank: %s", os.getpid(), answer.launcher_error)
        return answer.number

    def _ask(self, request: Request, read_ends: dict[str, int]) -> Answer:
        try:
            connection: Any = Client(self._address)
            with connection:
                connection.send_bytes(self._secret.encode())
                connection.send_bytes(json.dumps(request).encode())
                for descriptor in read_ends.values():
                    _send_descriptor(connection, descriptor)
                if not connection.poll(_PATIENCE):
                    return Answer(launcher_error=f"the pump did not answer within {_PATIENCE:g} s")
                return Answer(*json.loads(connection.recv_bytes()))
        except (FileNotFoundError, ConnectionRefusedError):
            return Answer(launcher_error="the pump is closed")
        except (OSError, EOFError) as error:
            return Answer(launcher_error=f"the pump cannot be reached, or has refused it ({error!r})")


class WorkerListener:
    """The launcher's side. Only its own user can reach the socket, and a caller must know the secret."""

    def __init__(self) -> None:
        host.refuse_patched("socket")
        self._folder = address = None
        if sys.platform != "win32":
            self._folder = host.make_socket_folder()
            address = os.path.join(self._folder, "socket")
        self._is_closed, self._secret = False, secrets.token_hex()
        try:
            self._listener = Listener(address, backlog=_BACKLOG)
        except BaseException:
            self._remove_folder()
            raise
        self._address = str(self._listener.address)
        self.initializer = WorkerInitializer(self._address, self._secret)

    def accept_all(self, on_connection: Callable[[Any], object]) -> None:
        """Hands each new connection over, until `close`."""
        while not self._is_closed:
            try:
                on_connection(self._listener.accept())
            except (OSError, RuntimeError):  # no descriptor or thread is to be had just now
                time.sleep(_PAUSE_AFTER_ERROR)
        self.close_socket()

    def serve(self, connection: Any, admit: Callable[[Request, dict[str, int]], Answer]) -> None:
        """Answers one worker. `admit` takes out of the dictionary those pipes that it keeps."""
        read_ends: dict[str, int] = {}
        with connection, contextlib.suppress(OSError, EOFError, RuntimeError):  # the worker has died, or is no worker
            try:
                if connection.poll(_PATIENCE) and self._is_secret(connection.recv_bytes(_LONGEST_REQUEST)):
                    request = Request(*json.loads(connection.recv_bytes(_LONGEST_REQUEST)))
                    for name in _STREAMS:
                        read_ends[name] = _receive_descriptor(connection, request.pid)
                    connection.send_bytes(json.dumps(admit(request, read_ends)).encode())
            finally:
                close_all(read_ends)

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            Client(self._address).close()  # the only way to end an `accept` on every system
        self._remove_folder()

    def close_socket(self) -> None:
        """Closes the socket. In a forked child it closes the copy, and leaves the socket's file."""
        with contextlib.suppress(OSError):
            self._listener.close()

    def _is_secret(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self._secret.encode())

    def _remove_folder(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _send_descriptor(connection: Any, descriptor: int) -> None:
    if sys.platform == "win32":
        # `send_handle` would give the copy the right to write, and not to read.
        connection.send_bytes(str(msvcrt.get_osfhandle(descriptor)).encode())
    else:
        reduction.send_handle(connection, descriptor, None)


def _receive_descriptor(connection: Any, sender_pid: int) -> int:
    if sys.platform == "win32":
        senders_handle = int(connection.recv_bytes(_LONGEST_REQUEST))
        sender = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, sender_pid)
        try:
            handle = reduction.duplicate(senders_handle, source_process=sender)
        finally:
            _winapi.CloseHandle(sender)
        descriptor = msvcrt.open_osfhandle(handle, os.O_RDONLY)
    else:
        descriptor = reduction.recv_handle(connection)
    os.set_inheritable(descriptor, False)
    return descriptor
