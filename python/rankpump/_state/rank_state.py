"""What a pump knows of one rank and of its streams.

The starter fills a rank in. From the moment that it is added, only the loop changes it.
"""

import time
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from rankpump._model.evidence import TAIL_SIZE, EndOfReading, Evidence, Killer, ReceiptData, Stack, StreamTail
from rankpump._model.rank import Rank
from rankpump._os import signals
from rankpump._os.process import ProcessControl
from rankpump._state.rank_input import RankInput
from rankpump._util.waiting import Steps

Stream = Literal["stdout", "stderr"]
STREAMS = ("stdout", "stderr")
UNNUMBERED = -1
"""The number of a rank that is to get the lowest free one, until it has."""


class RankFacts(NamedTuple):
    number: int
    label: str
    local_rank: int
    host: str | None
    attempt: int
    pid: int | None
    has_stdin: bool
    handle: Rank
    """The public object, to pass on to a user's prefix function."""
    has_pty: bool = False
    command: object = None
    """The `args` of its process."""


class StreamFacts(NamedTuple):
    key: int
    """Unique in the pump. It serves as the tag of the stream's records."""
    name: str
    rank: RankFacts

    @property
    def sibling_key(self) -> int:
        """The key that the rank's other stream has, if there is one."""
        return self.key ^ 1


ReadReceipt = Callable[[int, int, bool], tuple[int, float, bytes]]
"""An engine's `receipt`."""


_NO_STACK = Stack()


class StreamState:
    def __init__(self, facts: StreamFacts, read_receipt: ReadReceipt) -> None:
        self.facts = facts
        self.descriptor: int | None = None  # the engine's, until it ends; None if a thread of ours feeds it
        self.kept_for_sinks = self.kept_for_errors = TAIL_SIZE  # how many of its last bytes are kept for each
        self.old_bytes = 0  # so many of its first bytes were read minutes ago
        self.stop_began_at: int | None = None  # the bytes that had been read when its rank was stopped
        self.log: str | None = None  # the path of its log file
        self.reason: EndOfReading | None = None  # why reading ended
        self._read_receipt = read_receipt
        self._final = (0, 0.0, b"")  # once it has ended: bytes read, when the last came, and those kept

    @property
    def bytes_to_keep(self) -> int:
        """How many of its last bytes the engine keeps."""
        return max(self.kept_for_sinks, self.kept_for_errors)

    def end(self, reason: EndOfReading) -> None:
        bytes_read, idle, kept = self._read_receipt(self.facts.key, self.bytes_to_keep, True)
        self.reason, self._final = reason, (bytes_read, time.monotonic() - idle, kept)

    def inspect(self, limit: int) -> tuple[int, float, bytes]:
        """Bytes read, seconds since the last, and the last `limit` bytes."""
        if self.reason is None:
            return self._read_receipt(self.facts.key, limit, False)
        bytes_read, last_read, kept = self._final
        return bytes_read, time.monotonic() - last_read, kept[max(0, len(kept) - limit) :]

    def release_evidence(self) -> None:
        """Frees the bytes that were kept for the diagnosis. The stream must have ended."""
        bytes_read, last_read, kept = self._final
        self._final = bytes_read, last_read, kept[-self.kept_for_sinks :]

    def output(self, exited_at: float | None) -> StreamTail:
        bytes_read, idle, kept = self.inspect(self.kept_for_errors)
        first = bytes_read - len(kept)
        stop = len(kept) if self.stop_began_at is None else max(0, self.stop_began_at - first)
        quiet = 0.0 if exited_at is None else max(0.0, exited_at - (time.monotonic() - idle))
        return StreamTail(kept[:stop], max(0, self.old_bytes - first), quiet, kept[stop:])

    def since(self, count: int) -> bytes:
        """Gives what has been read after the first `count` bytes, as far as it is kept."""
        bytes_read, _, kept = self.inspect(self.kept_for_errors)
        return kept[max(0, len(kept) - (bytes_read - count)) :]

    def receipt(self) -> ReceiptData:
        bytes_read, idle, tail = self.inspect(TAIL_SIZE)
        return ReceiptData(bytes_read=bytes_read, tail=tail, idle=idle, reason=self.reason)


