"""Input for the ranks. It is queued for each, so that one which does not read holds nobody up."""

from __future__ import annotations

import io
import sys
import threading
from typing import IO, TYPE_CHECKING, Any

from rankpump._os.host import temporary_folder
from rankpump._pump.input import backlog
from rankpump._pump.input.backlog import IN_MEMORY, PIECE_SIZE, Backlog
from rankpump._pump.input.writers import Writers
from rankpump._results.errors import StateError
from rankpump._util.locks import Lock, is_held_here
from rankpump._util.spool import Place, Spool

if TYPE_CHECKING:
    from rankpump._pump.input.forwarder import Forwarder
    from rankpump._pump.notices import Notices
    from rankpump._pump.table import RankState


class Inlet:
    """One rank's stdin."""

    def __init__(self, number: int, descriptor: int) -> None:
        self.number = number
        self.file = io.FileIO(descriptor, "w")
        self.backlog = Backlog()
        self.is_ending = False  # EOF follows the backlog
        self.is_discarded = False  # it is closed without its backlog
        self.unsent = memoryview(b"")  # the writer's, and older than the backlog


class Feeder:
    def __init__(self, lock: Lock, notices: Notices) -> None:
        self.notices = notices
        self.lock = lock  # the pump's
        self.changed = threading.Condition(self.lock)
        self.closed = self.is_held = self.has_forwarded_all = False
        self._sending = Lock()  # held while a sender writes to disk, which `lock` never is
        self._open: dict[Inlet, None] = {}
        self._spool = Spool(temporary_folder(), backlog.LIMIT)
        self._writers = Writers(self)
        self._forwarder: Forwarder | None = None

    def open(self, member: RankState, descriptor: int, head: bytes) -> None:
        member.inlet = inlet = Inlet(member.number, descriptor)
        member.cleanups.append(lambda: self.discard(inlet))
        with self.lock:
            self._open[inlet] = None
            inlet.backlog.add(head)
            inlet.is_ending = self.has_forwarded_all
            self._wake([inlet])

    def inlets(self) -> list[Inlet]:
        with self.lock:
            return [inlet for inlet in self._open if not inlet.is_ending and not inlet.is_discarded]

    def send(self, inlets: list[Inlet], data: bytes | str) -> None:
        try:
            data = (
                data.encode() if isinstance(data, str) else data if isinstance(data, bytes) else bytes(memoryview(data))
            )
        except TypeError:
            raise TypeError(f"input must be bytes or text, not {data!r}") from None
        with self._turn():
            for start in range(0, len(data), PIECE_SIZE):
                piece = data[start : start + PIECE_SIZE]
                stored: dict[bytes, Place] = {}  # ranks that are behind share one copy on disk
                for inlet in inlets:
                    self._queue(inlet, piece, stored)
                for place in stored.values():
                    place.release()
                with self.lock:
                    self._wake(inlets)

    def end(self, inlets: list[Inlet]) -> None:
        with self._turn(), self.lock:
            for inlet in inlets:
                inlet.is_ending = True
            self._wake(inlets)

    def end_all(self) -> None:
        """Those that are ending too: Ctrl-C may have come before their writer was woken."""
        with self.lock:
            inlets = list(self._open)
        self.end(inlets)

    def discard(self, inlet: Inlet) -> None:
        with self.lock:
            inlet.is_discarded = True
            inlet.backlog.clear()
            self._wake([inlet])

    def forward(self, file: IO[Any] | int | None) -> None:
        from rankpump._pump.input.forwarder import Forwarder

        with self._turn():
            if self._forwarder:
                raise StateError("forward_stdin() has been called already")
            self._forwarder = Forwarder(self, sys.stdin if file is None else file)

    def hold(self, is_held: bool) -> None:
        """Pauses the forwarding."""
        with self.lock:
            self.is_held = is_held
            self.changed.notify_all()

    def is_forwarding(self) -> bool:
        return self._forwarder is not None

    def next_piece(self, inlet: Inlet) -> bool:
        """For the writers: refills `inlet.unsent`, and says whether there is anything to write."""
        if not inlet.unsent:
            with self.lock:
                piece = inlet.backlog.pop()
                self.changed.notify_all()
            inlet.unsent = memoryview(piece if isinstance(piece, bytes) else piece.take())
        return bool(inlet.unsent) and not inlet.is_discarded

    def rest(self, inlet: Inlet) -> bool:
        """For the writers, with `lock`: closes the inlet if it is due. False if more input has come meanwhile."""
        if inlet.backlog.size and not inlet.is_discarded:
            return False
        if inlet.is_ending or inlet.is_discarded:
            inlet.unsent = memoryview(b"")
            inlet.backlog.clear()
            inlet.file.close()
            self._open.pop(inlet, None)
        return True

    def close(self) -> None:
        with self.lock:
            self.closed = True
            for inlet in list(self._open):
                self.discard(inlet)
            self.changed.notify_all()
        if self._forwarder:
            self._forwarder.close()
        self._writers.close()
        with self.lock:
            for inlet in list(self._open):
                self.rest(inlet)

    def close_copies(self) -> None:
        """In a forked child: while it holds the pipes, the ranks get no EOF."""
        for inlet in list(self._open):
            inlet.file.close()

    def _turn(self) -> Lock:
        """A signal handler that has the pump's lock cannot wait for another sender, who needs that."""
        return self.lock if is_held_here(self.lock) else self._sending

    def _wake(self, inlets: list[Inlet]) -> None:
        self._writers.wake([inlet for inlet in inlets if inlet in self._open])
        self.changed.notify_all()

    def _queue(self, inlet: Inlet, data: bytes, stored: dict[bytes, Place]) -> None:
        with self.lock:
            if inlet.is_ending or inlet.is_discarded or not (piece := inlet.backlog.add(data)):
                return
            older = inlet.backlog.size - len(piece)
        if older <= IN_MEMORY:
            return
        try:
            if older > backlog.LIMIT:
                raise OSError(f"it has left {older:,} bytes unread")
            if piece not in stored:
                stored[piece] = self._spool.store(piece)
        except OSError as error:
            self.notices.warn(f"closed the stdin of rank {inlet.number}, and dropped its backlog: {error}")
            self.discard(inlet)
            return
        with self.lock:
            inlet.backlog.swap(piece, stored[piece])
