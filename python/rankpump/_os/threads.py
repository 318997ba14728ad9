"""Starts threads, and lets them wake and answer each other in ways that Ctrl-C cannot break."""

import _thread
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from rankpump._util import deferred

LONGEST_WAIT = 1e6
"""Locks and selectors refuse much longer timeouts, so a longer wait is made of several."""
_T = TypeVar("_T")

_FIRST_SIGNAL_CHECK, _LATER_SIGNAL_CHECKS = 0.05, 0.05 if sys.platform == "win32" else 1.0

running: set[int] = set()
"""The ids of the threads that this module has started, and that have not ended."""


def _run_as_ours(work: Callable[[], object]) -> None:
    running.add(threading.get_ident())
    try:
        work()
    finally:
        running.discard(threading.get_ident())


class _Thread(threading.Thread):
    def __init__(self, name: str, work: Callable[[], object]) -> None:
        super().__init__(name=name, daemon=True)
        self._work = work

    def run(self) -> None:
        """Replaces `Thread.run`, which ipykernel patches to keep a thread's output for ever."""
        try:
            _run_as_ours(self._work)
        finally:
            del self._work  # or a finished thread would keep its pump's memory


def start(name: str, work: Callable[[], object]) -> threading.Thread:
    """Starts a daemon thread. Pumps are closed at exit, which comes only after all other threads have ended."""
    thread = _Thread(f"rankpump-{name}", work)
    thread.start()
    return thread


def start_detached(work: Callable[[], object]) -> None:
    """Starts a thread that nobody joins. Unlike `start`, it is one step, which Ctrl-C cannot break in two."""
    if sys.is_finalizing():
        raise RuntimeError("a new thread would never run: the interpreter is exiting")
    _thread.start_new_thread(_run_as_ours, (work,))


def block_io_signals() -> None:
    """Makes this thread's reads and writes fail, or go on, where a signal would stop or end the whole process.

    Only for threads that start no process, which would inherit the mask.
    """
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU))


if sys.version_info >= (3, 13):
    from queue import Empty, SimpleQueue

    class Parker:
        """Lets one thread sleep until another wakes it, like Rust's `thread::park`.

        It is a queue and not a lock, because free-threaded Python yields the processor up to 40 times before it sleeps
        on a lock. With busy cores each yield costs a time slice.
        """

        def __init__(self) -> None:
            self._tokens: SimpleQueue[None] = SimpleQueue()

        def park(self, timeout: float | None = None) -> None:
            """Returns at once if `unpark` has come since the last time. It may return early, so call it in a loop."""
            with contextlib.suppress(Empty):
                self._tokens.get(timeout=None if timeout is None else min(timeout, LONGEST_WAIT))

        def unpark(self) -> None:
            if self._tokens.empty():
                self._tokens.put(None)

else:

    class Parker:
        """The same on a lock. In these Pythons, `SimpleQueue.get` waits for ever if its timeout runs out mid-call."""

        def __init__(self) -> None:
            self._no_token = threading.Lock()
            self._no_token.acquire()

        def park(self, timeout: float | None = None) -> None:
            self._no_token.acquire(timeout=-1 if timeout is None else min(timeout, LONGEST_WAIT))

        def unpark(self) -> None:
            if self._no_token.locked():
                with contextlib.suppress(RuntimeError):  # another thread has just done the same
                    self._no_token.release()


class Reply(Generic[_T]):
    """An answer that one thread gives and others wait for. Unlike a `Future`, it has no lock that Ctrl-C can leak."""

    _value: _T

    def __init__(self) -> None:
        self.is_done = False
        self._error: BaseException | None = None
        self._wakers: list[Callable[[], object]] = []

    def set(self, value: _T) -> None:
        self._value = value
        self._finish()

    def fail(self, error: BaseException) -> None:
        self._error = error
        self._finish()

    def set_from(self, work: Callable[[], _T]) -> None:
        """The answer is what `work` returns or raises."""
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        self._finish()

    def on_done(self, wake: Callable[[], object]) -> None:
        """Calls `wake` when there is an answer: on either thread, and perhaps on both."""
        self._wakers.append(wake)
        if self.is_done:
            wake()

    def get(self) -> _T:
        """Waits for the answer, and returns or raises it."""
        if not self.is_done:
            self._wait()
        if self._error:
            raise self._error
        return self._value

    async def get_async(self) -> _T:
        event_loop, is_done = deferred.asyncio.get_running_loop(), deferred.asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the event loop has closed
                event_loop.call_soon_threadsafe(is_done.set)

        self.on_done(wake)
        await is_done.wait()
        return self.get()

    def _wait(self) -> None:
        parker = Parker()
        self.on_done(parker.unpark)
        # Only the main thread runs signal handlers, and not every signal wakes it: not one that comes just before its
        # wait, or that the kernel gives to another thread, or any on Windows. So it wakes by itself now and then.
        timeout = _FIRST_SIGNAL_CHECK if threading.get_ident() == threading.main_thread().ident else None
        while not self.is_done:
            parker.park(timeout)
            timeout = timeout and min(2 * timeout, _LATER_SIGNAL_CHECKS)

    def _finish(self) -> None:
        self.is_done = True
        for wake in self._wakers:
            wake()


Cpus = set[int] | None


def own_cpus() -> Cpus:
    """Gives the processors that this thread may run on, or None if the system does not tell."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a sandbox may refuse this call and the one that sets them
            return os.sched_getaffinity(0)
    return None


def move_to_cpus(cpus: Cpus) -> None:
    if sys.platform == "linux" and cpus and cpus != own_cpus():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, cpus)
