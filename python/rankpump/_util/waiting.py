"""Waits: their deadlines, who makes them, and steps.

Steps are work that has to wait in the middle, written as a generator so that it needs no thread of its own. They yield
an `Until` wherever they would block, and are resumed with True when its condition holds, or False at its deadline.
"""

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

    def has_passed(self) -> bool:
        return CLOCK.now() >= self.at


NEVER = Deadline(None)


Condition = Callable[[], object]
"""It is checked again after every change, so it must be quick."""


class Until:
    def __init__(self, condition: Condition, deadline: Deadline = NEVER) -> None:
        self.condition, self.deadline = condition, deadline


class UntilRead(Until):
    """A wait that can end only if the ranks' output goes on being read, so no sink may keep them paused for ever."""


Steps = Generator[Until, bool, _T]
"""`Steps[int]` are steps that end by returning an int."""


def pause(seconds: float) -> Steps[None]:
    yield Until(lambda: False, Deadline(seconds))


class Caller:
    """Who is making a call: a thread, and perhaps an asyncio task on it."""

    def __init__(self, task: object = None) -> None:
        self.thread, self.task = threading.get_ident(), task

    def holds_up(self, other: "Caller") -> bool:
        """Says whether `other` cannot run while this one waits. Only tasks on one thread can overtake each other."""
        return self.thread == other.thread and (self.task is None or other.task in (None, self.task))
