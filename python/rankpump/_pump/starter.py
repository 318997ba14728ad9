"""The thread on which ranks are started and made ready to add, since that can block."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from rankpump._model.errors import Error
from rankpump._os import threads
from rankpump._os.threads import Cpus, Parker, Reply, move_to_cpus, own_cpus
from rankpump._state.loop import Loop
from rankpump._state.pump_loop import Closing, PumpLoop

_T = TypeVar("_T")


class Starter:
    """That thread. It lives until the close, since Linux sends a child's parent-death signal when it ends."""

    def __init__(self, loop: PumpLoop) -> None:
        self._pump_loop, parker = loop, Parker()
        self._own_loop = Loop(parker.park, parker.unpark)
        self._first_start = threading.Lock()  # the caller that takes it starts the thread; nobody releases it
        loop.subscribe(Closing, lambda _: self._own_loop.end())

    def prepare(self) -> Cpus:
        """The user's thread calls this before each start. It returns the processors that the ranks are to get.

        A launcher pins a rank by pinning the thread that starts it. Ranks inherit the priority and the signal mask
        too, so our thread is started by the user's, and as late as this.
        """
        self._pump_loop.check_open()
        if not self._first_start.locked():
            threads.start_detached(self._start_thread)
        return own_cpus()

    def submit(self, work: Callable[[], _T], cpus: Cpus) -> Reply[_T]:
        outcome: Reply[_T] = Reply()
        self._own_loop.post(lambda: outcome.set_from(lambda: self._run_on(cpus, work)))
        return outcome

    def call(self, work: Callable[[], _T]) -> _T:
        """Runs the work there. After a Ctrl-C it still waits for that, so the rank is there or never will be."""
        cpus = self.prepare()
        try:
            return self.submit(work, cpus).get()
        except BaseException:
            with contextlib.suppress(Error):
                self.submit(lambda: None, cpus).get()
            raise

    def _run_on(self, cpus: Cpus, work: Callable[[], _T]) -> _T:
        self._pump_loop.check_open()
        move_to_cpus(cpus)
        return work()

    def _start_thread(self) -> None:
        if self._first_start.acquire(blocking=False):
            self._pump_loop.start_helper_or_run_here("start", self._own_loop.serve, holds_up_waits=True)
