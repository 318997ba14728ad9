"""`Evidence`: all that the diagnosis knows of one rank, whether that comes from a live job or from some logs."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

TAIL_SIZE = 4096
REQUESTS_TO_END = ("SIGHUP", "SIGINT", "SIGTERM")
ORDER_UNKNOWN = -1
"""The `exit_order` of a rank from a folder that has no record of events."""

Killer = Literal["memory", "launcher", "scheduler"]
"""Who is known to have sent a SIGKILL that was not part of a stop."""
PeerFailure = Literal["went away", "did not answer", "disagreed"]
"""What a victim says of its peer."""
Fault = Literal["own", "plain exit", "probably own", "unexplained", "probably a peer's", "a peer's"]
"""Whose fault a rank's end is, by its own output and exit alone. A "plain exit" shows no sign either way.

Only "own" allows a certain verdict, and "a peer's" makes the rank a victim. The three before that are unclear ends.
"""
ErrorKind = Literal["traceback", "dump", "terminate", "panic", "julia", "mpi"]
Frame = tuple[str, int, str]
"""File, line and function."""
Frames = tuple[Frame, ...]
"""The outermost first, as in a traceback."""
EndOfReading = Literal["eof", "grace", "closed", "missing", "gap", "error"]


class ReceiptData(NamedTuple):
    """What was read from one stream. `Receipt` shows it to users, and documents the fields."""

    bytes_read: int
    tail: bytes
    idle: float
    reason: EndOfReading | None


class StreamTail(NamedTuple):
    """The end of one stream. For a rank that was stopped, it ends where the stop began."""

    data: bytes
    old_bytes: int = 0  # so many of its first bytes came minutes before the rank's end
    quiet: float = 0.0  # the seconds from its last byte to the rank's end
    after_stop: bytes = b""  # what came once the stop had begun


class FinalError(NamedTuple):
    """The error that a rank ended with."""

    kind: str  # an `ErrorKind`, or one that a later release has stored
    text: str
    summary: str  # the one line that says most
    fatal: str  # "surely" if no caught error prints this, "probably", or "no" if it seems to have been caught

    @property
    def looks_fatal(self) -> bool:
        return self.fatal != "no"


class Waiting(NamedTuple):
    """Where a rank was among its collectives, as far as its last output says."""

    place: str = ""  # the file, line and function in the user's own code
    code: str = ""  # that line's text
    call: str = ""  # the collective that timed out, in its library's words
    group: str = ""  # the process group that the two counts are of
    entered: int | None = None  # how many collectives it had begun
    completed: int | None = None


class Ending(NamedTuple):
    """What a rank's last output says of its end."""

    error: FinalError | None = None
    lines_after: int = 0  # how many followed that error in its stream
    last_lines: tuple[str, ...] = ()  # the last few of those
    peer_failure: PeerFailure | None = None  # set if the rank is a victim
    peer_words: str = ""  # the lines that say so
    old_error: str = ""  # the summary of an error that is too old, or too far from the end, to be called the reason
    fault: Fault = "plain exit"
    clue: str = ""  # a line from outside of `error` that may say more than it does
    named_ranks: tuple[int, ...] = ()  # those that its error accuses
    waiting: Waiting = Waiting()
    crash_in_stop: str = ""  # how it crashed while it was being stopped


INTO_WORKER: Frame = ("<worker>", 0, "")
"""In the stack of a rank that waits for a worker process of its own, this comes before the worker's frames."""


class Stack(NamedTuple):
    """Where a Python rank was. It is empty if nobody has asked for it."""

    frames: Frames = ()  # of the main thread
    threads: tuple[tuple[str, Frames], ...] = ()  # the other threads that run the user's own code, by name
    source: str = ""  # the line of code in the innermost frame of the user's own
    why_none: str = ""  # if `frames` is empty

    @property
    def was_asked_for(self) -> bool:
        return bool(self.frames or self.why_none)


_WINDOWS_CODES = {
    0xC0000005: "access violation",
    0xC0000017: "out of memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC000013A: "Ctrl-C or Ctrl-Break",
    0xC0000142: "DLL failed to start",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or stack buffer overrun",
}


SIGNALS_ON_EVERY_UNIX = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 8: "FPE", 9: "KILL", 11: "SEGV"}
SIGNALS_ON_EVERY_UNIX |= {13: "PIPE", 14: "ALRM", 15: "TERM", 24: "XCPU", 25: "XFSZ"}
SIGNALS_ON_LINUX = SIGNALS_ON_EVERY_UNIX | {7: "BUS", 10: "USR1", 12: "USR2", 31: "SYS"}


