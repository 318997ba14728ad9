"""`handle_signals=True`: the handlers that a `Job` sets in its launcher's own process."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType

from rankpump._job.driver import Driver
from rankpump._os import signals
from rankpump._pump.loop import Loop, Task
from rankpump._pump.stopping import Stopper
from rankpump._util.waiting import Steps, pause

_MAIN_THREAD_PATIENCE = 2.0  # after the ranks have ended, for the launcher's loop to take their last lines


class Handlers:
    """A signal that ends programs stops the job. Its earlier action follows once the ranks have ended.

    That happens when the main thread next leaves a call of the job. If it makes none, the signal is sent to it again.
    """

    def __init__(
        self,
        loop: Loop,
        driver: Driver,
        stopper: Stopper,
        ranks_suspended: Callable[[], AbstractContextManager[None]],
        close_job: Callable[[], None],
    ) -> None:
        self._loop, self._driver, self._stopper = loop, driver, stopper
        self._ranks_suspended, self._close_job = ranks_suspended, close_job
        self._pending: int | None = None  # the signal whose earlier action is yet to follow
        self._reminder: Task[None] | None = None
        self._has_reminded = False
        self._earlier = {number: signal.getsignal(number) for number in _wanted()}
        for number in self._earlier:
            signal.signal(number, self._handle)

    def catch_up(self) -> None:
        """If a signal has stopped the job and the ranks have ended, the signal's earlier action follows now."""
        if threading.current_thread() is not threading.main_thread() or self._loop.is_forked:
            return
        is_due = self._pending and (self._loop.crash or self._loop.call(self._cancel_reminder))
        if self._loop.is_ending:
            for number, earlier in self._earlier.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, earlier)
        if is_due:
            self._follow(None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._loop.is_forked or self._loop.crash or (self._loop.is_ending and not self._pending):
            self._act_as_before(number, frame)
        elif sys.platform != "win32" and number == signal.SIGTSTP:
            with self._ranks_suspended():
                self._act_as_before(number, frame)
        elif number not in signals.ENDING:
            self._loop.start_task(self._stopper.send_signal(number))
            if callable(earlier := self._earlier[number]):
                earlier(number, frame)
        elif not self._pending:
            self._pending = number
            self._reminder = self._loop.start_task(self._stop_and_remind(number))
        elif self._has_reminded:
            self._follow(frame)
        elif number == signal.SIGINT:  # only Ctrl-C escalates: a scheduler may send its signal twice
            self._loop.post(lambda: self._driver.halt(0))

    def _stop_and_remind(self, number: int) -> Steps[None]:
        yield from self._driver.stop(self._driver.stop_timeout)
        yield from pause(_MAIN_THREAD_PATIENCE)
        self._has_reminded = True
        if sys.platform == "win32":
            _thread.interrupt_main(signal.Signals(number))
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _cancel_reminder(self) -> bool:
        """On the loop, so that the reminder has either been sent or never will be. False while ranks still run."""
        if self._reminder and self._driver.has_no_ranks():
            self._reminder.is_cancelled = True
            return True
        return False

    def _follow(self, frame: FrameType | None) -> None:
        if number := self._pending:
            self._has_reminded = False
            if not callable(self._earlier[number]):
                self._close_job()  # the process is about to die, with no `finally` and no exit handler
            self._pending = None
            self._act_as_before(number, frame)

    def _act_as_before(self, number: int, frame: FrameType | None) -> None:
        if callable(earlier := self._earlier[number]):
            earlier(number, frame)
        else:
            signals.act_by_default(number)


def _wanted() -> list[int]:
    """An ignored signal stays so, as under nohup. So does a timer's signal that the launcher handles itself."""
    wanted = [*signals.ENDING, *signals.FORWARDED]
    if sys.platform != "win32":
        timers = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)
        wanted = [number for number in wanted if number not in timers or signal.getsignal(number) == signal.SIG_DFL]
        wanted.append(signal.SIGTSTP)
    return [number for number in wanted if signal.getsignal(number) not in (signal.SIG_IGN, None)]
