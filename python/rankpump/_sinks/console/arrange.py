"""The order in which a console shows lines. fold.py and group.py have the other two orders."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.python.text.format import clock


class Speaker(NamedTuple):
    """The stream that some lines came from."""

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
    """Shows lines as they come."""

    held = 0
    """About how many bytes it has been given and has not shown."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        self._show(speaker.label(block, when))

    def end_rank(self, speaker: Speaker) -> None:
        """The last of the rank's streams has ended."""

    def release(self, everything: bool) -> None:
        """Shows the lines whose time has come. With `everything`, it does not wait for their time."""

    def next_due(self) -> float | None:
        return None
