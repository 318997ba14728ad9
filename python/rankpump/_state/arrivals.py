"""Things by rank number, in the order of their coming, so that a waiter can ask for just the new ones."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TypeVar

_T = TypeVar("_T")


class Arrivals(Mapping[int, _T]):
    def __init__(self) -> None:
        self.count = 0  # of all that have come, even if they were discarded later
        self._items: dict[int, tuple[int, _T]] = {}  # each with the count before it came

    def add(self, number: int, item: _T) -> None:
        """Adds an item, unless its number is there already."""
        if number not in self._items:
            self._items[number] = self.count, item
            self.count += 1

    def discard(self, number: int) -> None:
        self._items.pop(number, None)

    def since(self, count: int) -> list[int]:
        """The numbers that came after the first `count`, the oldest first."""
        return list(itertools.takewhile(lambda number: self._items[number][0] >= count, reversed(self._items)))[::-1]

    def __getitem__(self, number: int) -> _T:
        return self._items[number][1]

    def __iter__(self) -> Iterator[int]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
