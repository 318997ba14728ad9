"""The table of ranks: it takes each from added through exited to ended, and publishes each step. It does no I/O.

The starter fills a rank in. From the moment that it is added, only the loop changes it.
"""

import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from rankpump._os.process import ProcessControl
from rankpump._pump.pump_loop import Noted
from rankpump._results.exit_codes import signal_name
from rankpump._results.ledger import Ledger
from rankpump._results.names import Rank, Sink
from rankpump._results.outcome import LauncherFacts, Tally
from rankpump._results.rank_result import TAIL_SIZE, Killer, RankResult, Receipt
from rankpump._results.result import Result
from rankpump._sinks.host import RankFacts, Stage, StreamFacts
from rankpump._util.arrivals import Arrivals
from rankpump._util.clock import unix_time
from rankpump._util.waiting import Steps

if TYPE_CHECKING:
    from rankpump._pump.feeder import RankInput

ReadReceipt = Callable[[int, int, bool], tuple[int, float, bytes]]
"""An engine's `receipt`."""


class StreamState:
    __slots__ = (
        "_final",
        "_read_receipt",
        "facts",
        "is_fed",
        "kept_for_errors",
        "kept_for_sinks",
        "log",
        "old",
        "pipe",
        "reason",
        "stop_began_at",
    )

    def __init__(self, facts: StreamFacts, read_receipt: ReadReceipt) -> None:
        self.facts = facts
        self.is_fed = False  # a thread of ours reads it, and not the engine
        self.kept_for_sinks = self.kept_for_errors = TAIL_SIZE  # how many of its last bytes are kept for each
        self.old = 0  # so many of its first bytes were read minutes ago
        self.stop_began_at: int | None = None  # the bytes that had been read when its rank was stopped
        self.log: str | None = None  # the path of its log file
        self.pipe = 0  # the inode of its pipe, by which its writers can be found
        self.reason: str | None = None  # why reading ended
        self._read_receipt = read_receipt
        self._final = (0, 0.0, b"")  # once it has ended: bytes read, when the last came, and those kept

    @property
    def keep(self) -> int:
        """How many of its last bytes the engine keeps."""
        return max(self.kept_for_sinks, self.kept_for_errors)

    def end(self, reason: str) -> None:
        bytes_read, idle, kept = self._read_receipt(self.facts.key, self.keep, True)
        self.reason, self._final = reason, (bytes_read, time.monotonic() - idle, kept)

    def inspect(self, limit: int) -> tuple[int, float, bytes]:
        """Bytes read, seconds since the last, and the last `limit` bytes."""
        if self.reason is None:
            return self._read_receipt(self.facts.key, limit, False)
        bytes_read, last_read, kept = self._final
        return bytes_read, time.monotonic() - last_read, kept[max(0, len(kept) - limit) :]

    def release_evidence(self) -> None:
        """It has ended, and its rank has succeeded."""
        bytes_read, last_read, kept = self._final
        self._final = bytes_read, last_read, kept[-self.kept_for_sinks :]

    def output(self, exited_at: float | None) -> tuple[bytes, int, float]:
        """The fields of the diagnosis's `Output`."""
        bytes_read, idle, kept = self.inspect(self.kept_for_errors)
        first = bytes_read - len(kept)
        data = kept if self.stop_began_at is None else kept[: max(0, self.stop_began_at - first)]
        quiet = 0.0 if exited_at is None else max(0.0, exited_at - (time.monotonic() - idle))
        return data, max(0, self.old - first), quiet

    def since_stop(self) -> bytes:
        bytes_read, _, kept = self.inspect(self.kept_for_errors)
        return kept[max(0, len(kept) - (bytes_read - (self.stop_began_at or 0))) :]

    def receipt(self) -> Receipt:
        bytes_read, idle, tail = self.inspect(TAIL_SIZE)
        return Receipt(bytes_read=bytes_read, tail=tail, idle=idle, reason=self.reason)


