"""A pipe that wakes a thread from its selector. Unix only."""

import io
import os
import sys
import threading

assert sys.platform != "win32"


class WakeupPipe:
    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        os.set_blocking(write_end, False)
        self._read_end, self._write_end = io.FileIO(read_end, "r"), io.FileIO(write_end, "w")
        self._lock = threading.Lock()  # or `wake` could write to a descriptor that was just closed and reused

    def fileno(self) -> int:
        return self._read_end.fileno()

    def wake(self) -> None:
        """After `close` it does nothing."""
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
