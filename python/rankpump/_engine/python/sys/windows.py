"""The system calls of Windows."""

import os
import sys

assert sys.platform == "win32"

import _winapi
import msvcrt

from rankpump._os.windows import cancel_io

_READ_SIZE = 64 << 10


def adopt(file: int) -> int:
    return msvcrt.open_osfhandle(file, os.O_NOINHERIT)


def blocks_on_reader(descriptor: int) -> bool:
    """Says whether a write returns only when a reader has made room for all of it."""
    return _winapi.GetFileType(msvcrt.get_osfhandle(descriptor)) == _winapi.FILE_TYPE_PIPE


def write_once(descriptor: int, parts: list[memoryview]) -> int:
    """Makes one write. `os.write` may translate newlines, and calls a pipe with no reader an invalid argument."""
    return _winapi.WriteFile(msvcrt.get_osfhandle(descriptor), b"".join(parts))[0]


class BlockingPipe:
    """A synchronous pipe, which is the only kind that `CreatePipe` makes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._handle = msvcrt.get_osfhandle(descriptor)

    def read(self) -> bytes | None:
        """Waits for bytes. It returns None when it is cancelled, or when the writer has written no bytes."""
        try:
            return _winapi.ReadFile(self._handle, _READ_SIZE)[0] or None
        except BrokenPipeError:
            return b""
        except OSError as error:
            if error.winerror == _winapi.ERROR_OPERATION_ABORTED:
                return None
            raise

    def read_if_ready(self) -> bytes | None:
        """Reads without waiting. No other thread may be reading the pipe, or the peek would wait for that."""
        try:
            while _winapi.PeekNamedPipe(self._handle)[0]:
                if (data := self.read()) is not None:
                    return data
        except BrokenPipeError:
            return b""
        return None

    def cancel(self) -> None:
        cancel_io(self._handle)

    def close(self) -> None:
        os.close(self._descriptor)
