"""The one interface of the two engines, over plain data, and the loading of the one that is written in Rust."""

import sys
from typing import Final, Literal, NamedTuple, Protocol, cast

from rankpump._model.errors import Error
from rankpump._version import VERSION

EVERYTHING: Final = sys.maxsize
INDEX_TAG: Final = 1  # stands for the index in a mishap; no stream has this tag

Record = tuple[int, int, float, bytes]
"""Kind, the route's tag, the time of the read, data."""

Event = tuple[str, int, int, BaseException | None]
"""What happened, to which process, stream or queue, the tag of a file, and the error.

A process has "exited". A stream's end is named by its reason. A queue reports "progress" (something that was asked
for has changed), "mishaps", "write failed", "spill failed" or "freed". The engine itself has "caught up", or may have
"crashed".
"""

Mishap = tuple[str, int, int, int, OSError | None]
"""What has befallen a file, its tag, an offset in its log, a number and the error.

| It has | The number is |
|---|---|
| "refused" a write | how many of the rank's bytes are left out at that offset; they get no offsets |
| been "emptied" or replaced | where in the file the byte at that offset is; the earlier ones have gone |
"""


class Route(NamedTuple):
    """One stream's way into one queue.

    | Form | The queue gets |
    |---|---|
    | exact | the bytes as they came |
    | shown | those, less the lines that hidden routes took |
    | lines | records of lines |
    | hidden | the first line with the one text in `contains`, which no other route of lines then sees |
    | labelled | each line between `prefix` and `newline`; the prefix is texts, with a time's format between each two |
    | text | the same, with bad UTF-8 replaced |
    | json | an object a line, with `prefix` between the time and the text |

    If `prefix` has no parts, a long line's pieces get no `newline`, unless other output comes between them.
    `contains` and `exclude` are looked for in a line without its escape sequences.
    A hidden route's tag is its stream's number. A rank's two streams differ in the last bit, and hide one line in all.
    """

    queue: int
    tag: int
    form: str
    prefix: tuple[bytes, ...] = ()
    newline: bytes = b"\n"
    contains: tuple[bytes, ...] = ()
    exclude: tuple[bytes, ...] = ()
    throttle: bool = False
    file: int | None = None
    """Where the queue's writer puts this tag. It is closed at the stream's end."""
    confines_colors: bool = False
    """For "labelled" and "text": each line switches on the colours that it inherits, and resets them at its end."""
    returns: Literal["timed", "awaited", "kept"] = "timed"
    """What a form of lines does about CRs.

    - "timed": a line that ends in CR comes when the next byte does, or after 50 ms of silence. If an LF follows later
      than that, it is left out.
    - "awaited": that line comes only with the next byte, which shows whether it is a redraw.
    - "kept": as "timed", but no byte is left out or added: labelled lines keep their own endings. A line that has none
      gets `newline` only if other output follows it.
    """


class StartOptions(NamedTuple):
    """What all the processes of one `start` have in common."""

    env: dict[str, str] | None  # None is this process's own, with nothing on top
    cwd: str | None
    merges_stderr: bool
    watchdog: int | None
    """The watchdog's socket. No process may run its program unless the watchdog can find it: see `_os/watchdog.py`."""


Input = Literal["null", "pipe", "inherited"]
"""What a process gets as its stdin."""


class ProcessSpec(NamedTuple):
    process: int  # the number under which its exit is reported
    program: str
    args: list[str]
    env: dict[str, str]  # on top of the common one
    stdin: Input


Started = tuple[int, bool, dict[str, int]]
"""The pid, whether its exit is watched, and the caller's ends of its pipes by name."""


class Cursor:
    """Where a log is being played. The engine moves `position` on."""

    def __init__(self, stream: int, data: bytes, data_offset: int, position: int) -> None:
        self.stream = stream
        self.data, self.data_offset = data, data_offset  # some of the log's bytes, and where they begin in it
        self.position = position  # the log's next byte to play


class IndexRun(NamedTuple):
    """Some entries of a log folder's index, as they are stored."""

    entries: bytes
    start: int  # where in those bytes to begin
    first_tick: int  # their ticks count from this one
    stop_tick: int  # the first that is not to be played
    cursors: dict[int, Cursor | None]  # by the log's number; None for a log that is left out


