"""A pipe that wakes a thread from its selector. Unix only."""

from __future__ import annotations

import io
import os
import sys

assert sys.platform != "win32"


class WakeupPipe:
    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        os.set_blocking(write_end, False)
        self._read_end, self._write_end = io.FileIO(read_end, "r"), io.FileIO(write_end, "w")

    def fileno(self) -> int:
        return self._read_end.fileno()

    def wake(self) -> None:
        if not self._write_end.closed:
            self._write_end.write(b"!")

    def clear(self) -> bool:
        """Says whether it had rung."""
        return bool(self._read_end.read(4096))

    def close(self) -> None:
        self._write_end.close()
        self._read_end.close()
