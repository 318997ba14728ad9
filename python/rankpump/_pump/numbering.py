"""Hands out the numbers of one attempt's ranks."""

import heapq


class Numbering:
    def __init__(self) -> None:
        self._claimed: set[int] = set()
        self._next = 0  # each free number below it is in `_gaps`
        self._gaps: list[int] = []  # a heap; some of its numbers may have been claimed again
        self._in_gaps: set[int] = set()

    def lowest_free(self) -> int:
        while self._gaps and self._gaps[0] in self._claimed:
            self._in_gaps.remove(heapq.heappop(self._gaps))
        while self._next in self._claimed:
            self._next += 1
        return self._gaps[0] if self._gaps else self._next

    def claim(self, number: int) -> None:
        if number in self._claimed:
            raise ValueError(f"rank {number} has been added already: give another, or forget() it once it has ended")
        self._claimed.add(number)

    def free(self, number: int) -> None:
        self._claimed.discard(number)
        if number < self._next and number not in self._in_gaps:
            self._in_gaps.add(number)
            heapq.heappush(self._gaps, number)
