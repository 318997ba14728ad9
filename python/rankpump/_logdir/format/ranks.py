"""A rank's evidence in its stored form, which both the record and result.json use."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from rankpump._diagnosis.diagnosis import examine
from rankpump._diagnosis.quoting import whole_last_lines
from rankpump._logdir.format.codec import Count, IfSet, Seconds, UnixTime
from rankpump._model.evidence import (
    SIGNALS_ON_EVERY_UNIX,
    SIGNALS_ON_LINUX,
    Ending,
    EndOfReading,
    Evidence,
    Fault,
    FinalError,
    Killer,
    PeerFailure,
    ReceiptData,
    Stack,
    StreamTail,
    Waiting,
    signal_behind,
)
from rankpump._state.rank_state import STREAMS

Trimmed = Mapping[tuple[int, str], int]
"""For one attempt, the bytes that a limit has cut from the logs, by rank and stream."""


class StoredReceipt(NamedTuple):
    bytes_read: Count
    idle: Seconds
    reason: str | None  # any text, since a later release may add reasons
    trimmed: IfSet[Count] = 0

    def receipt(self) -> ReceiptData:
        return ReceiptData(self.bytes_read, b"", self.idle, cast(EndOfReading | None, self.reason))


class StoredRank(NamedTuple):
    rank: Count
    label: str
    host: str | None
    returncode: int | None
    stopped: bool
    stdout: StoredReceipt | None
    stderr: StoredReceipt | None
    killed: IfSet[bool] = False
    exited: UnixTime | None = None
    signal: IfSet[str] = ""
    died: IfSet[bool] = False

    def receipts(self) -> dict[str, StoredReceipt]:
        return {name: receipt for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt}

    def with_signal_of_format_1(self, is_from_linux: bool) -> "StoredRank":
        """Adds the signal's name, which format 1 lacks. For an unknown system, only if all Unixes agree on it."""
        names = SIGNALS_ON_LINUX if is_from_linux else SIGNALS_ON_EVERY_UNIX
        return self._replace(signal=signal_behind(self.returncode, names))


class LastLines(NamedTuple):
    stdout: str = ""
    stderr: str = ""


class StoredEvidence(NamedTuple):
    """All that a report says of a rank, so that it needs no log. Damage here never keeps an exit from being read."""

    error: FinalError | None = None
    lines_after: Count = 0
    last_lines_after: tuple[str, ...] = ()
    peer: PeerFailure | None = None
    peer_words: str = ""
    old_error: str = ""
    killer: Killer | None = None
    remark: str = ""
    last_lines: LastLines = LastLines()
    stack: Stack | None = None
    fault: Fault | None = None  # format 1 has none of the rest
    clue: IfSet[str] = ""
    named_ranks: IfSet[tuple[Count, ...]] = ()
    waiting: IfSet[Waiting] = Waiting()
    crash_in_stop: IfSet[str] = ""


_NAMED_ALIKE = [name for name in Ending._fields if name not in ("last_lines", "peer_failure")]


def store_rank(rank: Evidence, trimmed: Trimmed) -> StoredRank:
    receipts = {
        name: StoredReceipt(receipt.bytes_read, receipt.idle, receipt.reason, trimmed.get((rank.rank, name), 0))
        for name, receipt in rank.receipts().items()
    }
    streams = receipts.get("stdout"), receipts.get("stderr")
    return StoredRank(
        rank.rank,
        rank.label,
        rank.host,
        rank.returncode,
        rank.stopped,
        *streams,
        rank.killed,
        rank.exited_at,
        rank.signal,
        rank.has_died,
    )


def store_diagnosis(rank: Evidence) -> StoredEvidence | None:
    """Gives what a report needs of a rank, or None if it runs or has succeeded."""
    if not (rank := examine(rank)).last_output:
        return None
    stdout, stderr = ("\n".join(whole_last_lines(rank.tail_before_stop(name))) for name in STREAMS)
    stack = rank.stack if rank.stack.was_asked_for else None
    alike = {name: getattr(rank.ending, name) for name in _NAMED_ALIKE}
    stored = StoredEvidence(killer=rank.killer, remark=rank.remark, last_lines=LastLines(stdout, stderr), stack=stack)
    return stored._replace(last_lines_after=rank.ending.last_lines, peer=rank.ending.peer_failure, **alike)


def load_rank(stored: StoredRank, diagnosis: StoredEvidence | None = None) -> Evidence:
    """Makes evidence of a stored rank. The caller adds the order of the exits and the logs' paths."""
    signal = stored.signal if stored.signal.isalnum() else ""
    rank = Evidence(stored.rank, stored.label, stored.host, stored.returncode, stored.stopped, stored.killed)
    rank = rank._replace(exited_at=stored.exited, signal=signal, has_died=stored.died)
    rank = rank.with_receipts({name: receipt.receipt() for name, receipt in stored.receipts().items()})
    if not diagnosis:
        return rank
    stack = diagnosis.stack or Stack()
    alike = {name: getattr(diagnosis, name) for name in _NAMED_ALIKE}
    ending = Ending(last_lines=diagnosis.last_lines_after, peer_failure=diagnosis.peer, **alike)
    return rank._replace(
        ending=ending if diagnosis.fault else _with_fault(ending, rank, diagnosis.last_lines),
        killer=diagnosis.killer,
        remark=diagnosis.remark,
        last_output={name: text.encode(errors="replace") for name, text in diagnosis.last_lines._asdict().items()},
        stack=stack._replace(threads=tuple((name, frames) for name, frames in stack.threads if frames)),
    )


def _with_fault(ending: Ending, rank: Evidence, last_lines: LastLines) -> Ending:
    """Works out whose fault an end is from the lines that were stored with it, since format 1 does not say."""
    if ending.peer_failure:
        return ending._replace(fault="a peer's")
    texts = last_lines._asdict() | ({"stderr": ending.error.text} if ending.error else {})
    outputs = {name: StreamTail(f"{text}\n".encode(errors="replace")) for name, text in texts.items()}
    found = examine(rank._replace(outputs=outputs)).ending
    return ending._replace(fault=found.fault, peer_failure=found.peer_failure, peer_words=found.peer_words)
