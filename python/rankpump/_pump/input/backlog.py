"""The input that one rank has yet to read: the oldest in memory, the rest on disk."""

from __future__ import annotations

from collections import deque

from rankpump._util.spool import Place

LIMIT = 1 << 30
IN_MEMORY = 1 << 20
PIECE_SIZE = 64 << 10


class Backlog:
    """Its user brings the lock. A signal can break in at any call, so none comes between changes that go together."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[bytes | Place] = deque()
        self._newest = bytearray()  # small writes gather here, so that the pieces stay few

    def add(self, data: bytes) -> bytes | None:
        """Returns the newest piece if this has completed one."""
        size = len(data)
        if size >= PIECE_SIZE and not self._newest:
            self._pieces += (data,)
            self.size += size
            return data
        self._newest += data
        self.size += size
        return self._seal() if len(self._newest) >= PIECE_SIZE else None

    def swap(self, piece: bytes, place: Place) -> None:
        """Puts the copy on disk for the newest piece, unless that has gone meanwhile."""
        copy = place.copy()
        if self._pieces and self._pieces[-1] is piece:
            self._pieces[-1] = copy
        else:
            copy.release()

    def pop(self) -> bytes | Place:
        if not (self._pieces or self._seal()):
            return b""
        self.size -= len(self._pieces[0])
        return self._pieces.popleft()

    def clear(self) -> None:
        self.size, self._newest = 0, bytearray()
        while self._pieces:
            if isinstance(piece := self._pieces.pop(), Place):
                piece.release()

    def _seal(self) -> bytes:
        if piece := b"" + self._newest:
            self._pieces += (piece,)
            del self._newest[:]
        return piece
