"""A pump's own loop, with what its parts need around it: events, helper threads for what can block, and warnings."""

import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from rankpump._model.errors import StateError
from rankpump._model.events import Message
from rankpump._os import threads
from rankpump._os.threads import Reply
from rankpump._state.loop import Loop
from rankpump._state.publisher import Publisher
from rankpump._util import deferred
from rankpump._util.waiting import Caller, Steps, Until, UntilRead

_T = TypeVar("_T")

_MOST_WARNINGS = 10_000


class Closing:
    """An event: no rank can be added any more, and what is waiting in the pipes is about to be read and written."""


class Drained:
    """An event: the last output is written or given up on, and the engine is about to close. Helpers must end."""


class Forked:
    """An event, in a forked child: it must close its copies of the pipes whose readers wait for EOF."""


class PumpLoop(Loop, Publisher):
    def __init__(self, sleep: Callable[[float | None], None], interrupt_sleep: Callable[[], None]) -> None:
        Loop.__init__(self, sleep, interrupt_sleep)
        Publisher.__init__(self)
        self.is_closing = self.is_drained = self.is_closed = False  # any thread may read these; none turns false again
        self.helpers: set[object] = set()  # a token for each helper thread that has not been joined
        self._this_thread = threading.local()
        self._unlogged: deque[str] = deque(maxlen=_MOST_WARNINGS)
        self._being_logged: list[str] = []
        self.show_warning: Callable[[str], None] = self._unlogged.append  # by default it goes to `logging`
        self.run_in_background(self._log_warnings())

    def check_open(self) -> None:
        self.check()
        if self.is_closing:
            raise StateError("the pump is closed")

    def check_may_wait(self, call: str) -> None:
        if self.is_own_thread() or getattr(self._this_thread, "holds_up_waits", False):
            raise StateError(f"{call}() cannot be called from inside a sink or a log handler: it would wait for itself")

    def wait(self, call: str, steps: Steps[_T]) -> _T:
        """`run`, for steps that wait for the sinks. `call` names the user's call, for the error."""
        self.check_may_wait(call)
        return self.run(steps)

    def waiting_for_output(self, rank: object = None) -> list[Caller | None]:
        """Who is in a wait that needs this rank, or any, to be read. None stands for the pump, as in a restart."""
        tasks = (*self._tasks, *self._parked.waiting_for(rank))
        waits = ((task.caller, task.until) for task in tasks if isinstance(task.until, UntilRead))
        return [caller for caller, until in waits if rank is None or until.subject in (None, rank)]

    def start_helper(self, name: str, work: Callable[[], object], holds_up_waits: bool = False) -> object:
        """Returns the thread's token in `helpers`. If it `holds_up_waits`, it is not allowed to call `wait`."""

        def run() -> None:
            self._this_thread.holds_up_waits = holds_up_waits
            try:
                work()
            except BaseException as error:
                self.report_bug(error)
            self.post(functools.partial(self._join, threading.current_thread(), token))

        self.helpers.add(token := object())
        try:
            threads.start(name, run)
        except RuntimeError:
            self.helpers.discard(token)
            raise
        return token

    def start_helper_or_run_here(self, name: str, work: Callable[[], object], holds_up_waits: bool = False) -> object:
        """Starts a helper, or does the work itself: in some Pythons no thread can start during the exit."""
        try:
            return self.start_helper(name, work, holds_up_waits)
        except RuntimeError:
            work()
            return None

    def on_helper(self, name: str, work: Callable[[], _T]) -> Steps[_T]:
        """Lets steps do something that can block: `value = yield from loop.on_helper(name, work)`."""
        reply: Reply[_T] = Reply()
        token = self.start_helper_or_run_here(name, lambda: reply.set_from(work), holds_up_waits=True)
        yield Until(lambda: token not in self.helpers)
        return reply.get()

    def _join(self, thread: threading.Thread, token: object) -> None:
        """Joins a helper whose work is over, which takes only a moment."""
        if thread.ident != threading.get_ident():
            thread.join()
        self.helpers.discard(token)

    def warn(self, text: str) -> None:
        """Shows a warning, and records it. Any thread may call it."""
        self.post(lambda: self.publish(Message(text)))
        self.post(lambda: self.show_warning(text))

    def has_logged_all(self) -> bool:
        return not (self._unlogged or self._being_logged)

    def _log_warnings(self) -> Steps[None]:
        while (yield Until(lambda: self._unlogged)):
            self._being_logged = list(self._unlogged)
            self._unlogged.clear()
            yield from self.on_helper("log", self._log)  # a handler can block on a paused terminal
            self._being_logged = []

    def _log(self) -> None:
        for text in self._being_logged:
            with contextlib.suppress(Exception):  # a broken handler is not our bug
                logger = deferred.logging.getLogger("rankpump")
                if logger.hasHandlers() or sys.stderr is not sys.__stderr__:
                    logger.warning("%s", text)
                elif logger.isEnabledFor(deferred.logging.WARNING):
                    # logging's last resort would hold locks that Python's exit waits for, while a terminal is paused.
                    os.write(2, f"{text}\n".encode(errors="backslashreplace"))
