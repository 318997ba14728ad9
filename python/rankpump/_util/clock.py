"""The clock that all deadlines run on, which tests can turn; and the time of day, which never goes back."""

import time
from collections.abc import Callable


class Clock:
    """Monotonic seconds. A test makes them `jump`, or pass at another `rate`, in place of waiting."""

    def __init__(self) -> None:
        self.sleepers: set[Callable[[], object]] = set()  # each wakes a thread that sleeps until a deadline
        self._rate_and_offset = 1.0, 0.0  # one value, so that no thread sees half of a change

    def now(self) -> float:
        rate, offset = self._rate_and_offset
        return time.monotonic() * rate + offset

    def real_seconds(self, seconds: float) -> float:
        """How long so many of its seconds take, for a wait that the system or another process times."""
        return seconds / self._rate_and_offset[0]

    def jump(self, seconds: float) -> None:
        rate, offset = self._rate_and_offset
        self._turn(rate, offset + seconds)

    def set_rate(self, rate: float) -> None:
        self._turn(rate, self.now() - time.monotonic() * rate)

    def _turn(self, rate: float, offset: float) -> None:
        self._rate_and_offset = rate, offset
        for wake in self.sleepers.copy():
            wake()


CLOCK = Clock()

_greatest_offset = time.time() - time.perf_counter()


def unix_time() -> float:
    """The time for lines and events. If the system's clock is set back, this goes on as before, so order holds.

    A step forward is followed, since it cannot be told from a machine that was asleep.
    The Rust engine has its twin in src/stream/moment.rs.
    """
    global _greatest_offset
    wall, steady = time.time(), time.perf_counter()
    if wall - steady > _greatest_offset:
        _greatest_offset = wall - steady
    return steady + _greatest_offset
