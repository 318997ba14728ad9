"""The records that a consumer takes at once."""

from __future__ import annotations

Weighted = tuple[int, int, float, bytes, int]
"""An engine's Record, then how many of the rank's bytes it stands for."""

_OVERHEAD = 160  # about what Python spends on a record besides its data


class Batch:
    def __init__(self) -> None:
        self.records: list[Weighted] = []
        self.size = 0

    def push(self, kind: int, tag: int, time: float, data: bytes, weight: int) -> int:
        self.records.append((kind, tag, time, data, weight))
        self.size += len(data) + _OVERHEAD
        return len(data) + _OVERHEAD
