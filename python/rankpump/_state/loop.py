"""A thread that owns some state. Other threads change that state only by queueing commands for it.

So a caller's thread holds no lock and is never halfway through a change. Ctrl-C has nothing to break, and a signal
handler is a caller like any other.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rankpump._model.errors import Error, StateError
from rankpump._os import threads
from rankpump._os.threads import LONGEST_WAIT, Parker, Reply
from rankpump._state.parked import Parked
from rankpump._util import deferred
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import NEVER, Caller, Condition, Deadline, Steps, Until

_T = TypeVar("_T")


class Task(Reply[_T]):
    """Steps that the loop is running, and their outcome."""

    def __init__(self, steps: Steps[_T], caller: Caller | None = None, is_background: bool = False) -> None:
        super().__init__()
        self.steps = steps
        self.caller = caller  # who is held up until it is done
        self.is_background = is_background  # nobody waits for it, so an exception from it is a bug of ours
        self.until: Until | None = None  # None before its first step
        self.is_cancelled = False  # any thread may set it; the loop then drops the task

    def advance(self, may_wait: bool) -> bool:
        """Runs the next step if it is due. True if a step ran."""
        try:
            if self.until is None:
                self.until = next(self.steps)
            elif (holds := bool(self.until.condition())) or self.until.deadline.has_passed() or not may_wait:
                self.until = self.steps.send(holds)
            else:
                return False
        except StopIteration as end:
            self.set(end.value)
        except BaseException as error:
            if self.is_background:
                raise
            self.fail(error)
        return True


class Loop:
    """Runs commands (plain calls) and tasks (steps that can wait) on one thread, in the order of their coming.

    `sleep` waits for up to so many seconds and handles what happens meanwhile. `interrupt_sleep` ends that wait.
    Once the loop has ended, each command gets a short-lived thread, one at a time, and every wait times out at once.
    """

    def __init__(self, sleep: Callable[[float | None], None], interrupt_sleep: Callable[[], None]) -> None:
        self.crash: BaseException | None = None  # the bug of ours that ended it
        self.is_forked = False  # this is a forked child, which has none of our threads
        self._sleep, self._interrupt_sleep = sleep, interrupt_sleep
        self._commands: deque[Callable[[], object]] = deque()
        self._tasks: list[Task[Any]] = []  # their conditions are checked after every change
        self._parked: Parked[Task[Any]] = Parked()
        self._owner: int | None = None  # the thread that may touch the state now
        self.is_ending = self._has_ended = False
        self._nap: Parker | None = None  # while it is in `nap`
        self._after_end = threading.RLock()  # held by the owner from the end on

    def check(self) -> None:
        if self.is_forked:
            raise StateError("this pump belongs to the parent process: a forked child must make its own")
        if self.crash:
            raise self._crash_error()

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._owner

    def wake(self) -> None:
        """Makes it check again what its tasks are waiting for."""
        if not self.is_forked:
            self._interrupt_sleep()
            if nap := self._nap:
                nap.unpark()

    def note_change(self, subject: object) -> None:
        """Makes it check the tasks that wait for this subject. None stands for the tasks that name no subject."""
        if subject is None:
            self.wake()
        elif not self.is_own_thread() or self._parked.waiting_for(subject):
            self.post(lambda: self._unpark(self._parked.waiting_for(subject)))

    def post(self, action: Callable[[], object], ends_nap: bool = True) -> None:
        """Queues `action`, and does not wait for it. On the loop's own thread it runs at once."""
        if self.is_own_thread():
            action()
        elif not self.is_forked:
            self._commands.append(action)
            if not self._has_ended:
                if ends_nap or not self._nap:
                    self.wake()
                return
            try:
                threads.start_detached(self._serve_after_end)
            except RuntimeError:  # the interpreter is exiting
                self._serve_after_end()

    def call(self, action: Callable[[], _T]) -> _T:
        """Waits for `action` to run, and returns or raises its outcome."""
        self.check()
        reply: Reply[_T] = Reply()
        self.post(lambda: reply.set_from(action))
        return reply.get()

    def start_task(self, steps: Steps[_T], is_background: bool = False) -> Task[_T]:
        """Starts the steps, and does not wait for them. It works even after a crash."""
        task = Task(steps, None, is_background)
        self.post(lambda: self._tasks.append(task))
        return task

    def run_in_background(self, steps: Steps[_T]) -> Task[_T]:
        """Starts steps that nobody waits for. They are dropped when the loop ends."""
        return self.start_task(steps, is_background=True)

    def run(self, steps: Steps[_T]) -> _T:
        """Waits for the steps to run. If the wait is interrupted, the steps that are left are dropped."""
        self.check()
        if self.is_own_thread():  # a finalizer, which the garbage collector can run on any thread
            raise StateError("the pump's own thread cannot wait for the pump")
        task = Task(steps, Caller())
        try:
            self.post(lambda: self._begin_unless_crashed(task))
            return task.get()
        finally:
            self._cancel(task)

    def wait_until(self, condition: Condition, deadline: Deadline = NEVER) -> None:
        def steps() -> Steps[None]:
            yield Until(condition, deadline)

        self.run(steps())

    async def run_async(self, steps: Steps[_T]) -> _T:
        self.check()
        task = Task(steps, Caller(deferred.asyncio.current_task()))
        try:
            self.post(lambda: self._begin_unless_crashed(task))
            return await task.get_async()
        finally:
            self._cancel(task)

    def report_bug(self, error: BaseException) -> None:
        """Ends the loop after another thread of ours has crashed, so that nobody is left waiting."""

        def raise_it() -> None:
            raise error

        self.post(raise_it)

    def end(self) -> None:
        self.is_ending = True
        self.wake()

    def serve(self) -> None:
        """The work of the loop's thread."""
        self._owner = threading.get_ident()
        CLOCK.sleepers.add(self.wake)
        try:
            self._run_until_idle()
            while not self.is_ending:
                self._sleep(self._time_to_next_deadline())
                self._run_until_idle()
        except BaseException as error:
            self._record_crash(error)
        CLOCK.sleepers.discard(self.wake)
        self._unpark(self._parked.waiting_for(None))
        self._owner = None
        self._has_ended = True
        self._serve_after_end()

    def nap(self, seconds: float) -> None:
        """Sleeps on the loop's thread, and ignores the engine's events. Call `run_commands` before the next sleep."""
        self._nap = nap = Parker()
        if not self._commands:
            nap.park(seconds)
        self._nap = None

    def has_waiting_caller(self) -> bool:
        return any(task.caller for task in itertools.chain(self._tasks, self._parked.waiting_for(None)))

    def run_commands(self) -> None:
        """Runs the waiting commands. Those that come meanwhile are left for later, so they cannot starve tasks."""
        for _ in range(len(self._commands)):
            self._commands.popleft()()

    def _begin_unless_crashed(self, task: Task[Any]) -> None:
        """Adds a task, or fails it after a crash, which may have come since the caller's own check."""
        if self.crash:
            task.fail(self._crash_error())
        else:
            self._tasks.append(task)

    def _cancel(self, task: Task[Any]) -> None:
        if not task.is_done:
            task.is_cancelled = True
            self.post(lambda: self._unpark([task]))

    def _unpark(self, tasks: Iterable[Task[Any]]) -> None:
        self._tasks += self._parked.take(tasks)

    def _run_until_idle(self) -> None:
        """Runs commands and tasks until none can go on. One task's step may be what another is waiting for."""
        self._tasks += self._parked.take_due(CLOCK.now())
        has_changed = True
        while has_changed:
            self.run_commands()
            has_changed = False
            for task in self._tasks:  # those that are added meanwhile get their turn too
                if task.is_cancelled or (task.is_background and self._has_ended):
                    task.steps.close()
                    task.set(None)
                else:
                    has_changed |= task.advance(may_wait=not self._has_ended)
            self._tasks = [task for task in self._tasks if not task.is_done]
        # No step ran in the last round, so each condition has just been found false.
        for task in self._tasks:
            if task.until and task.until.subject is not None:
                self._parked.add(task, task.until.subject, task.until.deadline.at)
        self._tasks = [task for task in self._tasks if not task.until or task.until.subject is None]

    def _time_to_next_deadline(self) -> float | None:
        if self._commands:
            return 0
        due = min((task.until.deadline.at for task in self._tasks if task.until), default=math.inf)
        due = min(due, self._parked.next_deadline())
        return None if due == math.inf else min(CLOCK.real_seconds(max(0.0, due - CLOCK.now())), LONGEST_WAIT)

    def _serve_after_end(self) -> None:
        with self._after_end:
            self._owner = threading.get_ident()
            while self._commands or self._tasks:
                try:
                    self._run_until_idle()
                except BaseException as error:
                    self._record_crash(error)
            self._owner = None

    def _record_crash(self, error: BaseException) -> None:
        self.crash = self.crash or error
        self._unpark(self._parked.waiting_for(None))
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            if not task.is_done:
                task.steps.close()
                task.fail(self._crash_error())

    def _crash_error(self) -> Error:
        error = Error(f"rankpump has failed, which is a bug in it: {self.crash!r}")
        error.__cause__ = self.crash
        return error
