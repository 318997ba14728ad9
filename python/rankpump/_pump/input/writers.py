"""Writes each rank's queued input: all on one thread on Unix, and on a thread each, while it has some, on Windows."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

from rankpump._util import threads

if TYPE_CHECKING:
    from rankpump._pump.input.feeder import Feeder, Inlet


def _write_some(feeder: Feeder, inlet: Inlet) -> bool:
    """One write. Says whether there may be more to do."""
    try:
        if feeder.next_piece(inlet):
            inlet.unsent = inlet.unsent[inlet.file.write(inlet.unsent) or 0 :]
            return True
    except OSError as error:
        # With input in hand the pipe has failed: the rank has closed it, which is its right.
        if not inlet.unsent:
            feeder.notices.warn(f"closed the stdin of rank {inlet.number}, whose backlog cannot be read: {error}")
        inlet.is_discarded = True
    return False


if sys.platform == "win32":
    import msvcrt

    from rankpump._os import windows

    class Writers:
        """`wake` is called with the feeder's lock."""

        def __init__(self, feeder: Feeder) -> None:
            self._feeder = feeder
            self._threads: dict[Inlet, threading.Thread] = {}

        def wake(self, inlets: list[Inlet]) -> None:
            for inlet in inlets:
                if inlet in self._threads:
                    if inlet.is_discarded:
                        windows.cancel_io(msvcrt.get_osfhandle(inlet.file.fileno()))
                elif not self._feeder.rest(inlet):
                    self._start(inlet)

        def close(self) -> None:
            while busy := list(self._threads.items()):
                with self._feeder.lock:
                    self.wake([inlet for inlet, _ in busy if inlet in self._threads])
                busy[0][1].join(0.005)  # a cancel that comes just before the write is lost

        def _start(self, inlet: Inlet) -> None:
            def write() -> None:
                while True:
                    if not _write_some(self._feeder, inlet):
                        with self._feeder.lock:
                            if self._feeder.rest(inlet):
                                del self._threads[inlet]
                                return

            self._threads[inlet] = threads.start("stdin", write)

else:
    import os
    import selectors

    from rankpump._os.wakeup_pipe import WakeupPipe

    class Writers:
        """`wake` is called with the feeder's lock."""

        def __init__(self, feeder: Feeder) -> None:
            self._feeder = feeder
            self._woken: set[Inlet] = set()
            self._wakeup = WakeupPipe()
            self._selector = selectors.PollSelector()
            self._selector.register(self._wakeup, selectors.EVENT_READ)
            self._thread: threading.Thread = threads.start("stdin", self._run)

        def wake(self, inlets: list[Inlet]) -> None:
            if inlets and not self._woken:
                self._wakeup.wake()
            self._woken.update(inlets)

        def close(self) -> None:
            self._wakeup.wake()
            self._thread.join()
            self._wakeup.close()

        def _run(self) -> None:
            threads.block_io_signals()
            busy: set[Inlet] = set()
            closed = False
            while not closed:
                ready = {key.data for key, _ in self._selector.select() if key.data}
                with self._feeder.lock:
                    self._wakeup.clear()
                    woken, self._woken, closed = self._woken, set(), self._feeder.closed
                for inlet in woken - busy:
                    if not inlet.file.closed:
                        os.set_blocking(inlet.file.fileno(), False)
                        self._selector.register(inlet.file.fileno(), selectors.EVENT_WRITE, inlet)
                        busy.add(inlet)
                for inlet in (ready | woken) & busy:
                    descriptor = inlet.file.fileno()
                    if not _write_some(self._feeder, inlet):
                        with self._feeder.lock:
                            if self._feeder.rest(inlet):
                                self._selector.unregister(descriptor)
                                busy.remove(inlet)
