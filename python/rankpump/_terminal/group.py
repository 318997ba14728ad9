"""Holds each rank's lines, on disk if need be, and shows them as one block when it has ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from rankpump._engine import temporary_folder
from rankpump._spool import Place, Spool
from rankpump._terminal.arrange import Arrangement, Speaker

_IN_MEMORY = 8 << 20

_Key = tuple[int, int]  # attempt and rank


class Group(Arrangement):
    def __init__(self, show: Callable[[str], None], disk_limit: int) -> None:
        super().__init__(show)
        self._disk_limit = disk_limit
        self._spool = Spool(temporary_folder(), disk_limit)
        self._recent: dict[_Key, bytearray] = defaultdict(bytearray)
        self._stored: dict[_Key, list[Place]] = defaultdict(list)  # older than the recent
        self._in_memory = 0

    def add(self, speaker: Speaker, block: str, when: float) -> None:
        data = speaker.label(block, when).encode(errors="surrogatepass")
        self._recent[speaker.attempt, speaker.rank] += data
        self._in_memory += len(data)
        self.held += len(data)
        if self._in_memory > _IN_MEMORY:
            for key in sorted(self._recent, key=lambda key: -len(self._recent[key])):
                if self._in_memory > _IN_MEMORY // 2:
                    self._store(key)

    def end_rank(self, speaker: Speaker) -> None:
        self._show_block((speaker.attempt, speaker.rank))

    def _store(self, key: _Key) -> None:
        """With no room on disk, the rank's block so far is shown early rather than lost."""
        try:
            if self.held - self._in_memory < self._disk_limit:
                self._stored[key].append(self._spool.store(bytes(self._recent[key])))
                self._in_memory -= len(self._recent.pop(key))
                return
        except OSError:
            pass
        self._show_block(key)

    def _show_block(self, key: _Key) -> None:
        recent = bytes(self._recent.pop(key, b""))
        self._in_memory -= len(recent)
        for piece in [*self._stored.pop(key, ()), recent]:
            self._show((piece if isinstance(piece, bytes) else piece.read()).decode(errors="surrogatepass"))
            self.held -= len(piece)
