"""Keeps the results of ranks that have ended, so that a pump's next `Result` need not make them again."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rankpump._model.outcome import Tally, first_to_fail, has_failed, has_unknown_exit
from rankpump._results.rank_result import RankResult, Receipt

_Entry = tuple[RankResult, float]
"""A result, and when it was made."""


def _is_complete(rank: RankResult) -> bool:
    return all(receipt.reason == "eof" for _, receipt in rank._receipts())


class Total(NamedTuple):
    ranks: Mapping[int, RankResult]
    tally: Tally
    is_complete: bool


class Ledger:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._failed: dict[int, RankResult] = {}
        self._first_failure: RankResult | None = None  # None if it has to be looked for again
        self._incomplete: set[int] = set()
        self._unknown: set[int] = set()
        self._stopped: set[int] = set()

    def enter(self, rank: RankResult) -> None:
        self._entries[rank.rank] = rank, time.monotonic()
        if has_failed(rank):
            self._failed[rank.rank] = rank
            self._first_failure = self._first_failure and first_to_fail([self._first_failure, rank])
        if has_unknown_exit(rank):
            self._unknown.add(rank.rank)
        if rank.stopped:
            self._stopped.add(rank.rank)
        if not _is_complete(rank):
            self._incomplete.add(rank.rank)

    def remove(self, number: int) -> None:
        self._entries.pop(number, None)
        for numbers in (self._incomplete, self._unknown, self._stopped):
            numbers.discard(number)
        if self._failed.pop(number, None) is self._first_failure:
            self._first_failure = None

    def sum_up(self, others: list[RankResult]) -> Total:
        """Combines the stored results with `others`."""
        self._first_failure = self._first_failure or first_to_fail(self._failed.values())
        stored = Tally(self._first_failure, len(self._failed), unknown=len(self._unknown), stopped=len(self._stopped))
        ranks = _Ranks(self._entries.copy(), {rank.rank: rank for rank in others})
        return Total(ranks, stored.including(others), not self._incomplete and all(map(_is_complete, others)))


class _Ranks(Mapping[int, RankResult]):
    """A result from the ledger has an old `idle`. That is put right when the rank is first looked at."""

    def __init__(self, entries: dict[int, _Entry], current: dict[int, RankResult]) -> None:
        self._entries, self._current, self._time = entries, current, time.monotonic()
        self._others = list(current)

    def __getitem__(self, number: int) -> RankResult:
        if number not in self._current:
            rank, made = self._entries[number]
            receipts = {
                name: Receipt(**vars(receipt) | {"idle": receipt.idle + self._time - made})
                for name, receipt in rank._receipts()
            }
            self._current.setdefault(number, RankResult(**vars(rank) | receipts))
        return self._current[number]

    def __iter__(self) -> Iterator[int]:
        return iter(sorted([*self._entries, *self._others]))

    def __len__(self) -> int:
        return len(self._entries) + len(self._others)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)
