"""`Capture`: keeps the exact bytes in memory."""

from rankpump._engine.interface import EVERYTHING
from rankpump._model.rank import Rank
from rankpump._results import only_number
from rankpump._sinks.base import BaseSink, Outlet, Size
from rankpump._sinks.selection import Ranks, Streams
from rankpump._state.attempt import Attempt
from rankpump._state.rank_state import STREAMS, StreamState
from rankpump._state.table import AttemptReplaced
from rankpump._util import checks


class Capture(BaseSink):
    """Keeps each stream's exact bytes in memory. With a `limit`, it keeps only that many of each stream's last bytes.

    Ask for a rank by its number, its label or its `Rank`. For a rank that still runs, call `flush()` on the pump first,
    to get all that it has written so far. In a job, the output of each attempt follows that of the one before.
    """

    __module__ = "rankpump"

    def __init__(self, limit: Size | None = None, *, ranks: Ranks = None, streams: Streams = None) -> None:
        super().__init__(ranks, streams)
        # It needs no queue: the engine keeps the present attempt's bytes, as it does for a receipt's tail.
        self._bytes_to_keep = EVERYTHING if limit is None else min(checks.size("limit", limit, 0), EVERYTHING)
        self._earlier: dict[tuple[int, str], bytes] = {}  # from a job's earlier attempts, by rank and stream

    def stdout(self, rank: int | str | Rank) -> bytes:
        """What has been read from the rank's stdout so far."""
        return self._read(rank, "stdout")

    def stderr(self, rank: int | str | Rank) -> bytes:
        """What has been read from the rank's stderr so far."""
        return self._read(rank, "stderr")

    def _open(self) -> Outlet:
        self._pump.events.subscribe(AttemptReplaced, lambda event: self._keep_bytes_of(event.earlier))
        return Outlet(self._choice, self._have_engine_keep)

    def _have_engine_keep(self, stream: StreamState) -> None:
        stream.kept_for_sinks = max(stream.kept_for_sinks, self._bytes_to_keep)

    def _read(self, rank: int | str | Rank, stream: str) -> bytes:
        return self._pump.loop.call(lambda: self._bytes_until(self._pump.table.attempt, self._number_of(rank), stream))

    def _number_of(self, rank: int | str | Rank) -> int:
        """Looks a rank up, on the loop. Raises `KeyError` for a forgotten one, or a label that is not one rank's."""
        if isinstance(rank, str):
            return only_number(rank, self._pump.table.attempt.numbers_of(rank))
        if isinstance(rank, Rank) and not self._pump.table.attempt.has(rank):
            raise KeyError(f"{rank!r} has been forgotten, or is not this capture's")
        return rank.number if isinstance(rank, Rank) else rank

    def _bytes_until(self, attempt: Attempt, number: int, stream: str) -> bytes:
        rank = attempt.ranks.get(number)
        is_present = rank and self._choice.has_rank(number, rank.label)
        if not is_present and (number, stream) not in self._earlier:
            raise KeyError(f"this capture has no rank {number!r}")
        data = self._earlier.get((number, stream), b"")
        if rank and is_present and stream in self._choice.streams and stream in rank.streams:
            data += rank.streams[stream].inspect(self._bytes_to_keep)[2]
        return data[max(0, len(data) - self._bytes_to_keep) :]

    def _keep_bytes_of(self, earlier: Attempt) -> None:
        for number, rank in earlier.ranks.items():
            for stream in STREAMS if self._choice.has_rank(number, rank.label) else ():
                self._earlier[number, stream] = self._bytes_until(earlier, number, stream)