class RankState:
    __slots__ = (
        "absent_files",
        "attempt",
        "before_kill",
        "cleanups",
        "control",
        "ended",
        "exit_order",
        "exited",
        "exited_at",
        "exited_at_unix",
        "finish_files",
        "given_pid",
        "handle",
        "has_pty",
        "host",
        "is_code_made_up",
        "is_forgotten",
        "is_watched",
        "key",
        "killed",
        "killer",
        "label",
        "local_rank",
        "number",
        "recorded",
        "reserved_at",
        "returncode",
        "stack",
        "stdin",
        "stopped",
        "streams",
        "terminate",
        "unfinished_streams",
        "variables",
    )

    handle: Rank
    """What its user gets."""

    def __init__(self, attempt: int, number: int, label: str | None, key: int) -> None:
        self.attempt = attempt
        self.number = self.local_rank = number
        self.label = str(number) if label is None else label
        self.key = key  # names its process to the engine; stdout is `key` too, and stderr `key + 1`
        self.reserved_at = time.monotonic()  # just before its process was started
        self.host: str | None = None
        self.streams: dict[str, StreamState] = {}
        self.control: ProcessControl | None = None  # None for pipes and followed files
        self.terminate: Callable[[], object] | None = None  # the user's way to stop a rank that has no `control`
        self.given_pid: int | None = None  # for such a rank, if its process is known
        self.is_watched = False  # the engine will report its exit
        self.stdin: RankInput | None = None
        self.has_pty = False
        self.variables: Mapping[str, str] = {}  # those that the user has given it
        self.recorded: RankFacts | None = None  # what sinks see of a rank that is played back from a log folder
        self.absent_files: Callable[[], list[str]] = list  # those of its followed files that have not appeared
        self.finish_files: Callable[[str], None] | None = None  # ends its files, for a reason, once they are read
        self.cleanups: list[Callable[[], object]] = []  # they run on the loop when it has ended
        self.before_kill: Callable[[list[RankState]], Steps[None]] | None = None  # one call has all that share it
        self.returncode: int | None = None
        self.is_code_made_up = False  # the system threw its code away, and 0 stands in for it
        self.exit_order = 0  # 1 for the pump's first rank to exit
        self.exited_at: float | None = None  # on the monotonic clock
        self.exited_at_unix: float | None = None
        self.killer: Killer | None = None
        self.stack: tuple[Any, ...] = ()  # the fields of a `Stack`, if one was taken for its stop
        self.stopped = False  # it was still running when we told it to end
        self.killed = False  # it, or a descendant, did not end in time after that
        self.unfinished_streams = 0  # those that are open, plus those that a sink has yet to look at
        self.exited = self.ended = self.is_forgotten = False

    @property
    def is_running(self) -> bool:
        return self.returncode is None if self.control else not self.ended

    @property
    def known_returncode(self) -> int | None:
        return None if self.is_code_made_up else self.returncode

    @property
    def pid(self) -> int | None:
        return self.control.process.pid if self.control else self.given_pid

    def facts(self) -> RankFacts:
        pid, command = self.pid, self.control.args if self.control else None
        place = self.number, self.label, self.local_rank, self.host, self.attempt
        has_stdin = self.stdin is not None
        return self.recorded or RankFacts(*place, pid, has_stdin, self.handle, self.has_pty, command, self.variables)

    def stream_key(self, name: str) -> int:
        return self.key + (name == "stderr")

    def open_stream_keys(self) -> list[int]:
        return [stream.facts.key for stream in self.streams.values() if stream.reason is None]

    def mark_stopped(self) -> None:
        """Nothing that it prints or does from now on is held against it."""
        if not self.stopped:
            self.stopped = True
            for stream in self.streams.values():
                stream.stop_began_at = stream.inspect(0)[0]

    def result(self) -> RankResult:
        may_have_error = self.stopped or not (self.is_running or self.known_returncode == 0)
        outputs = {name: stream.output(self.exited_at) for name, stream in self.streams.items() if may_have_error}
        stdout, stderr = self.streams.get("stdout"), self.streams.get("stderr")
        return RankResult(
            rank=self.number,
            label=self.label,
            host=self.host,
            returncode=self.known_returncode,
            stopped=self.stopped,
            killed=self.killed,
            stdout=stdout and stdout.receipt(),
            stderr=stderr and stderr.receipt(),
            _key=self.key,
            _command=self.control.args if self.control else "",
            _exit_order=self.exit_order,
            _exited_at=self.exited_at_unix,
            _killer=self.killer,
            _outputs=outputs or None,
            _stack_fields=self.stack,
            _running=self.is_running,
            _logs={name: stream.log for name, stream in self.streams.items() if stream.log},
            _remark=self.control.remark if self.control else "",
        )


