"""Where a Python rank stands: read from py-spy or from Python's own dump, judged, grouped and shown."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rankpump._diagnosis.errors import PrintedError, errors_in
from rankpump._diagnosis.origin import COLLECTIVE, INSTALLED
from rankpump._model.evidence import INTO_WORKER, Frame, Frames, Stack
from rankpump._text.plain import as_text, strip_controls
from rankpump._util.ranges import name_ranks

NO_PYTHON = "stacks are taken only of Python programs, and none was found"
TOO_SLOW = "its host or py-spy did not answer in time"

MOST_FRAMES = 40
_FEWER_FRAMES = 8  # for each group after the first
_MOST_THREADS = 3  # besides the main one
_MOST_REASONS = 3

_FRAME = re.compile(r' +File "(.{1,4096}?)", line (\d{1,9}),? in (.*)')
_THREAD = re.compile(r"(?:Current t|T)hread (0x[0-9a-f]+(?: \[.{0,64}\])?) \(most|Stack \(most")
_WAITS = (
    COLLECTIVE
    # A GPU runs a collective in the background, so a rank waits for it at the next call that needs the result.
    + r"|synchronize|block_until_ready|_engine_run_backward"
)
_WAITING_FUNCTION = re.compile(_WAITS, re.IGNORECASE)
_WAITING_CALL = re.compile(rf"\b({_WAITS}|mx\.eval|(?<=\.)item)\(", re.IGNORECASE)
_WAITING_FILE = re.compile(
    r"[/\\]torch[/\\](?:distributed[/\\](?!checkpoint|elastic)|nn[/\\]parallel[/\\])"
    r"|/jax/_src/(?:array|distributed|pjit|pmap|interpreters/pxla)\.py"
)
_WAITS_FOR_WORKER = re.compile(r"/multiprocessing/|/concurrent/futures/|/torch/utils/data/dataloader\.py")


def place_of(stack: Stack) -> Frame:
    """The innermost frame of the user's own code, or else the innermost of all."""
    return stack.frames[_place_in(stack.frames)]


def is_exiting(stack: Stack) -> bool | None:
    """Says whether the script has ended, and Python runs exit handlers or waits for threads. None if not known."""
    if not stack.frames or len(stack.frames) >= 100:  # Python's dump leaves out the frames after the first hundred
        return None
    return stack.frames[0][2] not in ("<module>", "_run_module_as_main")


def waits_in(stack: Stack) -> str | None:
    """Names the collective in which the rank waits for others."""
    if not stack.frames:
        return None
    inner = stack.frames[_place_in(stack.frames) :]
    for file, _, function in inner:
        if _WAITING_FUNCTION.fullmatch(function):
            return "backward" if function == "_engine_run_backward" else function
        if function == "_wait" and file.endswith("threading.py"):
            return "Barrier.wait"
    if _WAITING_FILE.search(inner[-1][0]):
        return inner[-1][2]
    # A call into an extension, such as mlx's, leaves no frame. Only the line of code shows it.
    call = _WAITING_CALL.search(stack.source) if len(inner) == 1 else None
    return call[1] if call else None


def waits_for_worker(stack: Stack) -> bool:
    """Says whether the rank is in a call that waits for a process of its own, such as a data loader's."""
    inner = stack.frames[_place_in(stack.frames) :] if stack.frames else ()
    return any(_WAITS_FOR_WORKER.search(file) for file, _, _ in inner) and not waits_in(stack)


def with_worker(stack: Stack, workers: Iterable[Stack]) -> Stack:
    """Continues a rank's stack with that of a worker that is in the user's code, and so not waiting for work."""
    busy = []
    for worker in workers:
        # A forked worker begins with copies of its parent's frames.
        starts = (
            index for index, frame in enumerate(worker.frames) if frame[0].endswith("/multiprocessing/process.py")
        )
        if any(map(_is_own, frames := worker.frames[max(starts, default=-1) + 1 :])):
            busy.append(frames)
    frames = min(busy, key=lambda frames: "/multiprocessing/" in frames[-1][0], default=())
    return stack._replace(frames=(*stack.frames, INTO_WORKER, *frames)) if frames else stack


def show(stack: Stack, most_frames: int | None = None, with_threads: bool = True) -> str:
    lines = _show_frames(stack.frames, most_frames, stack.source)
    for name, frames in stack.threads if with_threads else ():
        lines += [f"thread {name}:", *_show_frames(frames, most_frames and _FEWER_FRAMES, "")]
    return "\n".join(lines)


def from_py_spy(output: str) -> Stack | None:
    """Reads the output of `py-spy dump --json`. Of several processes it takes the last, which is the deepest."""
    try:
        threads = [thread for thread in json.loads(output) if thread["frames"]]
        threads = [thread for thread in threads if thread["pid"] == threads[-1]["pid"]]
        threads.sort(
            key=lambda thread: thread["thread_name"] == "MainThread" or thread["os_thread_id"] == thread["pid"]
        )
        named = [
            (str(thread["thread_name"] or thread["thread_id"]), [_py_spy_frame(frame) for frame in thread["frames"]])
            for thread in threads
        ]
    except (ValueError, KeyError, TypeError):
        return None
    return _from_threads(named)


def _py_spy_frame(frame: Mapping[str, str]) -> Frame:
    return frame["filename"], int(frame["line"]), frame["name"].rpartition(".")[2]  # Python's dump omits the class too


