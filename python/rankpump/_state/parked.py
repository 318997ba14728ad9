"""Tasks that wait for one thing to change, such as a rank. Until it does, the loop spends no time on them."""

import heapq
import itertools
import math
from collections.abc import Iterable
from typing import Generic, TypeVar

_Task = TypeVar("_Task")
_SPARE_DEADLINES = 64


class Parked(Generic[_Task]):
    def __init__(self) -> None:
        self._by_subject: dict[object, dict[_Task, None]] = {}  # each in the order of their coming
        self._subjects: dict[_Task, tuple[object, int]] = {}  # each with the number of its parking
        self._deadlines: list[tuple[float, int, _Task]] = []  # a heap; some of its tasks have left since
        self._numbers = itertools.count()

    def add(self, task: _Task, subject: object, deadline: float) -> None:
        self._by_subject.setdefault(subject, {})[task] = None
        self._subjects[task] = subject, (number := next(self._numbers))
        if deadline < math.inf:
            heapq.heappush(self._deadlines, (deadline, number, task))
        if len(self._deadlines) > 2 * len(self._subjects) + _SPARE_DEADLINES:
            self._deadlines = sorted(filter(self._is_current, self._deadlines))

    def waiting_for(self, subject: object) -> Iterable[_Task]:
        """Gives the tasks that wait for this subject. For None it gives those of every subject."""
        return self._subjects if subject is None else self._by_subject.get(subject, ())

    def take(self, tasks: Iterable[_Task]) -> list[_Task]:
        """Removes those of the tasks that are parked, and returns them."""
        taken = [task for task in tasks if task in self._subjects]
        for task in taken:
            subject, _ = self._subjects.pop(task)
            del self._by_subject[subject][task]
            if not self._by_subject[subject]:
                del self._by_subject[subject]
        return taken

    def take_due(self, now: float) -> list[_Task]:
        due = []
        while self.next_deadline() <= now:
            due.append(heapq.heappop(self._deadlines)[2])
        return self.take(due)

    def next_deadline(self) -> float:
        while self._deadlines and not self._is_current(self._deadlines[0]):
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else math.inf

    def _is_current(self, entry: tuple[float, int, _Task]) -> bool:
        _, number, task = entry
        return task in self._subjects and self._subjects[task][1] == number
