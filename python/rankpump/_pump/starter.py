"""The thread on which a pump's ranks are started and made ready to add, since that can block.

It lives until the close, because Linux sends a child's parent-death signal when the thread that started it ends.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from rankpump._pump.events import Closing, Events
from rankpump._pump.helpers import Helpers
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.loop import Loop
from rankpump._results.errors import Error
from rankpump._util import threads
from rankpump._util.parker import Parker
from rankpump._util.reply import Reply

_T = TypeVar("_T")

Cpus = set[int] | None


class Starter:
    def __init__(self, loop: Loop, helpers: Helpers, events: Events, lifetime: Lifetime) -> None:
        self._pump_loop, self._helpers, self._lifetime = loop, helpers, lifetime
        parker = Parker()
        self._own_loop = Loop(parker.park, parker.unpark)
        self._first_start = threading.Lock()  # taken once, and never released
        events.subscribe(Closing, lambda _: self._own_loop.end())

    def prepare(self) -> Cpus:
        """The user's thread calls this before each start. It returns the processors that the ranks are to get.

        A launcher pins a rank by pinning the thread that starts it. Ranks inherit the priority and the signal mask
        too, so our thread is started by the user's, and as late as this.
        """
        self._lifetime.check_open()
        if not self._first_start.locked():
            threads.start_detached(self._start_thread)
        if sys.platform == "linux":
            return os.sched_getaffinity(0)
        else:
            return None

    def submit(self, work: Callable[[], _T], cpus: Cpus) -> Reply[_T]:
        """The answer goes through the pump's loop, so it comes after the ranks that `work` has added."""
        outcome: Reply[_T] = Reply()
        answer: Reply[_T] = Reply()

        def run() -> None:
            outcome.set_from(lambda: self._run_on(cpus, work))
            self._pump_loop.post(lambda: answer.set_from(outcome.get))

        self._own_loop.post(run)
        return answer

    def call(self, work: Callable[[], _T]) -> _T:
        """If the wait is interrupted, it raises only once the work is over. So the rank is there, or never will be."""
        cpus = self.prepare()
        is_wanted = True

        def work_if_wanted() -> _T:
            if not is_wanted:
                raise InterruptedError
            return work()

        try:
            return self.submit(work_if_wanted, cpus).get()
        except BaseException:
            is_wanted = False
            with contextlib.suppress(Error):
                self.submit(lambda: None, cpus).get()
            raise

    def _run_on(self, cpus: Cpus, work: Callable[[], _T]) -> _T:
        self._lifetime.check_open()
        if sys.platform == "linux" and cpus and cpus != os.sched_getaffinity(0):
            os.sched_setaffinity(0, cpus)
        return work()

    def _start_thread(self) -> None:
        if self._first_start.acquire(blocking=False):
            self._helpers.start_or_do("start", self._own_loop.serve, is_awaited=True)