class Attempt:
    """One set of ranks. A pump has one; a job has a new one for each start. Sinks see it as an `AttemptView`."""

    def __init__(self, number: int, stage: Stage) -> None:
        self.number = number
        self.stage = stage
        self.ranks: dict[int, RankState] = {}
        self.exited: Arrivals[RankState] = Arrivals()  # one with no process exits when it is finished, or ends
        self.ended: Arrivals[RankState] = Arrivals()
        self.unended: dict[int, RankState] = {}
        self.last_key = 0  # the highest of any rank that has been added
        self._by_label: dict[str, set[int]] = {}
        self._ledger = Ledger()
        self._outside_ledger: dict[int, RankState] = {}
        self._forgotten = Tally()
        self.running_processes = 0
        self.launcher = LauncherFacts()
        self.is_settled = False  # its last result has been stored, so a signal that comes now has stopped nothing
        self.timed_out = False
        self.hung_after: float | None = None  # the `hang_timeout`, if that is why it timed out
        self.has_other_nodes = False  # other launchers have the rest of the job's ranks
        self.planned_size: int | None = None  # how many ranks a job is starting here
        self.has_started = stage == "open"  # a job's has once all its ranks are ready

    @property
    def numbers(self) -> Collection[int]:
        return self.ranks.keys()

    def numbers_of(self, label: str) -> Collection[int]:
        return self._by_label.get(label, ())

    def label_of(self, number: int) -> str:
        return self.ranks[number].label

    def add(self, rank: RankState) -> None:
        self.ranks[rank.number] = self.unended[rank.number] = self._outside_ledger[rank.number] = rank
        self._by_label.setdefault(rank.label, set()).add(rank.number)
        self.running_processes += rank.control is not None
        self.last_key = max(self.last_key, rank.key)

    def remove(self, rank: RankState) -> None:
        """It has ended."""
        del self.ranks[rank.number]
        self._forgotten = self._forgotten.including([rank.result()])
        self.exited.discard(rank.number)
        self.ended.discard(rank.number)
        self._ledger.remove(rank.number)
        self._outside_ledger.pop(rank.number, None)
        self._by_label[rank.label].remove(rank.number)
        if not self._by_label[rank.label]:
            del self._by_label[rank.label]

    def revise(self, rank: RankState) -> None:
        """Call it when the result of a rank changes after its end."""
        if self.ranks.get(rank.number) is rank:
            self._ledger.remove(rank.number)
            self._outside_ledger[rank.number] = rank

    def kept_bytes(self, number: int, stream: str, limit: int) -> bytes:
        found = self.ranks[number].streams.get(stream)
        return found.inspect(limit)[2] if found else b""

    def bytes_read(self, number: int, stream: str) -> int:
        found = self.ranks[number].streams.get(stream) if number in self.ranks else None
        return found.inspect(0)[0] if found else 0

    def absent_files(self, number: int) -> list[str]:
        return self.ranks[number].absent_files()

    def result(self, lost: dict[Sink, int] | None = None) -> Result:
        if self.stage == "open":  # results are cached only in a plain pump: those of a job's ranks can still change
            ranks, self._outside_ledger = self._outside_ledger, {}
            for number, rank in ranks.items():
                if rank.ended and not rank.is_running:
                    self._ledger.enter(rank.result())
                else:
                    self._outside_ledger[number] = rank
        results = [rank.result() for rank in self._outside_ledger.values()]
        total = self._ledger.sum_up(results)
        # Ranks that were never all ready have not done the job, even if those that did start have exited with 0.
        is_unfinished = not (self.has_started or total.tally.running or total.tally.stopped)
        is_unfinished |= self.is_settled and total.tally.running > 0  # nobody will record their exits
        return Result(
            timed_out=self.timed_out,
            complete=total.is_complete and self.has_started and not lost,
            lost=lost or {},
            _ranks=total.ranks,
            _hung_after=self.hung_after,
            _has_other_nodes=self.has_other_nodes,
            _tally=total.tally,
            _forgotten=self._forgotten,
            _launcher=self.launcher._replace(is_unfinished=is_unfinished),
        )


class RankEvent:
    def __init__(self, rank: RankState) -> None:
        self.rank = rank


class RankAdded(RankEvent):
    """It is in the table, and its streams are being read."""


class RankExited(RankEvent):
    """Its process's exit code is known."""


class RankEnded(RankEvent):
    """It has exited, and its streams are read."""


class RankForgotten(RankEvent):
    """It had ended, and has left the table. Its number is free."""


class AttemptReplaced:
    def __init__(self, earlier: Attempt) -> None:
        self.earlier = earlier


