"""`Capture`: keeps the exact bytes in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rankpump._engine.interface import EVERYTHING
from rankpump._sinks.base import BaseSink, Ranks, Texts
from rankpump._util import checks

if TYPE_CHECKING:
    from rankpump._pump.table import RankState, Stream


class Capture(BaseSink):
    """Keeps each stream's bytes, or with a `limit` its last bytes. A job's attempts follow each other."""

    __module__ = "rankpump"

    def __init__(self, limit: int | None = None, *, ranks: Ranks = None, streams: Texts = None) -> None:
        super().__init__(ranks, streams)
        self._limit = EVERYTHING if limit is None else min(checks.whole_number("limit", limit), EVERYTHING)
        self._members: dict[int, RankState] = {}  # the engine keeps their bytes, as it does for a receipt's tail
        self._earlier: dict[tuple[int, str], bytes] = {}

    def stdout(self, rank: int) -> bytes:
        """What has been read from the rank's stdout so far."""
        return self._read(rank, "stdout")

    def stderr(self, rank: int) -> bytes:
        """What has been read from the rank's stderr so far."""
        return self._read(rank, "stderr")

    def _read(self, rank: int, name: str) -> bytes:
        rank = getattr(rank, "number", rank)
        with self._bound().monitor.lock:
            if rank not in self._members and (rank, name) not in self._earlier:
                raise KeyError(f"this capture has no rank {rank!r}")
            data = self._earlier.get((rank, name), b"")
            if rank in self._members and name in self._streams and (stream := self._members[rank].streams.get(name)):
                data += stream.inspect(self._limit)[2]
            return data[max(0, len(data) - self._limit) :]

    def _route(self, stream: Stream) -> None:
        stream.keep = max(stream.keep, self._limit)

    def _added(self, member: RankState) -> None:
        if self._selects_rank(member.number):
            self._members[member.number] = member

    def _begin_attempt(self) -> None:
        self._earlier.update(
            {(rank, name): self._read(rank, name) for rank in self._members for name in ("stdout", "stderr")}
        )
        self._members.clear()
