"""How far a pump is on its way to being closed."""

from rankpump._pump.loop import Loop
from rankpump._results.errors import StateError


class Lifetime:
    """Any thread may read it."""

    def __init__(self, loop: Loop) -> None:
        self.is_closing = False  # it stays true once the pump is closed
        self.is_closed = False
        self._loop = loop

    def check_open(self) -> None:
        self._loop.check()
        if self.is_closing:
            raise StateError("the pump is closed")