class Fold(Protocol):
    """Holds lines for a moment, so that a line that several ranks print is shown once. One thread uses it."""

    def add(self, rank: int, is_stderr: bool, prefix: bytes, block: bytes, when: float, due: float) -> None:
        """`block` is lines joined by LF, which were read at `when`. They wait until `due` at most."""

    def release(self, now: float, read_before: float, all_ranks: int) -> bytes:
        """Gives some of the lines that need wait no longer, labelled. Call it until it gives none.

        Those are the lines that are due, were read before that time, or have come from `all_ranks` ranks; and the
        oldest, while it holds too many.
        """

    def status(self) -> tuple[int, float | None]:
        """The bytes that it holds, and when the oldest line is due."""


class TextHelpers(Protocol):
    """What sinks ask of the engine because it is on the path of every byte. It needs no lock."""

    def split_lines(self, data: bytes) -> list[bytes]:
        """The lines of a LINES record, without their endings, the last one first."""

    def is_plain(self, data: bytes) -> bool:
        """True only if, read as UTF-8, it has no control character but LF and tab."""

    def label(self, block: bytes, prefix: bytes, newline: bytes) -> bytes:
        """`block` is lines joined by LF. Gives each between `prefix` and `newline`, with bad UTF-8 replaced."""

    def new_fold(self) -> Fold: ...

    def write_some(self, descriptor: int, data: bytes, start: int) -> int:
        """Writes from `start` on, and returns how much. For a non-blocking descriptor it waits about 0.1 s in all.

        Unix only, where a terminal takes a few kilobytes at a time. The descriptor stays the caller's.
        """


