"""Work that has to wait in the middle, written as a generator so that it needs no thread of its own.

Such a generator yields an `Until` wherever it would block. Whoever runs it resumes it with True when the condition
holds, or with False at the deadline. The same steps serve a thread that waits and an asyncio task that awaits.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

from rankpump._util.deadline import NEVER, Deadline

_T = TypeVar("_T")

Condition = Callable[[], object]
"""It is checked again after every change, so it must be quick."""


class Until(NamedTuple):
    condition: Condition
    deadline: Deadline = NEVER


Steps = Generator[Until, bool, _T]
"""`Steps[int]` are steps that end by returning an int."""


def pause(seconds: float) -> Steps[None]:
    yield Until(lambda: False, Deadline(seconds))
