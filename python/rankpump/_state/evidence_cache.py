"""Keeps the evidence of ranks that have ended, so that a pump's next result need not gather it again."""

import time
from collections.abc import Iterator, Mapping

from rankpump._model.evidence import Evidence
from rankpump._model.outcome import JobEvidence, Tally, first_to_fail

_Entry = tuple[Evidence, float]
"""A rank's evidence, and when it was gathered."""


def _is_complete(rank: Evidence) -> bool:
    return all(receipt.reason == "eof" for receipt in rank.receipts().values())


class EvidenceCache:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._failed: dict[int, Evidence] = {}
        self._first_failure: Evidence | None = None  # None if it has to be looked for again
        self._incomplete = self._unknown = self._stopped = 0

    def add(self, rank: Evidence) -> None:
        self._entries[rank.rank] = rank, time.monotonic()
        self._count(rank, +1)
        if rank.has_failed:
            self._failed[rank.rank] = rank
            self._first_failure = self._first_failure and first_to_fail([self._first_failure, rank])

    def remove(self, number: int) -> None:
        if entry := self._entries.pop(number, None):
            self._count(entry[0], -1)
        if self._failed.pop(number, None) is self._first_failure:
            self._first_failure = None

    def _count(self, rank: Evidence, step: int) -> None:
        self._incomplete += step * (not _is_complete(rank))
        self._unknown += step * rank.has_unknown_exit
        self._stopped += step * rank.stopped

    def job_evidence(self, others: list[Evidence]) -> JobEvidence:
        """Combines the stored evidence with that of the other ranks."""
        self._first_failure = self._first_failure or first_to_fail(self._failed.values())
        stored = Tally(self._first_failure, len(self._failed), unknown=self._unknown, stopped=self._stopped)
        ranks = _Ranks(self._entries.copy(), {rank.rank: rank for rank in others})
        is_complete = not self._incomplete and all(map(_is_complete, others))
        return JobEvidence(ranks, stored.including(others), complete=is_complete)


class _Ranks(Mapping[int, Evidence]):
    """The cached receipts have an old `idle`. That is put right when the rank is first looked at."""

    def __init__(self, entries: dict[int, _Entry], current: dict[int, Evidence]) -> None:
        self._entries, self._current, self._time = entries, current, time.monotonic()
        self._others = list(current)

    def __getitem__(self, number: int) -> Evidence:
        if number not in self._current:
            rank, made = self._entries[number]
            receipts = {
                name: receipt._replace(idle=receipt.idle + self._time - made)
                for name, receipt in rank.receipts().items()
            }
            self._current.setdefault(number, rank.with_receipts(receipts))
        return self._current[number]

    def __iter__(self) -> Iterator[int]:
        return iter(sorted([*self._entries, *self._others]))

    def __len__(self) -> int:
        return len(self._entries) + len(self._others)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)
