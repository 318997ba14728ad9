"""Reads a descriptor that we must leave as it is, such as our stdin, in a way that another thread can cancel."""

from __future__ import annotations

import errno
import os
import sys

from rankpump._util import threads
from rankpump._util.parker import Parker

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
        """False once it is cancelled."""
        if not self._is_cancelled:
            self._parker.park(seconds)
        return not self._is_cancelled


if sys.platform == "win32":
    import _winapi
    import msvcrt

    from rankpump._os import windows

    class CancellableReader(_Cancellable):
        """It looks before it reads. A pending read would block all else that touches stdin, even `import numpy`."""

        def read(self) -> bytes:
            """No bytes means EOF, or that it was cancelled."""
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

else:
    import select

    from rankpump._os.wakeup_pipe import WakeupPipe

    class CancellableReader(_Cancellable):
        def __init__(self, descriptor: int) -> None:
            super().__init__(descriptor)
            self._wakeup = WakeupPipe()
            self._poll = select.poll()  # epoll refuses files and the null device
            self._poll.register(descriptor, select.POLLIN)
            self._poll.register(self._wakeup, select.POLLIN)

        def read(self) -> bytes:
            """No bytes means EOF, or that it was cancelled."""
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
