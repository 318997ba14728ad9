"""What the parts of a pump tell each other. An event is published on the loop, and handled there at once."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from rankpump._pump.state import Attempt, RankState

_E = TypeVar("_E", bound="Event")


class Event:
    pass


class RankEvent(Event):
    def __init__(self, rank: RankState) -> None:
        self.rank = rank


class RankAdded(RankEvent):
    """It is in the table, and its streams are being read."""


class RankExited(RankEvent):
    """Its process's exit code is known."""


class GraceBegan(RankEvent):
    """It has exited, no stop is waiting for its descendants, and one of its streams is still open."""


class RankEnded(RankEvent):
    """It has exited, and its streams are read."""


class AttemptReplaced(Event):
    def __init__(self, earlier: Attempt) -> None:
        self.earlier = earlier


class SinkFailed(Event):
    """One of its queues has an error, and is abandoned."""


class Closing(Event):
    """No rank can be added any more. What is waiting in the pipes is about to be read and written."""


class Drained(Event):
    """That is done or given up on, and the engine is about to close. Every thread must now end."""


class Events:
    def __init__(self) -> None:
        self._handlers: dict[type[Event], list[Callable[[Any], object]]] = defaultdict(list)

    def subscribe(self, kind: type[_E], handler: Callable[[_E], object]) -> None:
        """Handlers are called in the order in which they were subscribed."""
        self._handlers[kind].append(handler)

    def publish(self, event: Event) -> None:
        for handler in self._handlers[type(event)]:
            handler(event)
