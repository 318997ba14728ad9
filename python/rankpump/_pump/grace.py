"""The grace: how long a rank's pipes are still read after its exit, in case a descendant holds them open."""

from rankpump._engine.interface import Engine
from rankpump._pump.events import Events, GraceBegan
from rankpump._pump.lifetime import Lifetime
from rankpump._pump.state import RankState

_AFTER_STOP = 2.0
_ALLOWANCE = 1 << 20  # the timer stops while a slow sink pauses the stream, for this many of a descendant's bytes


class Grace:
    def __init__(self, seconds: float | None, engine: Engine, events: Events, lifetime: Lifetime) -> None:
        self.seconds = seconds  # None waits for EOF
        # A stop must end, even if a daemon that has left the group holds the pipe.
        self.seconds_after_stop = _AFTER_STOP if seconds is None else seconds
        self._engine, self._events, self._lifetime = engine, events, lifetime

    def begin(self, rank: RankState, is_after_stop: bool) -> None:
        if (keys := rank.open_stream_keys()) and rank.control and not self._lifetime.is_closing:
            self._events.publish(GraceBegan(rank))
            if (seconds := self.seconds_after_stop if is_after_stop else self.seconds) is not None:
                delay, size = rank.control.in_transit
                self._engine.end_streams(keys, "grace", seconds + delay, _ALLOWANCE + size)
