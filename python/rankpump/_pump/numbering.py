"""Hands out the numbers of one attempt's ranks."""

import heapq
import threading


class Numbering:
    """A caller's thread may use only `is_free` and `try_to_claim`, which take no lock."""

    def __init__(self) -> None:
        self._owners: dict[int, object] = {}
        self._lock = threading.Lock()  # the starter and the loop both number ranks
        self._next = 0  # each free number below it is in `_gaps`
        self._gaps: list[int] = []  # a heap; some of its numbers may have been claimed again
        self._in_gaps: set[int] = set()

    def is_free(self, number: int) -> bool:
        return number not in self._owners

    def try_to_claim(self, number: int, owner: object) -> bool:
        """Says whether the number is this owner's now."""
        return self._owners.setdefault(number, owner) is owner

    def claim_lowest_free(self, owner: object) -> int:
        with self._lock:
            while self._gaps:
                self._in_gaps.remove(number := heapq.heappop(self._gaps))
                if self.try_to_claim(number, owner):
                    return number
            while not self.try_to_claim(self._next, owner):
                self._next += 1
            self._next += 1
            return self._next - 1

    def free(self, number: int, owner: object) -> None:
        with self._lock:
            if self._owners.get(number) is owner:
                del self._owners[number]
                if number < self._next and number not in self._in_gaps:
                    self._in_gaps.add(number)
                    heapq.heappush(self._gaps, number)
