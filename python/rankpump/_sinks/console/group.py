"""Holds each rank's lines, on disk if need be, and shows them as one block when it has ended."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable

from rankpump._os.host import temporary_folder
from rankpump._sinks.console.arrange import Arrangement, Speaker
from rankpump._util.spool import Place, Spool

_IN_MEMORY = 8 << 20
_PIECE_SIZE = 64 << 10  # small, because a piece is copied several times on its way out

_Key = tuple[int, int]  # attempt and rank


class Group(Arrangement):
    def __init__(self, show: Callable[[str], None], disk_limit: int) -> None:
        super().__init__(show)
        self._disk_limit = disk_limit
        self._spool = Spool(temporary_folder(), disk_limit)
        self._recent: dict[_Key, deque[bytearray]] = defaultdict(deque)  # pieces of whole lines
        self._stored: dict[_Key, list[Place]] = defaultdict(list)  # older than the recent
        self._in_memory = 0

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        data = speaker.label(block, when).encode(errors="surrogatepass")
        pieces = self._recent[speaker.attempt, speaker.rank]
        if pieces and len(pieces[-1]) + len(data) <= _PIECE_SIZE:
            pieces[-1] += data
        else:
            pieces.append(bytearray(data))
        self._in_memory += len(data)
        self.held += len(data)
        if self._in_memory > _IN_MEMORY:
            for key in sorted(self._recent, key=lambda key: -sum(map(len, self._recent[key]))):
                if self._in_memory > _IN_MEMORY // 2:
                    self._store(key)

    def end_rank(self, speaker: Speaker) -> None:
        self._show_block((speaker.attempt, speaker.rank))

    def _store(self, key: _Key) -> None:
        """With no room on disk, the rank's block so far is shown early rather than lost."""
        pieces = self._recent[key]
        with contextlib.suppress(OSError):
            while pieces and self.held - self._in_memory < self._disk_limit:
                self._stored[key].append(self._spool.store(bytes(pieces[0])))
                self._in_memory -= len(pieces.popleft())
        if pieces:
            self._show_block(key)

    def _show_block(self, key: _Key) -> None:
        recent = self._recent.pop(key, ())
        self._in_memory -= sum(map(len, recent))
        pieces: list[Place | bytearray] = [*self._stored.pop(key, ()), *recent]
        for piece in pieces:
            self._show((piece.take() if isinstance(piece, Place) else piece).decode(errors="surrogatepass"))
            self.held -= len(piece)
