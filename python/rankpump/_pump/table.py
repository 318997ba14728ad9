"""The facade's records of a rank, its streams and an attempt. The pump's lock guards them all."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankpump._results.rank_result import TAIL_SIZE, RankResult, Receipt
from rankpump._results.result import Result
from rankpump._sinks.facts import RankFacts, StreamFacts

if TYPE_CHECKING:
    from rankpump._engine.interface import Engine
    from rankpump._os.followed_file import FollowedFile
    from rankpump._os.process import ProcessControl
    from rankpump._pump.input.feeder import Inlet
    from rankpump._results.rank import Rank
    from rankpump._results.sink import Sink


class Stream:
    facts: StreamFacts
    __slots__ = ("_engine", "_final", "facts", "followed", "keep", "key", "log", "member", "name", "reason")

    def __init__(self, engine: Engine, key: int, member: RankState, name: str) -> None:
        self.key = key  # the engine's number for it, and the tag of its routes
        self.member = member
        self.name = name
        self.keep = TAIL_SIZE
        self.log: str | None = None
        self.followed: FollowedFile | None = None
        self.reason: str | None = None
        self._engine = engine
        self._final = (0, 0.0, b"")  # once it has ended: bytes read, when the last came, and those kept

    def end(self, reason: str) -> None:
        bytes_read, idle, kept = self._engine.receipt(self.key, self.keep, True)
        self.reason, self._final = reason, (bytes_read, time.monotonic() - idle, kept)

    def inspect(self, limit: int) -> tuple[int, float, bytes]:
        """Bytes read, seconds since the last, and the last `limit`."""
        if self.reason is None:
            return self._engine.receipt(self.key, limit, False)
        bytes_read, last_read, kept = self._final
        return bytes_read, time.monotonic() - last_read, kept[max(0, len(kept) - limit) :]

    def receipt(self) -> Receipt:
        bytes_read, idle, tail = self.inspect(TAIL_SIZE)
        return Receipt(bytes_read=bytes_read, tail=tail, idle=idle, reason=self.reason)


class RankState:
    """A rank as the pump knows it. `rank` is what its user gets."""

    rank: Rank

    def __init__(self, attempt: Attempt, number: int, label: str | None, key: int) -> None:
        self.attempt = attempt
        self.key = key  # the engine's number for its process and its stdout; its stderr has the next
        self.number = self.local_rank = number
        self.label = str(number) if label is None else label
        self.host: str | None = None
        self.control: ProcessControl | None = None
        self.streams: dict[str, Stream] = {}
        self.inlet: Inlet | None = None
        self.finish_files: Callable[[str], None] | None = None
        """Ends followed files, for the given reason, once what they now hold is read."""
        self.cleanups: list[Callable[[], object]] = []
        """Run when it has ended."""
        self.returncode: int | None = None
        self.exit_order: int | None = None
        self.has_stdin = self.stopped = False
        self.holds = 0  # how many sinks must still see its output before it counts as ended
        self.ended = False

    @property
    def is_running(self) -> bool:
        return self.returncode is None if self.control else not self.ended

    def facts(self) -> RankFacts:
        pid = self.control.process.pid if self.control else None
        place = self.local_rank, self.host, self.attempt.number
        return RankFacts(self.number, self.label, *place, pid, self.has_stdin, self.rank)

    def result(self) -> RankResult:
        stdout, stderr = self.streams.get("stdout"), self.streams.get("stderr")
        return RankResult(
            rank=self.number,
            label=self.label,
            host=self.host,
            returncode=self.returncode,
            stopped=self.stopped,
            stdout=stdout and stdout.receipt(),
            stderr=stderr and stderr.receipt(),
            _command=self.control.args if self.control else "",
            _exit_order=self.exit_order or 0,
            _running=self.is_running,
            _logs={name: stream.log for name, stream in self.streams.items() if stream.log},
            _remark=self.control.remark if self.control else "",
        )


class Attempt:
    """One set of ranks. A pump has one; a job has a new one after each `reconfigure`."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.members: dict[int, RankState] = {}
        self.ended: list[RankState] = []  # in order
        self.timed_out = False
        self.has_all_ranks = False  # a job has started them
        self.is_retired = False  # a job has begun to replace it
        self._claimed: set[int] = set()
        self._next_number = 0

    def claim(self, number: int | None) -> int:
        if number is None:
            while self._next_number in self._claimed:
                self._next_number += 1
            number = self._next_number
        elif number in self._claimed:
            raise ValueError(f"rank {number} has been added already")
        self._claimed.add(number)
        return number

    def unclaim(self, number: int) -> None:
        self._claimed.discard(number)
        self._next_number = min(self._next_number, number)

    def blamed(self) -> RankState | None:
        failed = (member for member in self.members.values() if member.returncode)
        return min(failed, key=lambda member: (member.stopped, member.exit_order or 0), default=None)

    def result(self, lost: dict[Sink, int]) -> Result:
        members, blamed = self.members.values(), self.blamed()
        ranks = {number: self.members[number].result() for number in sorted(self.members)}
        return Result(
            returncode=blamed.returncode if blamed else None if any(member.is_running for member in members) else 0,
            timed_out=self.timed_out,
            complete=not lost and all(s.reason == "eof" for member in members for s in member.streams.values()),
            lost=lost,
            _ranks=ranks,
            _blamed=blamed and ranks[blamed.number],
        )
