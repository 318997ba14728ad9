"""`handle_signals=True`: the handlers that a `Job` sets in its launcher's own process."""

import signal
import threading
from types import FrameType

from rankpump._job.attempts import Attempts
from rankpump._job.driver import Driver
from rankpump._os import signals
from rankpump._pump.parts import PumpParts
from rankpump._sinks.base import UnreadLines
from rankpump._state.loop import Task
from rankpump._util import deferred
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Steps, pause

_MAIN_THREAD_PATIENCE = 2.0  # after the ranks have ended, and after each line that the launcher's loop takes then


class Handlers:
    """A signal that ends programs stops the job. Its earlier action follows once the ranks have ended.

    That happens when the main thread next leaves a call of the job. If it makes none, the signal is sent to it again.
    """

    def __init__(self, parts: PumpParts, driver: Driver, attempts: Attempts) -> None:
        self._loop, self._signaller, self._leaver = parts.loop, parts.signaller, parts.leaver
        self._driver, self._attempts = driver, attempts
        self._pending: int | None = None  # the signal whose earlier action is yet to follow
        self._resending: Task[None] | None = None
        self._was_resent = False
        self._first_at = 0.0
        self._earlier = {number: signal.getsignal(number) for number in _wanted()}
        for number in self._earlier:
            signal.signal(number, self._handle)

    def run_due_action(self) -> None:
        """Runs the earlier action of the signal that stopped the job, if the ranks have ended by now."""
        if threading.current_thread() is not threading.main_thread() or self._loop.is_forked:
            return
        is_due = self._pending and (self._loop.crash or self._loop.call(self._cancel_resending))
        if self._loop.is_ending:
            for number, earlier in self._earlier.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, earlier)
        if is_due:
            self._run_earlier_action(None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._loop.is_forked or self._loop.crash or (self._loop.is_ending and not self._pending):
            self._act_as_before(number, frame)
        elif number in signals.SUSPENDING:
            with self._attempts.ranks_suspended():
                self._act_as_before(number, frame)
        elif number not in signals.ENDING:
            self._loop.start_task(self._signaller.send_signal(number))
            if callable(earlier := self._earlier[number]):
                earlier(number, frame)
        elif not self._pending:
            self._pending, self._first_at = number, CLOCK.now()
            self._resending = self._loop.start_task(self._stop_and_resend(number))
        elif self._was_resent:
            self._run_earlier_action(frame)
        elif signals.is_second_ctrl_c(number, self._first_at):
            self._loop.post(lambda: self._driver.halt(0))
            self.run_due_action()

    def _stop_and_resend(self, number: int) -> Steps[None]:
        yield from self._driver.stop_for_signal(number)
        yield from self._wait_while_lines_are_taken()
        if getattr(self._earlier[number], "__module__", "") == "asyncio.unix_events":
            self._pending = None  # an event loop learns of a signal at once, through its own descriptor
            return
        self._was_resent = True
        signals.send_to_main_thread(number)

    def _wait_while_lines_are_taken(self) -> Steps[None]:
        while True:
            before = self._unread_lines()
            yield from pause(_MAIN_THREAD_PATIENCE)
            if self._unread_lines() == before:
                return

    def _unread_lines(self) -> list[object]:
        self._loop.publish(question := UnreadLines([]))
        return question.answers

    def _cancel_resending(self) -> bool:
        """Keeps the signal from being sent again. It runs on the loop, and returns False while ranks still run."""
        if self._resending and self._driver.has_no_ranks():
            self._resending.is_cancelled = True
            return True
        return False

    def _run_earlier_action(self, frame: FrameType | None) -> None:
        if number := self._pending:
            self._was_resent = False
            if not callable(self._earlier[number]):
                self._leaver.leave(None, None)  # the process is about to die, with no `finally` and no exit handler
                if self._unread_lines():
                    deferred.logging.getLogger("rankpump").warning(
                        "ending by a signal, with lines left unread in Lines()"
                    )
            self._pending = None
            self._act_as_before(number, frame)

    def _act_as_before(self, number: int, frame: FrameType | None) -> None:
        if callable(earlier := self._earlier[number]):
            earlier(number, frame)
        else:
            signals.act_by_default(number)


def _wanted() -> list[int]:
    """Lists the signals to handle. An ignored one stays so, as under nohup, and so does a timer of the launcher's."""
    own_timers = {number for number in signals.TIMERS if signal.getsignal(number) != signal.SIG_DFL}
    wanted = {*signals.ENDING, *signals.FORWARDED, *signals.SUSPENDING} - own_timers - signals.handled_outside_python()
    return [number for number in sorted(wanted) if signal.getsignal(number) not in (signal.SIG_IGN, None)]
