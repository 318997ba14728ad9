"""Makes blocking pipes look like ready ones, with a thread each: Windows cannot wait on its pipes."""

import os
import sys
import threading
from collections.abc import Callable

from rankpump._os import threads
from rankpump._os.threads import Parker

if sys.platform == "win32":
    from rankpump._engine.python.sys.exit_wait import ExitWatch
    from rankpump._engine.python.sys.windows import BlockingPipe
else:
    from rankpump._engine.python.sys.unix import BlockingPipe

_CANCEL_AGAIN = 0.001  # a cancel that comes between two reads is lost


class Relayed:
    """A pipe with a thread, which reads one chunk ahead and then waits until the reader has taken it."""

    capacity = 0

    def __init__(self, pipe: BlockingPipe, signal: Callable[[], None]) -> None:
        self._pipe = pipe
        self._signal = signal
        self._changed = threading.Condition()
        self._reading = True  # the thread is in a read, or about to be
        self._wanted_back = self._closed = False
        self._outcome: bytes | OSError | None = None
        self._thread = threads.start("pipe", self._run)

    def read(self, certain: bool) -> bytes | None:
        with self._changed:
            if certain:
                self._recall()
            if self._reading:
                return None
            outcome = self._pipe.read_if_ready() if self._outcome is None else self._outcome
            self._outcome, self._reading = None, True
            self._changed.notify_all()
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    def waiting(self) -> int:
        """Gives a pipe's usual size, since asking a pipe can block while another thread reads it."""
        return 64 << 10

    def listen(self, wanted: bool) -> None:
        """Each chunk is signalled once, so there is nothing to turn off."""

    def close(self) -> None:
        with self._changed:
            self._recall()
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._pipe.close()

    def _recall(self) -> None:
        self._wanted_back = True
        while self._reading:
            self._pipe.cancel()
            self._changed.wait(_CANCEL_AGAIN)
        self._wanted_back = False

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._reading or self._closed)
                if self._closed:
                    return
            outcome: bytes | OSError | None
            try:
                outcome = None if self._wanted_back else self._pipe.read()
            except OSError as error:
                outcome = error
            with self._changed:
                if outcome is not None or self._wanted_back:
                    self._outcome, self._reading = outcome, False
                    self._changed.notify_all()
            if outcome is not None:
                self._signal()


class Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parker = Parker()
        self._readable: list[int] = []
        self._exited: list[int] = []
        if sys.platform == "win32":
            self._exits = ExitWatch(lambda number: self._post([], [number]))

    def open(self, number: int, descriptor: int) -> Relayed:
        try:
            return Relayed(BlockingPipe(descriptor), lambda: self._post([number], []))
        except (OSError, RuntimeError) as error:
            os.close(descriptor)
            raise OSError(f"cannot start a thread for a pipe: {error}") from error

    def watch(self, number: int, pid: int) -> None:
        if sys.platform == "win32":
            self._exits.watch(number, pid)
        else:
            raise OSError("on Unix only the tests use this poller, and refusing makes them cover polling for exits")

    def wait(self, timeout: float | None) -> tuple[list[int], list[int]]:
        self._parker.park(timeout)
        with self._lock:
            signals = self._readable, self._exited
            self._readable, self._exited = [], []
            return signals

    def wake(self) -> None:
        self._parker.unpark()

    def close(self) -> None:
        if sys.platform == "win32":
            self._exits.close()

    def _post(self, readable: list[int], exited: list[int]) -> None:
        with self._lock:
            self._readable += readable
            self._exited += exited
        self._parker.unpark()
