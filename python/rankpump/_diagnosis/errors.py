"""Finds the errors in a rank's output: tracebacks, fatal-signal dumps, C++ `terminate`, Rust panics, Julia errors.

The output is cut at each line that begins an error. Each piece then goes to the reader for its kind, which says how
many of its lines belong to the error. So every line is read about once, whatever the bytes are.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rankpump._diagnosis.origin import Raised
from rankpump._model.evidence import TAIL_SIZE, ErrorKind, FinalError
from rankpump._text.plain import mask_numbers, strip_controls


class PrintedError(NamedTuple):
    kind: ErrorKind
    start: int  # the index of its first line in the output
    end: int  # and of the line after its last
    lines: list[str]
    raised: list[Raised]  # the exceptions of a chain, the original first; a dump has none
    summary: str  # the one line that says most
    looks_fatal: bool  # False if it seems to have been caught, or to be from a thread or a child that the rank outlives
    is_surely_fatal: bool = False  # its text could not have come from an error that was caught

    def as_final(self) -> FinalError:
        """Keeps what a report needs, and drops what served only to find the error."""
        fatal = "no" if not self.looks_fatal else "surely" if self.is_surely_fatal else "probably"
        return FinalError(self.kind, "\n".join(map(strip_controls, self.lines)).strip("\n"), self.summary, fatal)


class _Start(NamedTuple):
    line: int
    kind: ErrorKind


_TRACEBACK = "Traceback (most recent call last)"
_WINDOWS_EXCEPTION = "Windows fatal exception: "
_MARKS: dict[str, ErrorKind] = {
    _TRACEBACK: "traceback",
    "Fatal Python error: ": "dump",
    _WINDOWS_EXCEPTION: "dump",
    "terminate called ": "terminate",
    "libc++abi: terminating": "terminate",
    " panicked at ": "panic",
    "\nStacktrace:": "julia",
    "\nin expression starting at ": "julia",
    "MPI_ABORT was invoked on rank": "mpi",
}
_MOST_MARKS = 100  # of each kind, counted from the end
_LONGEST_PLAIN_MESSAGE = 40  # in lines
_JULIA_MESSAGE_LINES = 30

_CHAIN_LINKS = ("was the direct cause of the following exception:", "another exception occurred:")
_TORCH_PREFIX = re.compile(r"\[rank\d{1,9}\]: ")
_FRAME_AT_START = re.compile(r'(?:.{0,500}\n){1,3}?(\[rank\d{1,9}\]: |)  File ".{1,500}", line \d{1,9}, in ')
_GROUP_LINE = re.compile(r" {2,40}[|+]")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>()]*(?::|$)")
_NAMED_ERROR = re.compile(r"[\w.]+(?:Error|Exception): ")
_OUTERMOST_FRAMES = (", in <module>", ", in _run_module_as_main")
_NOT_FATAL = re.compile(
    r"Exception in thread |Exception ignored |Error in atexit|\bERROR\b|^WARNING:\w*:|^Process \S+:$"
)
_PART_OF_MESSAGE = re.compile(
    r"\s|frame #\d|Exception raised from |CUDA kernel errors |For debugging consider |Compile with `|Search for `"
    r"|nccl[A-Z]\w+: |Last error:|stack backtrace:|note: |C\+\+ CapturedTraceback|#\d+ |/job:"
)
_OTHER_OUTPUT = re.compile(
    r"\[?\d\d+[-:/]\d\d|\[rank\d+\]:|\[?[IWEF]\d{3,4} |\[?(?:DEBUG|INFO|WARNING|ERROR)\b|\S+:\d+: \w*Warning: "
    r"|.{0,80}%\|"
    r"|(?:\S+: line \d+: +\d+ )?(?:Aborted|Segmentation fault|Killed)\b|make(?:\[\d+\])?: |Exception (?:ignored|in) "
)
_PART_OF_DUMP = re.compile(r"\s|$|(?:Current t|T)hread|Stack \(|Python runtime state|<")
_JULIA_START = re.compile(r"ERROR: |(?:\[\d+\] )?signal \(?\d+")
_PART_OF_JULIA = re.compile(r"\s|Stacktrace:|caused by: |in expression starting at |\.\.\.and \d+ more")


def with_lost_heading(text: str) -> str:
    """Gives a traceback a heading again, if it is so long that only its end was kept. A `RecursionError`'s can be."""
    if len(text) < TAIL_SIZE // 2 or not (frame := _FRAME_AT_START.match(text)) or _TRACEBACK in frame[0]:
        return text
    prefix = frame[1] or ""
    return f"{prefix}{_TRACEBACK}:\n{prefix}  ...\n{prefix}  (its first frames were not kept)\n{text[frame.start(1) :]}"


