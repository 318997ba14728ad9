"""The order in which a console shows lines. This one shows them as they come; `fold` and `group` have the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.python.text.format import clock


class Speaker(NamedTuple):
    rank: int
    stream: str
    attempt: int
    prefix_parts: tuple[str, ...]

    def prefix(self, when: float) -> str:
        return self.prefix_parts[0] if len(self.prefix_parts) == 1 else clock(when).join(self.prefix_parts)

    def label(self, block: str, when: float) -> str:
        prefix = self.prefix(when)
        return prefix + block.replace("\n", "\n" + prefix) + "\n"


class Arrangement:
    held = 0
    """About how many bytes it has been given and has not shown."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        self._show(speaker.label(block, when))

    def end_rank(self, speaker: Speaker) -> None:
        """The last of the rank's streams has ended."""

    def release(self, everything: bool) -> None:
        """Shows what is due, or all that only waits for time to pass."""

    def next_due(self) -> float | None:
        return None
