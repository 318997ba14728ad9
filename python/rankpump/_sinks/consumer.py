"""`Consumer`, the base of the Python code that empties a sink's queue."""

from rankpump._engine.interface import Record


class Consumer:
    """Delivers a queue's records, on a thread of its own. Only `give_up` and `progress` are called on another."""

    undelivered_bytes = 0
    """How many of the ranks' bytes it has been given and has not delivered."""
    gets_labelled_lines = False
    """The engine has added prefixes or colours. It counts those too, and the queue scales its loss down."""

    draws_on_terminal = False

    def begin(self) -> None:
        pass

    def progress(self) -> object:
        """A value that changes whenever it delivers something, even in the middle of a batch."""
        return self.undelivered_bytes

    def deliver(self, records: list[Record]) -> None:
        """Gets no records when its `next_timeout` has run out."""
        raise NotImplementedError

    def next_timeout(self) -> float | None:
        """How many seconds may pass before it needs another call of `deliver`, even with nothing new."""
        return None

    def give_up(self) -> int:
        """Stops as soon as it can, and says how many bytes that loses. It must not block."""
        return self.undelivered_bytes

    def close(self) -> None:
        pass
