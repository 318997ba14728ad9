"""Decides how long the reader pauses between its turns. src/workers/gathering.rs has the reasons for the numbers."""

_SHORT_PAUSE, _LONG_PAUSE = 0.004, 0.025
_MANY_READS = 32
_FILL = 0.25
_CAUTION = 600.0


class Gathering:
    def __init__(self) -> None:
        self._fullest = self._last_turn = self._cautious_until = 0.0
        self._reads = 0
        self._has_paused_long = False

    def note_read(self, size: int, capacity: int) -> None:
        self._fullest = max(self._fullest, size / (capacity or 1))
        self._reads += 1

    def end_turn(self, now: float, may_be_long: bool) -> float:
        """Gives how long after `now`, when this turn began, the next one is to begin."""
        fullest, reads, since_last_turn = self._fullest, self._reads, now - self._last_turn
        self._fullest, self._reads, self._last_turn = 0.0, 0, now
        if self._has_paused_long and fullest > 2 * _FILL:
            self._cautious_until = now + _CAUTION
        is_long = may_be_long and reads >= _MANY_READS and now >= self._cautious_until
        longest = _LONG_PAUSE if is_long else _SHORT_PAUSE
        is_trickle = 0 < fullest < _FILL and since_last_turn < 2 * longest
        pause = min(longest, since_last_turn * _FILL / fullest) if is_trickle else 0.0
        self._has_paused_long = pause > _SHORT_PAUSE
        return pause
