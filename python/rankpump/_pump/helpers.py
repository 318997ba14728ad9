"""A pump's other threads. They do whatever can block, so that its loop never does."""

import functools
import threading
from collections.abc import Callable
from typing import TypeVar

from rankpump._pump.loop import Loop
from rankpump._results.errors import StateError
from rankpump._util import threads
from rankpump._util.reply import Reply
from rankpump._util.steps import Steps, Until

_T = TypeVar("_T")


class Helpers:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._running: set[object] = set()  # a token for each thread that has not been joined
        self._this_thread = threading.local()

    def start(self, name: str, work: Callable[[], object], is_awaited: bool = False) -> object:
        """Any thread may call it. `is_awaited` says that a pump's `wait` may have to wait for the new thread."""

        def run() -> None:
            self._this_thread.is_awaited = is_awaited
            try:
                work()
            except BaseException as error:
                self._loop.report_bug(error)
            self._loop.post(functools.partial(self._join, threading.current_thread(), token))

        self._running.add(token := object())
        try:
            threads.start(name, run)
        except RuntimeError:
            self._running.discard(token)
            raise
        return token

    def start_or_do(self, name: str, work: Callable[[], object], is_awaited: bool = False) -> object:
        """In some Pythons no thread can start while the interpreter exits. It then does the work itself."""
        try:
            return self.start(name, work, is_awaited)
        except RuntimeError:
            return work()

    def aside(self, name: str, work: Callable[[], _T]) -> Steps[_T]:
        """Lets steps on the loop do something that can block: `value = yield from helpers.aside(name, work)`."""
        reply: Reply[_T] = Reply()
        token = self.start_or_do(name, lambda: reply.set_from(work))
        yield Until(lambda: token not in self._running)
        return reply.get()

    def check_may_wait(self, call: str) -> None:
        if self._loop.is_own_thread() or getattr(self._this_thread, "is_awaited", False):
            raise StateError(f"{call}() cannot be called from inside a sink or a log handler: it would wait for itself")

    def have_all_ended(self) -> bool:
        return not self._running

    def _join(self, thread: threading.Thread, token: object) -> None:
        """Its work is over, so this takes only the moment that a thread needs to leave."""
        if thread.ident != threading.get_ident():
            thread.join()
        self._running.discard(token)