class RankTable:
    def __init__(self, publish: Callable[[object], None], stage: Stage) -> None:
        self.attempt = Attempt(0, stage)
        self.expects_ranks = False  # a job is starting or restarting
        self.open_streams: dict[int, tuple[RankState, StreamState]] = {}  # by key
        self._publish = publish
        self._held: dict[int, RankState] = {}  # by the key of each stream that a sink has held

    def ranks(self) -> list[RankState]:
        """Those of the present attempt."""
        return list(self.attempt.ranks.values())

    def is_filling(self) -> bool:
        """A job is in the middle of starting its ranks."""
        return self.expects_ranks and self.attempt.stage == "filling"

    def add(self, rank: RankState) -> None:
        self.attempt.add(rank)
        for stream in rank.streams.values():
            self.open_streams[stream.facts.key] = rank, stream
        rank.unfinished_streams += len(rank.streams)
        self._publish(RankAdded(rank))
        self._end_if_done(rank)

    def record_exit(self, rank: RankState, returncode: int | None, order: int) -> None:
        """If the rank has no process, its user may give it a code, or may not."""
        rank.returncode, rank.exit_order, rank.exited_at = returncode, order, time.monotonic()
        rank.exited_at_unix, rank.exited = unix_time(), True
        if not rank.is_forgotten:
            self.attempt.exited.add(rank.number, rank)
            self.attempt.revise(rank)
        if rank.control:
            self.attempt.running_processes -= 1
            self._publish(RankExited(rank))
            self._end_if_done(rank)

    def record_signal(self, number: int) -> None:
        """A signal from outside is making the launcher stop the job. The first one counts."""
        attempt, name = self.attempt, signal_name(number) or f"signal {number}"
        if not attempt.is_settled:
            attempt.launcher = attempt.launcher._replace(signal=attempt.launcher.signal or number)
            fields = {"signal": name, "number": number, "to": "launcher", "attempt": attempt.number}
            self._publish(Noted("signal", dict(fields)))

    def record_error(self, text: str, code: int) -> None:
        """The ranks did not start or get ready, or an exception has ended the launcher. The first error counts."""
        attempt = self.attempt
        if not (attempt.is_settled or attempt.launcher.error):
            attempt.launcher = attempt.launcher._replace(error=text, error_code=code)
            self._publish(Noted("error", {"attempt": attempt.number, "text": text, "returncode": code}))

    def end_stream(self, key: int, reason: str) -> StreamState | None:
        """None if the stream has been ended already, by `end_all`."""
        if key not in self.open_streams:
            return None
        rank, stream = self.open_streams.pop(key)
        stream.end(reason)
        rank.unfinished_streams -= 1
        self._end_if_done(rank)
        return stream

    def is_open(self, stream: int) -> bool:
        return stream in self.open_streams

    def hold(self, stream: int) -> None:
        """Keeps an open stream's rank from ending until `release`."""
        rank = self._held[stream] = self.open_streams[stream][0]
        rank.unfinished_streams += 1

    def release(self, stream: int) -> None:
        rank = self._held[stream]
        rank.unfinished_streams -= 1
        self._end_if_done(rank)

    def end_all(self) -> None:
        """The pump is closing. A rank whose process still runs ends too, without an exit."""
        for key in list(self.open_streams):
            self.end_stream(key, "closed")
        for rank in list(self.attempt.unended.values()):
            self._end(rank)

    def forget(self, rank: RankState) -> None:
        """It has ended."""
        if not rank.is_forgotten:
            rank.is_forgotten = True
            self.attempt.remove(rank)
            for stream in rank.streams.values():
                self._held.pop(stream.facts.key, None)
            self._publish(RankForgotten(rank))

    def replace_attempt(self) -> None:
        """The present one's ranks must all have ended."""
        earlier, self.attempt = self.attempt, Attempt(self.attempt.number + 1, "filling")
        self._held.clear()
        self._publish(AttemptReplaced(earlier))

    def _end_if_done(self, rank: RankState) -> None:
        is_running = rank.control and rank.returncode is None
        if not (rank.ended or is_running or rank.unfinished_streams):
            self._end(rank)

    def _end(self, rank: RankState) -> None:
        rank.exited = rank.ended = True
        del self.attempt.unended[rank.number]
        self.attempt.exited.add(rank.number, rank)
        self.attempt.ended.add(rank.number, rank)
        while rank.cleanups:
            rank.cleanups.pop()()
        self._publish(RankEnded(rank))
