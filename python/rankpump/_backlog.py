"""The input that one rank has yet to read: the oldest in memory, the rest on disk."""

from __future__ import annotations

from collections import deque

from rankpump._spool import Place

LIMIT = 1 << 30
IN_MEMORY = 1 << 20
PIECE_SIZE = 64 << 10


class Backlog:
    """Its user brings the lock."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[bytes | Place] = deque()
        self._newest = bytearray()  # small writes gather here, so that the pieces stay few

    def gather(self, data: bytes) -> bytes | None:
        """Adds a small write. Returns a piece to `append` when enough has gathered."""
        self._newest += data
        self.size += len(data)
        return self.seal() if len(self._newest) >= PIECE_SIZE else None

    def seal(self) -> bytes:
        piece, self._newest = bytes(self._newest), bytearray()
        self.size -= len(piece)
        return piece

    def append(self, piece: bytes | Place) -> None:
        if size := len(piece):
            self._pieces.append(piece)
            self.size += size

    def pop(self) -> bytes | Place:
        if not self._pieces:
            return self.seal()
        self.size -= len(self._pieces[0])
        return self._pieces.popleft()
