"""Waits: their deadlines, who makes them, and steps.

Steps are work that has to wait in the middle, written as a generator so that it needs no thread of its own. They yield
an `Until` wherever they would block, and are resumed with True when its condition holds, or False at its deadline.
"""

import itertools
import math
import threading
from collections.abc import Callable, Generator
from typing import TypeVar

from rankpump._util import checks
from rankpump._util.clock import CLOCK

_T = TypeVar("_T")


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        timeout = checks.seconds("timeout", timeout, is_time_left=True)
        self.at = math.inf if timeout is None else CLOCK.now() + timeout

    def left(self) -> float | None:
        return None if self.at == math.inf else self.left_within(math.inf)

    def left_within(self, most: float) -> float:
        return min(CLOCK.real_seconds(max(0.0, self.at - CLOCK.now())), most)

    def describe_left(self) -> str:
        """The words that follow "waiting" in a message."""
        return "" if self.at == math.inf else f" up to {max(1, self.at - CLOCK.now()):.0f} s more"

    def has_passed(self) -> bool:
        return CLOCK.now() >= self.at


NEVER = Deadline(None)


class _Earliest(Deadline):
    """The earliest of some deadlines. It follows them when they are moved."""

    def __init__(self, *deadlines: Deadline) -> None:
        self._deadlines = deadlines

    @property
    def at(self) -> float:  # type: ignore[override]
        return min(deadline.at for deadline in self._deadlines)


Condition = Callable[[], object]
"""It is checked again after every change, so it must be quick."""


class Until:
    def __init__(self, condition: Condition, deadline: Deadline = NEVER, subject: object = None) -> None:
        """With a `subject`, the condition is checked only when the loop is told that the subject has changed."""
        self.condition, self.deadline, self.subject = condition, deadline, subject


class UntilRead(Until):
    """A wait that can end only if the ranks' output goes on being read, so no sink may keep them paused for ever."""


Steps = Generator[Until, bool, _T]
"""`Steps[int]` are steps that end by returning an int."""


def pause(seconds: float) -> Steps[None]:
    yield Until(lambda: False, Deadline(seconds))


def wait_and_tell(until: Until, tell: Callable[[], object]) -> Steps[bool]:
    """Makes the wait, and calls `tell` now and then while it takes long, to say what it is for."""
    delays = itertools.chain((1.5, 10), itertools.repeat(60))
    while not (yield type(until)(until.condition, _Earliest(notice := Deadline(next(delays)), until.deadline))):
        if until.deadline.has_passed() or not notice.has_passed():  # a loop that has ended cuts every wait short
            return False
        tell()
    return True


class Caller:
    """Who is making a call: a thread, and perhaps an asyncio task on it."""

    def __init__(self, task: object = None) -> None:
        self.thread, self.task = threading.get_ident(), task

    def holds_up(self, other: "Caller") -> bool:
        """Says whether `other` cannot run while this one waits. Only tasks on one thread can overtake each other."""
        return self.thread == other.thread and (self.task is None or other.task in (None, self.task))