def errors_in(text: str, lines: list[str]) -> Iterator[PrintedError]:
    """Yields the errors, the last one first. `lines` is `text`, split at its newlines."""
    starts, end = _find_starts(text, lines), len(lines)
    if not starts and (error := _read_syntax_error(lines)):
        yield error
    later: PrintedError | None = None  # it is held back, since the error before it may turn out to be part of it
    while starts:
        chain = [starts.pop()]
        while starts and starts[-1].kind == chain[-1].kind == "traceback" and _is_linked(lines, chain[-1].line):
            chain.append(starts.pop())
        first, kind = chain[-1]
        if kind == "traceback":
            error = _read_traceback(lines, [start.line for start in reversed(chain)], end)
        else:
            error = _read_native(lines[first:end], first, kind)
        if later and _can_lead_to(error, later) and not any(lines[error.end : later.start]):
            error = _joined(error, later)
        elif later:
            yield later
        later, end = error, first
    if later:
        yield later


def _find_starts(text: str, lines: list[str]) -> list[_Start]:
    places: list[tuple[int, ErrorKind]] = []
    for mark, kind in _MARKS.items():
        place = len(text)
        for _ in range(_MOST_MARKS):
            if (place := text.rfind(mark, 0, place)) < 0:
                break
            places.append((place, kind))
    starts: dict[int, ErrorKind] = {}
    line = counted_to = 0
    for place, kind in sorted(places):
        line, counted_to = line + text.count("\n", counted_to, place), place
        if kind == "julia":  # its marks come after its first line, which could be any program's
            earlier = range(line, max(-1, line - _JULIA_MESSAGE_LINES), -1)
            if (first := next((index for index in earlier if _JULIA_START.match(lines[index])), None)) is not None:
                starts.setdefault(first, kind)
        elif not _is_quoted(lines, line):
            starts.setdefault(line, kind)
    return sorted(itertools.starmap(_Start, starts.items()))


def _is_quoted(lines: list[str], index: int) -> bool:
    """Says whether the mark is inside source code, one exception of a group, or an exception's message."""
    before, line = (_TORCH_PREFIX.sub("", text[:200], count=1) for text in (lines[index - 1], lines[index]))
    is_message = index > 0 and before.startswith("  ") and _NAMED_ERROR.match(line)
    return bool(is_message) or (line.startswith("    ") and "%|" not in line)


# Python:


def _is_linked(lines: list[str], start: int) -> bool:
    """Says whether the traceback that begins at this line continues the one before."""
    before = lines[max(0, start - 2) : start]
    return _is_nested(lines, start) or any(line.rstrip().endswith(_CHAIN_LINKS) for line in before)


def _is_nested(lines: list[str], start: int) -> bool:
    """Says whether a traceback is inside the message before it, as when torch passes on another process's error."""
    is_marked = f"Original {_TRACEBACK}" in lines[start] or f"{_TRACEBACK}: (RANK " in lines[start]
    return is_marked or lines[start - 1].endswith("with the following error:")


