"""Who is making a call: a thread, and perhaps an asyncio task on it."""

import threading
from typing import NamedTuple


class Caller(NamedTuple):
    thread: int
    task: object = None

    def holds_up(self, other: "Caller") -> bool:
        """Says whether `other` cannot run while this one waits. Only tasks on one thread can overtake each other."""
        return self.thread == other.thread and (self.task is None or other.task in (None, self.task))


def this_thread() -> Caller:
    return Caller(threading.get_ident())
