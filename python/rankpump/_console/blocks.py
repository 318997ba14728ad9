"""Holds each rank's labelled lines, on disk if need be, until they are shown as one block."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from rankpump._os.host import temporary_folder
from rankpump._util.spool import Spool, SpooledBytes

_IN_MEMORY = 8 << 20
_SMALL_PIECE = 16 << 10  # smaller ones are joined, so that the pieces stay few


class Blocks:
    def __init__(self, write: Callable[[bytes], None], disk_limit: int) -> None:
        self.held = 0
        self._write, self._disk_limit = write, disk_limit
        self._spool = Spool(temporary_folder(), disk_limit)
        self._recent: dict[Hashable, deque[bytes | bytearray]] = defaultdict(deque)  # pieces of whole lines
        self._stored: dict[Hashable, list[SpooledBytes]] = defaultdict(list)  # older than the recent
        self._in_memory = 0

    def add(self, rank: Hashable, data: bytes) -> None:
        pieces = self._recent[rank]
        if len(data) >= _SMALL_PIECE:
            pieces.append(data)
        elif pieces and isinstance(last := pieces[-1], bytearray) and len(last) < 4 * _SMALL_PIECE:
            last += data
        else:
            pieces.append(bytearray(data))
        self._in_memory += len(data)
        self.held += len(data)
        if self._in_memory > _IN_MEMORY:
            for largest in sorted(self._recent, key=lambda other: -sum(map(len, self._recent[other]))):
                if self._in_memory > _IN_MEMORY // 2:
                    self._store(largest)

    def show(self, rank: Hashable) -> None:
        recent = self._recent.pop(rank, ())
        self._in_memory -= sum(map(len, recent))
        pieces: list[SpooledBytes | bytes | bytearray] = [*self._stored.pop(rank, ()), *recent]
        for piece in pieces:
            self._write(piece.take() if isinstance(piece, SpooledBytes) else bytes(piece))
            self.held -= len(piece)

    def _store(self, rank: Hashable) -> None:
        """Moves a rank's lines to disk. If there is no room, they are shown early rather than lost."""
        pieces = self._recent[rank]
        with contextlib.suppress(OSError):
            while pieces and self.held - self._in_memory < self._disk_limit:
                self._stored[rank].append(self._spool.store(bytes(pieces[0])))
                self._in_memory -= len(pieces.popleft())
        if pieces:
            self.show(rank)