def _read_traceback(lines: list[str], starts: list[int], end: int) -> PrintedError:
    """`starts` has the first line of each traceback of a chain."""
    shown: list[str] = []
    raised: list[Raised] = []
    summary, looks_fatal = "", False
    for start, limit in itertools.pairwise([*starts, end]):
        piece, is_from_torch = _without_prefix(lines[start:limit])
        message_at = _find_message(piece)
        if limit == end and not is_from_torch:
            del piece[_end_of_traceback(piece, message_at) :]
        shown += piece
        message = piece[message_at:]
        summary = message[0].lstrip(" |") if message else summary
        words = "\n".join(line for line in message if not line.startswith(("    |   ", "  |   ")))
        if raised and _is_nested(lines, start):
            raised[-1] = Raised(raised[-1].frames + piece[:message_at], f"{words}\n{piece[0]}\n{raised[-1].message}")
            continue
        raised.append(Raised(piece[:message_at], words))
        # Only an uncaught exception gets torch's prefix. One that reaches the outermost frame is probably uncaught too,
        # though a `try` at the top of a script prints the same.
        first_frame = next((line for line in piece[1:3] if 'File "' in line), _OUTERMOST_FRAMES[0])
        is_logged = starts[0] > 0 and _NOT_FATAL.search(lines[starts[0] - 1][:500])
        looks_fatal = is_from_torch or (first_frame.endswith(_OUTERMOST_FRAMES) and not is_logged)
    end, summary = start + len(piece), summary or shown[0]
    return PrintedError("traceback", starts[0], end, shown, raised, summary, looks_fatal, is_from_torch)


def _without_prefix(piece: list[str]) -> tuple[list[str], bool]:
    """Takes the prefix off each line, and says whether it was torch's. Lines without torch's prefix end the piece."""
    before = piece[0][: piece[0].index(_TRACEBACK)]
    for words in ("Original ", "  + Exception Group "):
        before = before.removesuffix(words)
    width, first = len(before), piece[0][len(before) :]
    if torch := _TORCH_PREFIX.search(before):
        prefixed = itertools.takewhile(lambda line: line.startswith(torch[0]) or line == torch[0][:-1], piece[1:])
        return [first, *(line[len(torch[0]) :] for line in prefixed)], True
    if before.startswith("╭"):  # the top of rich's box
        return piece, False
    prefix = mask_numbers(before)
    if before and piece[1:] and mask_numbers(piece[1][:width]) == prefix:
        return [first, *(line[width:] if mask_numbers(line[:width]) == prefix else line for line in piece[1:])], False
    return [first, *piece[1:]], False  # such as a progress bar that had not ended its line


def _find_message(piece: list[str]) -> int:
    """The index of the line that names the exception. Another thread's lines may have come between the frames."""
    in_group, after_frames = piece[0].startswith("  + "), 1
    for index in range(1, len(piece)):
        line = piece[index][4:] if in_group else piece[index]
        if line.startswith((" ", "│", "╰")):
            after_frames = index + 1
        elif _EXCEPTION.match(line) and not "".join(piece[index + 1 : index + 2]).startswith('  File "'):
            return index
        elif index > after_frames + 5:
            break
    return after_frames


def _end_of_traceback(piece: list[str], message_at: int) -> int:
    if piece[0].startswith("  + "):
        return next((index for index, line in enumerate(piece) if not _GROUP_LINE.match(line)), len(piece))
    has_message = message_at < len(piece) and _EXCEPTION.match(piece[message_at])
    return _end_of_message(piece, message_at + 1) if has_message else message_at


def _end_of_message(piece: list[str], second_line: int) -> int:
    """Guesses where a message ends: at a line that looks like a log's, or that repeats but for its numbers."""
    end, plain_lines = min(second_line, len(piece)), 0
    certain_end = end  # after the lines that are known to be part of a message; it is used if the rest never ends
    for index in range(second_line, len(piece)):
        if not (line := piece[index]):
            continue
        if _OTHER_OUTPUT.match(line[:200]):
            break
        if not _PART_OF_MESSAGE.match(line):
            if (plain_lines := plain_lines + 1) > _LONGEST_PLAIN_MESSAGE:
                return certain_end
            if any(mask_numbers(line[:200]) == mask_numbers(later[:200]) for later in piece[index + 1 : index + 3]):
                break
        end = index + 1
        certain_end = certain_end if plain_lines else end
    return end


def _read_syntax_error(lines: list[str]) -> PrintedError | None:
    """Reads a syntax error in the script itself, which comes without a traceback."""
    for start in range(max(0, len(lines) - 8), len(lines)):
        if lines[start].startswith('  File "'):
            piece = lines[start : start + 5]
            piece = piece[: _find_message(piece) + 1]
            if piece[-1].startswith(("SyntaxError: ", "IndentationError: ", "TabError: ")):
                raised = [Raised([], piece[-1])]
                return PrintedError("traceback", start, start + len(piece), piece, raised, piece[-1], True)
    return None


