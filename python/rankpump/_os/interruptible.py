"""Reads and writes that another thread can interrupt.

A `CancellableReader` reads a descriptor that we must leave blocking, such as our stdin.

`PipeWriters` writes to many pipes, so that a full one holds up no other. `begin` starts a pipe's one write, and
`cancel` gives up on it. `wait` returns the pipes whose writes are over, each with False if its reader has gone. One
thread makes all these calls; another may `wake` it.
"""

import contextlib
import errno
import io
import os
import select
import selectors
import stat
import sys
import threading
from typing import IO, Any

from rankpump._os import threads
from rankpump._os.files import plain_descriptor
from rankpump._os.threads import Parker

Finished = list[tuple[io.FileIO, bool]]

_READ_SIZE = 64 << 10
_BACKGROUND_CHECK = 0.2
_INPUT_CHECK = 0.005


class _Cancellable:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_cancelled = False
        self._parker = Parker()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._parker.unpark()

    def close(self) -> None:
        """Closes the descriptor, which it owns."""
        os.close(self._descriptor)

    def pause(self, seconds: float) -> bool:
        """Sleeps. It returns False once it is cancelled."""
        if not self._is_cancelled:
            self._parker.park(seconds)
        return not self._is_cancelled


if sys.platform == "win32":
    import _winapi
    import msvcrt

    from rankpump._os import windows

    class CancellableReader(_Cancellable):
        """Looks before it reads, since a pending read blocks all else that touches stdin, even `import numpy`."""

        def read(self) -> bytes:
            """Waits for bytes. It gives none at EOF, and when it is cancelled."""
            handle = msvcrt.get_osfhandle(self._descriptor)
            is_console = windows.console_mode(self._descriptor) is not None
            is_pipe = _winapi.GetFileType(handle) == _winapi.FILE_TYPE_PIPE
            try:
                while not self._is_cancelled:
                    if is_console:
                        if msvcrt.kbhit() and (line := windows.read_console(handle)):
                            return b"" if line.startswith("\x1a") else line.encode(errors="replace")
                    elif not is_pipe or _winapi.PeekNamedPipe(handle)[0]:
                        data: bytes = _winapi.ReadFile(handle, _READ_SIZE)[0]
                        if data or not is_pipe:  # a pipe's EOF is an error; no bytes mean that the writer wrote none
                            return data
                    self.pause(_INPUT_CHECK)
            except BrokenPipeError:
                pass
            return b""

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

    class WakeupPipe:
        """Wakes a thread from its selector."""

        def __init__(self) -> None:
            read_end, write_end = os.pipe()
            os.set_blocking(read_end, False)
            os.set_blocking(write_end, False)
            self._read_end, self._write_end = io.FileIO(read_end, "r"), io.FileIO(write_end, "w")
            self._lock = threading.Lock()  # or `wake` could write to a descriptor that was just closed and reused

        def fileno(self) -> int:
            return self._read_end.fileno()

        def wake(self) -> None:
            """Wakes the thread. After `close` it does nothing."""
            with self._lock:
                if not self._write_end.closed:
                    self._write_end.write(b"!")

        def clear(self) -> bool:
            """Says whether `wake` had been called."""
            return bool(self._read_end.read(4096))

        def close(self) -> None:
            with self._lock:
                self._write_end.close()
                self._read_end.close()

    class CancellableReader(_Cancellable):
        def __init__(self, descriptor: int) -> None:
            super().__init__(descriptor)
            self._wakeup = WakeupPipe()
            self._poll = select.poll()  # epoll refuses files and the null device
            self._poll.register(descriptor, select.POLLIN)
            self._poll.register(self._wakeup, select.POLLIN)

        def read(self) -> bytes:
            """Waits for bytes. It gives none at EOF, and when it is cancelled."""
            threads.block_io_signals()
            while not self._is_cancelled:
                try:
                    if self._wait() and not self._is_cancelled:
                        return os.read(self._descriptor, _READ_SIZE)
                except BlockingIOError:
                    continue
                except OSError as error:
                    if error.errno != errno.EIO:
                        raise
                    # With SIGTTIN blocked, this is how a terminal refuses a job in the background.
                    if not os.isatty(self._descriptor):
                        break
                    self.pause(_BACKGROUND_CHECK)
            return b""

        def cancel(self) -> None:
            super().cancel()
            self._wakeup.wake()

        def close(self) -> None:
            self._wakeup.close()
            super().close()

        def _wait(self) -> bool:
            """Says whether a read would return at once."""
            if sys.platform != "darwin":
                return bool(self._poll.poll())
            else:
                # On macOS only select can wait for a terminal, and only a read finds a named FIFO's EOF.
                if os.isatty(self._descriptor):
                    return bool(select.select([self._descriptor], [], [], _BACKGROUND_CHECK)[0])
                return bool(self._poll.poll(_BACKGROUND_CHECK * 1000)) or not os.get_blocking(self._descriptor)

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


def readable_descriptor(file: IO[Any]) -> int | None:
    """Gives a descriptor from which a `CancellableReader` gets the same bytes as the file would give."""
    if sys.platform == "win32" and file is sys.__stdin__:
        return file.fileno()  # a console's is not a plain file, but the reader knows how to read it
    return plain_descriptor(file)


def suits_engine(descriptor: int) -> bool:
    """Says whether an engine can read it. That makes it non-blocking, which a file ignores and our stdio forbids."""
    status = os.fstat(descriptor)
    if sys.platform == "win32":
        return stat.S_ISFIFO(status.st_mode)
    else:
        # On macOS, kqueue refuses a terminal, and never tells of a named FIFO's EOF.
        defeats_kqueue = sys.platform == "darwin" and (os.isatty(descriptor) or _is_named_fifo(status))
        is_stream = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode) or os.isatty(descriptor)
        return is_stream and not defeats_kqueue and not _is_our_stdio(status)


def reader_for(descriptor: int) -> CancellableReader:
    if sys.platform == "darwin" and _is_named_fifo(status := os.fstat(descriptor)) and not _is_our_stdio(status):
        os.set_blocking(descriptor, False)  # so that the reader can try a read now and then, to find the EOF
    return CancellableReader(descriptor)


def _is_our_stdio(status: os.stat_result) -> bool:
    for standard in range(3):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(standard)):
                return True
    return False


def _is_named_fifo(status: os.stat_result) -> bool:
    return stat.S_ISFIFO(status.st_mode) and status.st_nlink > 0
