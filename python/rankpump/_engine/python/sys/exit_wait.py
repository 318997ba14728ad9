"""Exits on Windows: a thread waits for each, since the standard library has no registered wait outside asyncio."""

import sys
import threading
from collections.abc import Callable

from rankpump._os import threads

assert sys.platform == "win32"

import _winapi

from rankpump._os.windows import Event


class ExitWatch:
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report = report
        self._closing = Event()
        self._threads: list[threading.Thread] = []

    def watch(self, number: int, pid: int) -> None:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)

        def wait() -> None:
            woken_by = _winapi.WaitForMultipleObjects([process, self._closing.handle], False, _winapi.INFINITE)
            _winapi.CloseHandle(process)
            if woken_by == _winapi.WAIT_OBJECT_0:
                self._report(number)

        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threads.start("exit", wait))

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join()
        self._closing.close()