# The other kinds:


def _read_native(piece: list[str], start: int, kind: ErrorKind) -> PrintedError:
    end, message = _READERS[kind](piece)
    column = min((piece[0].find(mark) for mark, of in _MARKS.items() if of == kind and mark in piece[0]), default=0)
    if kind == "panic":
        column = max(0, piece[0].rfind("thread '", 0, column))
    # The list of loaded modules can fill a screen, and says nothing about the fault.
    lines = [piece[0][column:], *(line for line in piece[1:end] if not line.startswith("Extension modules: "))]
    # Python prints the dump of a Windows exception before any handler has had its turn (cpython#75882).
    may_be_handled = lines[0].startswith(_WINDOWS_EXCEPTION)
    looks_fatal = lines[0].startswith("thread 'main'") if kind == "panic" else not may_be_handled
    summary = (message or lines)[0].strip()
    raised = [Raised([], "\n".join(message))] if message else []
    return PrintedError(kind, start, start + end, lines, raised, summary, looks_fatal, is_surely_fatal=looks_fatal)


def _read_dump(piece: list[str]) -> tuple[int, list[str]]:
    end = _end_of_run(piece, lambda line: _PART_OF_DUMP.match(line) or line.startswith("Extension modules: "))
    return end, []


def _read_terminate(piece: list[str]) -> tuple[int, list[str]]:
    if piece[1:] and piece[1].lstrip().startswith("what():"):
        return (end := _end_of_message(piece, 2)), piece[1:end]
    return 1, piece[:1] if "exception of type" in piece[0] else []  # Apple's library says it all in one line


def _read_panic(piece: list[str]) -> tuple[int, list[str]]:
    message_at = 1 if piece[0].endswith(":") else 0  # before Rust 1.73 the message was in the first line
    notes = (index + 1 for index, line in enumerate(piece[:200]) if line.startswith("note: ") and "BACKTRACE" in line)
    end = next(notes, None) or _end_of_message(piece, message_at + 1)
    return end, piece[message_at:end]


def _read_julia(piece: list[str]) -> tuple[int, list[str]]:
    if not piece[0].startswith("ERROR: "):  # a signal's backtrace
        last = (index + 1 for index, line in enumerate(piece) if line.startswith("Allocations: "))
        return next(last, None) or _end_of_run(piece, lambda line: " at " in line or "(ip: " in line), []
    marks = ("Stacktrace:", "in expression starting at ")
    message_end = next((index for index, line in enumerate(piece) if line.startswith(marks)), 1)
    end = message_end + _end_of_run(piece[message_end:], lambda line: not line or _PART_OF_JULIA.match(line))
    return min(end, len(piece)), piece[:message_end]


def _read_mpi(piece: list[str]) -> tuple[int, list[str]]:
    return _end_of_run(piece[:4], lambda line: line and not line.startswith(("NOTE", "---"))), []


_READERS: dict[ErrorKind, Callable[[list[str]], tuple[int, list[str]]]] = {
    "dump": _read_dump,
    "terminate": _read_terminate,
    "panic": _read_panic,
    "julia": _read_julia,
    "mpi": _read_mpi,
}
"""Each returns how many lines of its piece are the error, and which of them are its message."""


def _end_of_run(piece: list[str], belongs: Callable[[str], object]) -> int:
    """Counts the first line, and those after it that belong, less any blank ones at the end."""
    end = next((index for index in range(1, len(piece)) if not belongs(piece[index])), len(piece))
    while end > 1 and not piece[end - 1]:
        end -= 1
    return end


def _can_lead_to(first: PrintedError, second: PrintedError) -> bool:
    """Says whether the second may be the first one's effect. A dump that is not fatal has been outlived."""
    return "traceback" not in (first.kind, second.kind) and (first.looks_fatal or first.kind != "dump")


def _joined(first: PrintedError, second: PrintedError) -> PrintedError:
    """Makes one error of two, such as a C++ `terminate` and its abort's dump, or a panic that is passed on."""
    return first._replace(
        end=second.end,
        lines=[*first.lines, "", *second.lines],
        raised=first.raised + second.raised,
        looks_fatal=first.looks_fatal or second.looks_fatal,
    )
