"""The thread on which a pump's ranks are started and added.

On the main thread, Ctrl-C or a signal handler could come between a process's start and its record, and leave it
running. It lives until the close, because Linux sends a child's parent-death signal when the starting thread ends.
"""

from __future__ import annotations

import os
import sys
import threading
from _queue import SimpleQueue  # without the rest of `queue`, for a quicker start
from collections.abc import Callable
from typing import TypeVar

from rankpump._results.errors import StateError
from rankpump._util import threads
from rankpump._util.locks import Lock
from rankpump._util.parker import Parker

_T = TypeVar("_T")


class Starter:
    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock, self._is_closed = Lock(), False
        self.thread: threading.Thread | None = None

    def call(self, work: Callable[[], _T], cancel: Callable[[], object] | None = None) -> _T:
        """If the wait is interrupted, it calls `cancel`, and raises only once the work is over."""
        if threading.current_thread() is self.thread:
            return work()
        results: list[_T] = []
        errors: list[BaseException] = []
        unstarted, running, finished = [work], Lock(), Parker()
        if sys.platform == "linux":
            cpus = os.sched_getaffinity(0)

        def task() -> None:
            with running:
                try:
                    if sys.platform == "linux":  # a launcher pins a rank by pinning the thread that starts it
                        os.sched_setaffinity(0, cpus)
                    results.append(unstarted.pop()())
                except BaseException as error:
                    errors.append(error)
            finished.unpark()

        try:
            with self._lock:
                if self._is_closed:
                    raise StateError("the pump is closed")
                # Not sooner: ranks inherit its priority and signal mask, which the launcher may set until now.
                self.thread = self.thread or threads.start("start", self._run)
                self._tasks.put(task)
            while not (results or errors):
                finished.park(threads.INTERRUPTIBLE_WAIT)
        except BaseException:
            unstarted.clear()
            if cancel:
                cancel()
            with running:
                raise
        if errors:
            raise errors.pop()
        return results[0]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._tasks.put(None)

    def _run(self) -> None:
        while task := self._tasks.get():
            task()
            del task  # it holds the last rank
        self._tasks.put(None)  # for a second thread, if Ctrl-C broke into the start of the first