def from_output(data: bytes) -> Stack | None:
    """Reads the dump that SIGABRT makes Python print, or the traceback of a rank that lost a peer before."""
    text = as_text(data)
    errors = (error for error in errors_in(text, text.split("\n")) if error.looks_fatal)
    return next(filter(None, map(_first_stack_in, errors)), None)


def from_dumps(data: bytes) -> list[Stack]:
    """Reads the dumps that several processes have printed, one after another."""
    dumps = as_text(data).split("Fatal Python error: ")[1:]
    return list(filter(None, (from_error("dump", dump.split("\n")) for dump in dumps)))


def _first_stack_in(error: PrintedError) -> Stack | None:
    """Reads an error's stack. In a chain of tracebacks that is the first: the others came while handling it."""
    if error.kind != "traceback":
        return from_error(error.kind, error.lines)
    first = itertools.takewhile(lambda line: line.startswith(" "), error.lines[1:])
    return from_error(error.kind, first)


def from_error(kind: str, lines: Iterable[str]) -> Stack | None:
    """Reads the Python frames in a dump or a traceback."""
    threads: list[tuple[str, list[Frame]]] = [("", [])]
    for line in lines:
        if frame := _FRAME.match(line):
            threads[-1][1].append((frame[1], int(frame[2]), frame[3]))
        elif heading := _THREAD.match(line):
            threads.append((heading[1] or "", []))
    step = -1 if kind == "traceback" else 1
    return _from_threads([(name, frames[::step]) for name, frames in threads if frames])


def _from_threads(threads: list[tuple[str, list[Frame]]]) -> Stack | None:
    """Makes a stack. In `threads` the main one comes last, and each one's innermost frame first."""
    if not threads:
        return None
    *others, (_, main) = (
        (
            strip_controls(name),
            tuple((strip_controls(file), line, strip_controls(function)) for file, line, function in frames[::-1]),
        )
        for name, frames in threads
    )
    own = [(name, frames) for name, frames in others if any(map(_is_own, frames))]
    return Stack(main, tuple(own[:_MOST_THREADS]))


def _is_own(frame: Frame) -> bool:
    return not INSTALLED.search(frame[0])


def _place_in(frames: Frames) -> int:
    return next((index for index in reversed(range(len(frames))) if _is_own(frames[index])), len(frames) - 1)


def _show_frames(frames: Frames, most: int | None, source: str) -> list[str]:
    """Lists the frames. Past `most` of them the middle goes, but never the frame that is marked."""
    place, lines, left_out = _place_in(frames), [], 0
    for index, (file, line, function) in enumerate(frames):
        if (
            most
            and most // 4 <= index < len(frames) - (most - most // 4)
            and index != place
            and frames[index] != INTO_WORKER
        ):
            left_out += 1
            continue
        if left_out:
            lines.append(f"  ... {left_out} more frame{'s' * (left_out > 1)} ...")
        if frames[index] == INTO_WORKER:
            lines, left_out = [*lines, "  it waits for a worker process, which is at:"], 0
            continue
        mark, left_out = ">" if index == place and _is_own(frames[index]) else " ", 0
        lines.append(f'{mark} File "{file}", line {line}, in {function}')
        lines += [f"    {source}"] if index == place and source else []
    return lines


def name_place(stack: Stack) -> str:
    file, line, function = place_of(stack)
    return f"{file}:{line} in {function}" + ", in a worker process" * (INTO_WORKER in stack.frames)


def show_grouped(stacks: Mapping[int, Stack], most_groups: int) -> list[str]:
    """Shows equal stacks once. Ranks that wait for no other come first, since the rest are waiting for them."""
    groups: dict[Frames, list[int]] = defaultdict(list)
    without: dict[str, list[int]] = defaultdict(list)
    for rank, stack in stacks.items():
        (groups[stack.frames] if stack.frames else without[stack.why_none]).append(rank)
    ordered = sorted(groups.values(), key=lambda ranks: (bool(waits_in(stacks[ranks[0]])), len(ranks), ranks[0]))
    lines = []
    for index, ranks in enumerate(ordered[:most_groups]):
        stack = stacks[ranks[0]]
        waiting = f", waiting in {call}" if (call := waits_in(stack)) else ""
        text = show(stack, _FEWER_FRAMES if index else MOST_FRAMES, with_threads=len(ranks) == 1 and not index)
        lines += [f"{name_ranks(ranks)} at {name_place(stack)}{waiting}:", *(f"  {line}" for line in text.split("\n"))]
    lines += _by_place({rank: stacks[rank] for ranks in ordered[most_groups:] for rank in ranks}, most_groups)
    reasons = sorted(without.items(), key=lambda reason: -len(reason[1]))
    lines += (f"no stack of {name_ranks(ranks)}: {why}" for why, ranks in reasons[:_MOST_REASONS])
    if rest := [rank for _, ranks in reasons[_MOST_REASONS:] for rank in ranks]:
        lines.append(f"no stack of {name_ranks(rest)}, for other reasons")
    return lines


def _by_place(stacks: Mapping[int, Stack], most: int) -> list[str]:
    """One line for each place, for the groups that there is no room for."""
    places: dict[str, list[int]] = defaultdict(list)
    for rank, stack in stacks.items():
        places[name_place(stack)].append(rank)
    lines = [f"{name_ranks(ranks)} at {place}" for place, ranks in list(places.items())[:most]]
    rest = [rank for ranks in list(places.values())[most:] for rank in ranks]
    return [*lines, f"{name_ranks(rest)} at {len(places) - most} other places"] if rest else lines
