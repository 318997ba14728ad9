"""The input that one rank has yet to read."""

import io
from collections import deque

from rankpump._util.spool import SpooledBytes

PIECE_SIZE = 64 << 10


class Backlog:
    """The input that one rank has yet to read: the oldest in memory, the rest on disk."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[bytes | SpooledBytes] = deque()
        self._newest = bytearray()  # small writes gather here, so that the pieces stay few

    def add(self, data: bytes) -> bytes | None:
        """Returns the newest piece if this has completed one."""
        self.size += len(data)
        if self._newest or len(data) < PIECE_SIZE:
            self._newest += data
            if len(self._newest) < PIECE_SIZE:
                return None
            data, self._newest = bytes(self._newest), bytearray()
        self._pieces.append(data)
        return data

    def replace_newest(self, copy_on_disk: SpooledBytes) -> None:
        self._pieces[-1] = copy_on_disk

    def pop(self) -> bytes:
        """The oldest piece. It may have to read the disk."""
        if self._pieces:
            piece = self._pieces.popleft()
        else:
            piece, self._newest = bytes(self._newest), bytearray()
        self.size -= len(piece)
        return piece.take() if isinstance(piece, SpooledBytes) else piece

    def clear(self) -> None:
        self.size, self._newest = 0, bytearray()
        while self._pieces:
            if isinstance(piece := self._pieces.pop(), SpooledBytes):
                piece.release()


class RankInput:
    """One rank's stdin. Other threads may read `is_ending`, and whether the pipe is closed."""

    pipe: io.FileIO

    def __init__(self, number: int) -> None:
        self.number = number
        self.backlog = Backlog()
        self.is_ending = False  # EOF follows the backlog
