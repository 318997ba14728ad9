"""Writes to many pipes, so that a full one holds up no other. One thread uses it; only `wake` is for others.

| Call | Does |
|---|---|
| `begin(pipe, data)` | Starts a write. A pipe has at most one at a time. |
| `wait(timeout)` | Returns the pipes whose writes are over, each with False if its reader has gone. |
| `cancel(pipe)` | Gives up on the pipe's write, if it has one. The pipe may then be closed. |
| `wake()` | Makes the present or the next `wait` return. |
"""

import io
import sys

Finished = list[tuple[io.FileIO, bool]]

if sys.platform == "win32":
    import msvcrt
    import threading

    from rankpump._os import windows
    from rankpump._util import threads
    from rankpump._util.parker import Parker

    class PipeWriters:
        """Writes to a pipe always block on Windows, so each gets a thread."""

        def __init__(self) -> None:
            self._threads: dict[io.FileIO, threading.Thread] = {}
            self._outcomes: dict[io.FileIO, bool] = {}
            self._parker = Parker()

        def begin(self, pipe: io.FileIO, data: bytes) -> None:
            self._threads[pipe] = threads.start("write-stdin", lambda: self._write(pipe, memoryview(data)))

        def wait(self, timeout: float | None) -> Finished:
            self._parker.park(timeout)
            finished = [(pipe, self._outcomes.pop(pipe)) for pipe in self._outcomes.copy()]
            for pipe, _ in finished:
                self._threads.pop(pipe).join()
            return finished

        def cancel(self, pipe: io.FileIO) -> None:
            thread = self._threads.pop(pipe, None)
            while thread and thread.is_alive():  # a cancel that comes just before the write is lost
                windows.cancel_io(msvcrt.get_osfhandle(pipe.fileno()))
                thread.join(0.005)
            self._outcomes.pop(pipe, None)

        def wake(self) -> None:
            self._parker.unpark()

        def close(self) -> None:
            pass

        def _write(self, pipe: io.FileIO, rest: memoryview) -> None:
            try:
                while rest:
                    rest = rest[pipe.write(rest) :]
            except OSError:
                pass
            self._outcomes[pipe] = not rest
            self.wake()

else:
    import os
    import selectors

    from rankpump._os.wakeup_pipe import WakeupPipe

    class PipeWriters:
        def __init__(self) -> None:
            self._unsent: dict[io.FileIO, memoryview] = {}  # for the pipes that are full
            self._finished: Finished = []
            self._wakeup = WakeupPipe()
            self._selector = selectors.PollSelector()
            self._selector.register(self._wakeup, selectors.EVENT_READ)

        def begin(self, pipe: io.FileIO, data: bytes) -> None:
            os.set_blocking(pipe.fileno(), False)
            self._write(pipe, memoryview(data))

        def wait(self, timeout: float | None) -> Finished:
            for key, _ in self._selector.select(0 if self._finished else timeout):
                if pipe := key.data:
                    self._selector.unregister(pipe)
                    self._write(pipe, self._unsent.pop(pipe))
                else:
                    self._wakeup.clear()
            finished, self._finished = self._finished, []
            return finished

        def cancel(self, pipe: io.FileIO) -> None:
            if self._unsent.pop(pipe, None):
                self._selector.unregister(pipe)

        def wake(self) -> None:
            self._wakeup.wake()

        def close(self) -> None:
            self._wakeup.close()

        def _write(self, pipe: io.FileIO, data: memoryview) -> None:
            try:
                rest = data[pipe.write(data) or 0 :]
            except OSError:
                self._finished.append((pipe, False))
                return
            if rest:
                self._unsent[pipe] = rest
                self._selector.register(pipe, selectors.EVENT_WRITE, pipe)
            else:
                self._finished.append((pipe, True))
