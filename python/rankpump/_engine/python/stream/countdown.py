"""The time that a rank's pipes have left once it has exited. They share one clock."""

from rankpump._engine.python.stream.pipe import Pipe


class Countdown:
    def __init__(self, pipes: list[int], reason: str, left: float) -> None:
        self.pipes = pipes
        self.reason = reason
        self._left = left
        self._running_since: float | None = None  # None while the clock stands

    def has_run_out(self, now: float) -> bool:
        if self._running_since is not None:
            self._left, self._running_since = self._left - (now - self._running_since), None
        return self._left <= 0

    def restart(self, pipes: dict[int, Pipe], now: float) -> float | None:
        """Starts the clock again unless a pipe stops it, and says when it will run out."""
        self.pipes = [number for number in self.pipes if number in pipes]
        if not self.pipes or (self._left > 0 and any(pipes[number].stops_clock() for number in self.pipes)):
            return None
        self._running_since = now
        return now + self._left
