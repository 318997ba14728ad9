"""Decides how long the reader pauses between its turns. src/workers/gathering.rs has the reasons for the numbers."""

_SHORT_PAUSE, _LONG_PAUSE = 0.004, 0.040
_MANY_READS = 32
_FILL = 0.25
_SHORT_ONLY_AFTER_BURST = 600.0


class Gathering:
    def __init__(self) -> None:
        self._fullest = self._last_turn = self._short_only_until = 0.0
        self._reads = 0
        self._has_paused_long = False

    def note_read(self, size: int, capacity: int) -> None:
        self._fullest = max(self._fullest, size / (capacity or 1))
        self._reads += 1

    def end_turn(self, turn_start: float, may_be_long: bool) -> float:
        """Gives the time from this turn's start to that of the next."""
        fullest, reads, since_last_turn = self._fullest, self._reads, turn_start - self._last_turn
        self._fullest, self._reads, self._last_turn = 0.0, 0, turn_start
        if self._has_paused_long and fullest > 2 * _FILL:
            self._short_only_until = turn_start + _SHORT_ONLY_AFTER_BURST
        is_long = may_be_long and reads >= _MANY_READS and turn_start >= self._short_only_until
        longest = _LONG_PAUSE if is_long else _SHORT_PAUSE
        is_trickle = 0 < fullest < _FILL and since_last_turn < 2 * longest
        pause = min(longest, since_last_turn * _FILL / fullest) if is_trickle else 0.0
        self._has_paused_long = pause > _SHORT_PAUSE
        return pause
