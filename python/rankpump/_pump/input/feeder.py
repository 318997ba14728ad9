"""Writes the ranks' input to their pipes. Each has a backlog, so one that does not read holds nobody up.

All of this runs on the stdin thread.
"""

import io
from collections.abc import Callable

from rankpump._os.host import temporary_folder
from rankpump._os.pipe_writers import PipeWriters
from rankpump._pump.input import backlog
from rankpump._pump.input.backlog import PIECE_SIZE, RankInput
from rankpump._pump.notices import Warn
from rankpump._util.spool import Place, Spool


class Feeder:
    def __init__(self, writers: PipeWriters, warn: Warn, on_closed: Callable[[RankInput], None]) -> None:
        self._writers, self._warn, self._on_closed = writers, warn, on_closed
        self._open: dict[io.FileIO, RankInput] = {}
        self._writing: set[RankInput] = set()  # those with a write under way
        self._spool = Spool(temporary_folder(), backlog.LIMIT)
        self._is_at_eof = False  # a rank that comes now gets EOF at once

    def open(self, rank: RankInput, head: bytes) -> None:
        self._open[rank.pipe] = rank
        rank.backlog.add(head)
        rank.is_ending = self._is_at_eof
        self._write_next(rank)

    def send(self, data: bytes, to: RankInput | None = None) -> None:
        """Without `to`, to every rank."""
        for start in range(0, len(data), PIECE_SIZE):
            piece = data[start : start + PIECE_SIZE]
            stored: dict[bytes, Place] = {}  # ranks that are behind share one copy on disk
            for rank in self._chosen(to):
                if not rank.is_ending:
                    self._queue(rank, piece, stored)
            for place in stored.values():
                place.release()
            if start + PIECE_SIZE < len(data):  # ranks that read are served meanwhile, so less goes to disk
                self.handle_finished_writes(0)

    def end(self, only: RankInput | None = None, later_ranks_too: bool = False) -> None:
        self._is_at_eof |= later_ranks_too
        if only:
            only.is_ending = True
        for rank in self._chosen(only):
            rank.is_ending = True
            self._write_next(rank)

    def close(self, only: RankInput | None = None) -> None:
        """Closes the pipe now, and drops the backlog."""
        for rank in self._chosen(only):
            del self._open[rank.pipe]
            self._writing.discard(rank)
            self._writers.cancel(rank.pipe)
            rank.backlog.clear()
            rank.pipe.close()
            rank.is_closed = True
            self._on_closed(rank)

    def has_hungry_rank(self) -> bool:
        return any(not rank.is_ending and rank.backlog.size < backlog.IN_MEMORY // 2 for rank in self._open.values())

    def handle_finished_writes(self, timeout: float | None) -> None:
        for pipe, is_still_read in self._writers.wait(timeout):
            if rank := self._open.get(pipe):
                self._writing.discard(rank)
                if is_still_read:
                    self._write_next(rank)
                else:
                    self.close(rank)

    def _chosen(self, only: RankInput | None) -> list[RankInput]:
        if only:
            return [] if only.is_closed else [only]
        return list(self._open.values())

    def _queue(self, rank: RankInput, data: bytes, stored: dict[bytes, Place]) -> None:
        piece = rank.backlog.add(data)
        if piece and (older := rank.backlog.size - len(piece)) > backlog.IN_MEMORY:
            try:
                if older > backlog.LIMIT:
                    raise OSError(f"it has left {older:,} bytes unread")
                if piece not in stored:
                    stored[piece] = self._spool.store(piece)
            except OSError as error:
                self._warn(f"closed the stdin of rank {rank.number}, and dropped its backlog: {error}")
                self.close(rank)
                return
            rank.backlog.replace_newest(stored[piece].copy())
        self._write_next(rank)

    def _write_next(self, rank: RankInput) -> None:
        if rank in self._writing:
            return
        try:
            piece = rank.backlog.pop()
        except OSError as error:
            self._warn(f"closed the stdin of rank {rank.number}, whose backlog cannot be read: {error}")
            self.close(rank)
            return
        if piece:
            self._writing.add(rank)
            self._writers.begin(rank.pipe, piece)
        elif rank.is_ending:
            self.close(rank)