class RankState:
    # Few ranks have these. They are set only when needed: past 30 attributes, CPython stops sharing their keys.
    terminate: Callable[[], object] | None = None  # the user's own way to ask it to end
    given_pid: int | None = None  # for a rank with no `control`, if its process is known
    recorded: RankFacts | None = None  # what sinks see of a rank that is played back from a log folder
    absent_files: Callable[[], list[str]] = list  # those of its followed files that have not appeared
    finish_files: Callable[[str], None] | None = None  # ends its files, for a reason, once they are read
    before_kill: Callable[[list["RankState"]], Steps[None]] | None = None  # one call has all the ranks that share it
    own_sinks_error: Callable[[], Exception | None] | None = None  # gives the error to raise, if one has failed
    has_pty = is_forgotten = has_died = has_open_sinks = False
    is_dequeued = False  # the loop has taken it from the queue of expected ranks
    refusal: Exception | None = None  # why the loop could not admit it then

    handle: Rank
    """What its user gets."""

    def __init__(self, attempt: int, number: int, label: str | None, key: int) -> None:
        self.attempt = attempt
        self.number = self.local_rank = number
        self.given_label = label
        self.key = key  # names its process to the engine; stdout is `key` too, and stderr `key + 1`
        self.reserved_at = time.monotonic()  # just before its process was started
        self.host: str | None = None
        self.streams: dict[str, StreamState] = {}
        self.control: ProcessControl | None = None  # None for pipes and followed files
        self.is_watched = False  # the engine will report its exit
        self.stdin: RankInput | None = None
        self.variables: Mapping[str, str] = {}  # those that the user has given it
        self.cleanups: list[Callable[[], object]] = []  # they run on the loop when it has ended
        self.returncode: int | None = None
        self.exit_order = 0  # 1 for the pump's first rank to exit
        self.exited_at: float | None = None  # on the monotonic clock
        self.exited_at_unix: float | None = None
        self.killer: Killer | None = None
        self.stack = _NO_STACK  # or the one that was taken for its stop
        self.stopped = False  # it was still running when we told it to end
        self.killed = False  # it, or a descendant, did not end in time after that
        self.unfinished_streams = 0  # those that are open, plus those that a sink has yet to look at
        self.exited = self.ended = False

    @property
    def label(self) -> str:
        return str(self.number) if self.given_label is None else self.given_label

    @property
    def is_running(self) -> bool:
        return self.returncode is None if self.control else not self.ended

    @property
    def known_returncode(self) -> int | None:
        return None if self.control and self.control.is_code_lost else self.returncode  # 0 stands in for a lost one

    @property
    def pid(self) -> int | None:
        return self.control.process.pid if self.control else self.given_pid

    def facts(self) -> RankFacts:
        pid, command = self.pid, self.control.args if self.control else None
        place = self.number, self.label, self.local_rank, self.host, self.attempt
        return self.recorded or RankFacts(*place, pid, self.stdin is not None, self.handle, self.has_pty, command)

    def stream_facts(self) -> list[StreamFacts]:
        return [stream.facts for stream in self.streams.values()]

    def stream_key(self, name: str) -> int:
        return self.key + (name == "stderr")

    def open_stream_keys(self) -> list[int]:
        return [stream.facts.key for stream in self.streams.values() if stream.reason is None]

    def mark_stopped(self) -> None:
        """Notes where the stop began. Nothing that the rank prints or does from now on is held against it."""
        if not self.stopped:
            self.stopped = True
            for stream in self.streams.values():
                stream.stop_began_at = stream.inspect(0)[0]

    def evidence(self, with_outputs: bool = False) -> Evidence:
        may_have_error = with_outputs or self.stopped or not (self.is_running or self.known_returncode == 0)
        stdout, stderr = self.streams.get("stdout"), self.streams.get("stderr")
        return Evidence(
            rank=self.number,
            label=self.label,
            host=self.host,
            returncode=self.known_returncode,
            stopped=self.stopped,
            killed=self.killed,
            stdout=stdout.receipt() if stdout else None,
            stderr=stderr.receipt() if stderr else None,
            key=self.key,
            command=self.control.args if self.control else "",
            logs={name: stream.log for name, stream in self.streams.items() if stream.log},
            is_running=self.is_running,
            exit_order=self.exit_order,
            exited_at=self.exited_at_unix,
            signal=signals.name_for_exit(self.known_returncode),
            killer=self.killer,
            remark=self.control.remark if self.control else "",
            stack=self.stack,
            has_died=self.has_died,
            outputs={name: stream.output(self.exited_at) for name, stream in self.streams.items() if may_have_error},
        )
