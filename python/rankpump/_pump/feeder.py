"""The thread that writes the ranks' backlogs of input to their stdin."""

import io
from collections.abc import Callable

from rankpump._os import threads
from rankpump._os.host import temporary_folder
from rankpump._os.interruptible import PipeWriters
from rankpump._state.loop import Loop
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_input import PIECE_SIZE, RankInput
from rankpump._util.spool import Spool, SpooledBytes

LIMIT = 1 << 30
IN_MEMORY = 1 << 20


class Feeder:
    """Writes the ranks' input, on the stdin thread. A rank that does not read holds no other up."""

    def __init__(self, pump_loop: PumpLoop) -> None:
        self._writers, self.pump_loop = PipeWriters(), pump_loop
        self.loop = Loop(self.handle_finished_writes, self._writers.wake)
        self.ranks: dict[io.FileIO, RankInput] = {}  # those whose pipe is open
        self._writing: set[RankInput] = set()  # those with a write under way
        self._spool = Spool(temporary_folder(), LIMIT)
        self._is_at_eof = False  # a rank that comes now gets EOF at once
        self.start_thread("stdin", self._serve, self._writers.close)

    def start_thread(self, name: str, work: Callable[[], None], undo: Callable[[], None]) -> None:
        try:
            self.pump_loop.start_helper(name, work)
        except RuntimeError:  # no thread could start
            undo()
            raise

    def _serve(self) -> None:
        threads.block_io_signals()
        self.loop.serve()
        self.close()
        self._writers.close()
        self.loop.check()

    def open(self, rank: RankInput, head: bytes) -> None:
        self.ranks[rank.pipe] = rank
        rank.backlog.add(head)
        rank.is_ending = self._is_at_eof
        self._write_next(rank)

    def send(self, data: bytes, to: RankInput | None = None) -> None:
        """Queues input for one rank, or without `to` for every rank."""
        for start in range(0, len(data), PIECE_SIZE):
            piece = data[start : start + PIECE_SIZE]
            stored: dict[bytes, SpooledBytes] = {}  # ranks that are behind share one copy on disk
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

    def withdraw_eof(self) -> None:
        self._is_at_eof = False

    def close(self, only: RankInput | None = None) -> None:
        """Closes the pipe now, and drops the backlog."""
        for rank in self._chosen(only):
            del self.ranks[rank.pipe]
            self._writing.discard(rank)
            self._writers.cancel(rank.pipe)
            rank.backlog.clear()
            rank.pipe.close()
            self.pump_loop.wake()

    def has_hungry_rank(self) -> bool:
        return any(not rank.is_ending and rank.backlog.size < IN_MEMORY // 2 for rank in self.ranks.values())

    def handle_finished_writes(self, timeout: float | None) -> None:
        for pipe, is_still_read in self._writers.wait(timeout):
            if rank := self.ranks.get(pipe):
                self._writing.discard(rank)
                if is_still_read:
                    self._write_next(rank)
                else:
                    self.close(rank)

    def _chosen(self, only: RankInput | None) -> list[RankInput]:
        if only:
            return [] if only.pipe.closed else [only]
        return list(self.ranks.values())

    def _queue(self, rank: RankInput, data: bytes, stored: dict[bytes, SpooledBytes]) -> None:
        piece = rank.backlog.add(data)
        if piece and (older := rank.backlog.size - len(piece)) > IN_MEMORY:
            try:
                if older > LIMIT:
                    raise OSError(f"it has left {older:,} bytes unread")
                if piece not in stored:
                    stored[piece] = self._spool.store(piece)
            except OSError as error:
                self.pump_loop.warn(f"closed the stdin of rank {rank.number}, and dropped its backlog: {error}")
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
            self.pump_loop.warn(f"closed the stdin of rank {rank.number}, whose backlog cannot be read: {error}")
            self.close(rank)
            return
        if piece:
            self._writing.add(rank)
            self._writers.begin(rank.pipe, piece)
        elif rank.is_ending:
            self.close(rank)
