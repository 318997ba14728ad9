"""Reads a descriptor that we must leave as it is, such as our stdin, in a way that another thread can cancel."""

from __future__ import annotations

import errno
import os
import sys
import threading

from rankpump import _threads

_READ_SIZE = 64 << 10
_BACKGROUND_CHECK = 0.2


class _Tap:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._cancelled = threading.Event()
        self._lock = threading.Lock()  # keeps `cancel` off what `close` is freeing

    def pause(self, seconds: float) -> bool:
        """False once it is cancelled."""
        return not self._cancelled.wait(seconds)


if sys.platform == "win32":
    import msvcrt
    import time

    from rankpump import _windows

    class Tap(_Tap):
        _reading = False

        def read(self) -> bytes:
            """No bytes means EOF, or that it was cancelled."""
            self._reading = True
            try:
                if self._cancelled.is_set():
                    return b""
                if _windows.console_mode(self._descriptor) is not None:
                    with open(self._descriptor, "rb", buffering=0, closefd=False) as console:  # it gives UTF-8
                        return console.read(4096)
                return _windows.read(msvcrt.get_osfhandle(self._descriptor), _READ_SIZE)
            except OSError as error:
                if self._cancelled.is_set() or error.errno == errno.EPIPE:
                    return b""
                raise
            finally:
                self._reading = False

        def cancel(self) -> None:
            self._cancelled.set()
            # A cancel that comes just before the read is lost, so it is repeated.
            for _ in range(200):
                with self._lock:
                    if not self._reading:
                        return
                    _windows.cancel_io(msvcrt.get_osfhandle(self._descriptor))
                time.sleep(0.001)

        def close(self) -> None:
            with self._lock:
                self._cancelled.set()

else:
    import selectors

    from rankpump._bell import Bell

    class Tap(_Tap):
        def __init__(self, descriptor: int) -> None:
            super().__init__(descriptor)
            self._bell = Bell()
            # epoll refuses files and the null device, and on macOS only select takes a terminal.
            self._selector = selectors.SelectSelector() if sys.platform == "darwin" else selectors.PollSelector()
            self._selector.register(descriptor, selectors.EVENT_READ)
            self._selector.register(self._bell, selectors.EVENT_READ)

        def read(self) -> bytes:
            """No bytes means EOF, or that it was cancelled."""
            _threads.block_io_signals()
            while self._selector.select() and not self._cancelled.is_set():
                try:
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
            with self._lock:
                self._cancelled.set()
                self._bell.ring()

        def close(self) -> None:
            with self._lock:
                self._bell.close()