class Engine(TextHelpers, Protocol):
    """An engine's calls. Every `file` comes from `hand_over`, and belongs to the engine from the call on."""

    def open_queue(
        self,
        overflow: str,
        spill_limit: int,
        destination: str | None,
        file: int | None,
        drop_notice: tuple[bytes, bytes] | None,
    ) -> int:
        """With a `destination` the engine writes the queue, tag 0 to `file`; without, the facade must `take`.

        Writers with the same destination take turns. After dropping, the queue gets a message that has the number of
        bytes between the two parts of `drop_notice`.
        """

    def add_stream(self, stream: int, file: int | None, routes: list[Route], keep: int, head: bytes) -> None:
        """Delivers `head`, then what `file` or `feed` gives. The last `keep` bytes are kept for `receipt`."""

    def feed(self, stream: int, data: bytes, is_new_file: bool, when: float | None = None) -> bool:
        """Delivers bytes of a stream that has no file. False asks the caller to wait before it feeds more.

        `is_new_file` first ends the unfinished line. `when` is the Unix time of their read, if that is not now.
        """

    def play(self, run: IndexRun) -> tuple[int, int | None]:
        """Feeds each entry's bytes with its time. It stops at the first entry whose bytes its cursor does not hold.

        It returns how many entries it has played, and any stream that asks the caller to wait, as in `feed`.
        """

    def end_streams(self, streams: list[int], reason: str, delay: float, allowance: int) -> None:
        """Ends fed streams now, and pipes once they are found empty after `delay` seconds.

        Time that any of the pipes spends paused does not count until what is in it now, and `allowance` bytes more,
        are read. After those it need not be empty either.
        """

    def catch_up(self, allowance: int) -> None:
        """Reads all that is in the pipes now, and then reports "caught up". Wait for that before the next call.

        A pipe that is never found empty counts as read after what it holds now, and `allowance` bytes more.
        """

    def unroute(self, stream: int, queue: int) -> None:
        """Sends nothing more of the stream to the queue, not even its end."""

    def receipt(self, stream: int, limit: int, forget: bool) -> tuple[int, float, bytes]:
        """Bytes read, seconds since the last, and the last `limit` kept. `forget` frees a stream that has ended."""

    def start(self, common: StartOptions, starts: list[ProcessSpec]) -> tuple[list[Started], Exception | None]:
        """Starts processes on Linux, each in a session of its own, with pipes, and watches their exits.

        It stops at the first error, which is a `NotImplementedError` if the caller must use `Popen`.
        Any thread may call it. `close` waits for a call that is under way, and a later one fails.
        """

    def reap(self, pid: int) -> int | None:
        """Collects the wait status of a process from `start`, or None if it still runs. It keeps the GIL."""

    def allow_long_pauses(self, is_allowed: bool) -> None:
        """Lets small and frequent writes stay in their pipes for 40 ms, not 4. It is for sinks that can wait."""

    def watch(self, process: int, pid: int) -> bool:
        """Reports the exit under the number `process`, without reaping. False if the system refuses."""

    def events(self, timeout: float | None) -> list[Event]:
        """Waits for events, for `wake` or for the timeout. One thread calls it."""

    def wake(self) -> None:
        """Makes the present or the next call of `events` return."""

    def replace_file(self, queue: int, tag: int, file: int) -> None:
        """From its next batch on, the queue's writer puts this tag into `file`, and closes the one before."""

    def keep_index(self, queue: int, path: str, start: float) -> None:
        """The queue's writer appends to the file at `path` when the bytes of each write were read.

        Its ticks count from the Unix time `start`. Call it before the first stream, and again if the file is new.
        A log's offsets begin at the position of its descriptor.
        """

    def keep_trying(self, queue: int) -> None:
        """A write that fails no longer ends the queue's writer: its bytes count as lost, and the next is tried.

        Without an index, no part of a line is left behind. The index loses nothing, since its entries wait in memory.
        """

    def take_mishaps(self, queue: int) -> list[Mishap]:
        """Gives what has befallen a queue's files since the last call. An event says when there is something."""

    def put(self, queue: int, message: bytes, line_break: bytes) -> None:
        """Queues a message, which is never dropped. `line_break` goes first if the bytes before it end mid-line."""

    def take(self, queue: int, timeout: float | None) -> list[Record] | None:
        """Settles the last batch and gives the next; None if the queue is detached and empty."""

    def progress(self, queue: int, report_at: int | None) -> tuple[int, int, int, bool]:
        """The positions accepted and settled, the bytes lost, and whether only the consumer can end a pause.

        An event says when the position `report_at` is settled, and when the queue becomes blocked.
        """

    def taken_weight(self, queue: int) -> int:
        """How many of the ranks' own bytes its writer has written, or the records that `take` has given stand for."""

    def detach(self, queue: int, discard: bool) -> None:
        """Counts all that comes from now on as lost, and with `discard` all that the queue holds."""

    def free_queue(self, queue: int) -> None:
        """Frees a detached queue that no open stream leads to, and then reports "freed". Make no more calls for it."""

    def close(self) -> None:
        """Ends the threads and closes the files. What the queues without a destination hold can still be taken."""


NO_OPEN_LINE: Final = 0
ABANDONED_LINE: Final = 1


class Turn(Protocol):
    """A destination's lock."""

    open_line: int
    """The id of the writer whose last line there has no ending yet. Any other must write a newline first.

    It is `ABANDONED_LINE` if no writer will end that line, as after a refused write.
    """

    def new_writer_id(self) -> int:
        """Gives a number that no other writer to this destination has had."""

    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...


class Extension(Protocol):
    """The module `rankpump._rust`."""

    VERSION: str

    def Engine(self, max_line: int, spill_folder: str, thread_reader: bool, now: float) -> Engine:
        """Starts an engine. `now` is the facade's `unix_time`, which the times of reads go on from."""

    def Turn(self, destination: str) -> Turn: ...


_NAME = "rankpump._rust"
_ADVICE = "reinstall rankpump, or choose the Python engine with RANKPUMP_ENGINE=python"


def load_extension() -> Extension | None:
    """Imports the Rust engine. None if this installation has none; a broken or stale one is an error."""
    try:
        extension = __import__(_NAME, fromlist=["VERSION"])
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == _NAME:
            return None
        raise Error(f"the Rust engine cannot be loaded ({error}): {_ADVICE}") from error
    if (version := getattr(extension, "VERSION", "unknown")) != VERSION:
        raise Error(f"the Rust engine is version {version}, but the package is {VERSION}: {_ADVICE}")
    return cast(Extension, extension)