def signal_behind(code: int | None, names: Mapping[int, str] = SIGNALS_ON_LINUX) -> str:
    """Names the signal behind an exit code from another system, whose numbers need not be ours. It may be empty."""
    name = names.get(-code if code < 0 else code - 128) if code else None
    return f"SIG{name}" if name else ""


def describe_exit(code: int, signal: str) -> str:
    """`signal` is the name of the signal behind the code, or empty. Systems number their signals differently."""
    if code >= 1 << 31:
        return f"exit code 0x{code:08X}" + (f" ({_WINDOWS_CODES[code]})" if code in _WINDOWS_CODES else "")
    if code < 0:
        return f"killed by {signal or f'signal {-code}'}"
    return f"exit code {code} (a shell's code for {signal})" if signal else f"exit code {code}"


class Evidence(NamedTuple):
    """What is known of one rank. `RankResult` documents the fields that it shows."""

    rank: int
    label: str
    host: str | None = None
    returncode: int | None = None
    stopped: bool = False
    killed: bool = False
    stdout: ReceiptData | None = None
    stderr: ReceiptData | None = None

    key: int = 0  # tells apart ranks that reuse a number; 0 if it comes from a log folder
    command: object = ""  # the `args` of its process
    logs: Mapping[str, str] = {}  # the path of each stream's log file
    is_running: bool = False
    exit_order: int = 0  # 1 for the rank that exited first; 0 if it has not exited
    exited_at: float | None = None  # in Unix seconds
    signal: str = ""  # the name that its launcher's system has for the signal behind its code
    killer: Killer | None = None
    remark: str = ""  # what the report adds to the exit code, if the link to its host was lost
    stack: Stack = Stack()
    has_died: bool = False  # it was stopped because it had raised an uncaught exception, and then did not exit

    source: str | None = None  # only from another launcher's log: the file and line that tell most of its end, or ""
    is_in_doubt: bool = False  # such a log leaves room for another story, so that no verdict on it is certain
    is_presumed_failed: bool = False  # such a log lacks its exit code, but its last words are those of a failure

    # The diagnosis's `examine` turns `outputs` into `ending` and `last_output`. All are empty unless it ended badly.
    outputs: Mapping[str, StreamTail] = {}
    ending: Ending = Ending()
    last_output: Mapping[str, bytes] = {}  # the end of each stream, up to any stop

    @property
    def is_from_other_launcher(self) -> bool:
        """Says whether another launcher's log is all that is known of it."""
        return self.source is not None

    @property
    def has_failed(self) -> bool:
        """Says whether it has failed by itself, and not because it was stopped."""
        return self.has_died or self.is_presumed_failed or (bool(self.returncode) and not self.stopped)

    @property
    def failure_code(self) -> int | None:
        """The code that its failure gives a job. Python would have exited with 1 after an uncaught exception."""
        return 1 if self.has_died else self.returncode

    @property
    def was_told_to_end(self) -> bool:
        """Says whether it died of a signal that asks a program to end, which its launcher had not sent."""
        return self.signal in REQUESTS_TO_END and not self.stopped

    @property
    def has_unknown_exit(self) -> bool:
        """Says whether it has ended by itself, with a code that nobody knows."""
        return self.returncode is None and not (self.stopped or self.is_running)

    def receipts(self) -> dict[str, ReceiptData]:
        return {name: receipt for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt}

    def with_receipts(self, receipts: Mapping[str, ReceiptData]) -> "Evidence":
        return self._replace(stdout=receipts.get("stdout", self.stdout), stderr=receipts.get("stderr", self.stderr))

    def tail_before_stop(self, stream: str) -> bytes:
        if stream in self.outputs:
            return self.outputs[stream].data[-TAIL_SIZE:]
        receipt = self.receipts().get(stream)
        return self.last_output.get(stream, receipt.tail if receipt else b"")

    def describe(self) -> str:
        """Names it for a sentence, with its label and its host."""
        label = f" ({self.label})" if self.label != str(self.rank) else ""
        return f"rank {self.rank}{label}" + (f" on {self.host}" if self.host else "")

    def describe_exit(self) -> str:
        if self.has_died:
            return "it raised an uncaught exception, did not exit, and was stopped"
        if self.is_presumed_failed:
            return "exit code unknown"
        return describe_exit(self.returncode or 0, self.signal)
