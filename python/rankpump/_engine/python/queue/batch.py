"""The records that a consumer takes at once."""

Weighted = tuple[int, int, float, bytes, int]
"""An engine's Record, then how many of the rank's bytes it stands for."""

OVERHEAD = 160  # about what Python spends on a record besides its data


class Batch:
    def __init__(self) -> None:
        self.records: list[Weighted] = []
        self.size = 0
