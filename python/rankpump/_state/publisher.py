"""Passes each event to the functions that have subscribed to its type."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Publisher:
    def __init__(self) -> None:
        self._handlers: dict[type, dict[Callable[[Any], object], None]] = defaultdict(dict)

    def subscribe(self, kind: type[_T], handler: Callable[[_T], object]) -> None:
        self._handlers[kind][handler] = None

    def unsubscribe(self, kind: type[_T], handler: Callable[[_T], object]) -> None:
        del self._handlers[kind][handler]

    def publish(self, event: object) -> None:
        """Runs the handlers for the event's type at once, in the order of their subscribing.

        It is called on the pump's loop, unless the event's docstring says otherwise.
        """
        for handler in tuple(self._handlers[type(event)]):
            handler(event)
