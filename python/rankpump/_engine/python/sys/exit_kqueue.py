"""Exits on macOS: a second kqueue holds the process filters, and the selector waits on that."""

import select
import sys

assert sys.platform == "darwin"


class ExitWatch:
    def __init__(self) -> None:
        self._kqueue = select.kqueue()

    def fileno(self) -> int:
        return self._kqueue.fileno()

    def watch(self, number: int, pid: int) -> None:
        """Fails with ESRCH for a process that has exited already; the facade then polls it."""
        flags = select.KQ_EV_ADD | select.KQ_EV_ONESHOT
        self._kqueue.control([select.kevent(pid, select.KQ_FILTER_PROC, flags, select.KQ_NOTE_EXIT, 0, number)], 0)

    def collect(self) -> list[int]:
        return [event.udata for event in self._kqueue.control(None, 1024, 0)]

    def close(self) -> None:
        self._kqueue.close()
