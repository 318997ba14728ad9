"""The format of a log folder, for its writer and its readers alike. docs/log-folders.md describes it for users.

Later releases must read all of this. They may add events and fields, so a reader ignores those that it does not know.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from rankpump._model.exit_codes import signal_behind
from rankpump._model.sink import Sink
from rankpump._results.rank_result import RankResult, Receipt
from rankpump._results.result import Result

FORMAT = 2

SIGN_OF_LIFE = 10.0
"""A launcher writes down the time this often, so that a reader on another host can tell that it still runs."""
SILENT_AFTER = 6 * SIGN_OF_LIFE
_LONGEST_SIGN = 256

Fields = dict[str, Any]

# Names:

RUN_FIELD, LATEST = "{run}", "latest"
RECORDS = ".rankpump"
"""It has a folder for each run. It is hidden, so that a glob such as `logs/*` finds what it found without it."""

ATTEMPT_FOLDER = re.compile(r"attempt-([0-9]{1,9})")
RESULT_FILE = re.compile(r"result(?:\.node-([0-9]{1,9}))?\.json")
EVENTS_FILE = re.compile(r"events(?:\.node-([0-9]{1,9}))?\.jsonl")
SIGN_FILE = re.compile(r"alive(?:\.node-[0-9]{1,9})?\.txt")
RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]{6}")
CONCURRENT_FOLDER = re.compile(rf"concurrent-({RUN_ID.pattern})")
DEFAULT_LOG = re.compile(r"rank-([0-9]{1,9})\.(stdout|stderr)\.log")
PART = re.compile(rf"(.+)\.({RUN_ID.pattern})\.([0-9]{{14}})", re.DOTALL)


def run_id_at(when: float) -> str:
    """The time in UTC, to the microsecond."""
    seconds, microseconds = divmod(round(when * 1e6), 10**6)
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(seconds))}-{microseconds:06}"


def time_of_run_id(run: str) -> float:
    import datetime  # deferred: it is needed only if a clock has been wrong

    return datetime.datetime.strptime(f"{run}+0000", "%Y%m%d-%H%M%S-%f%z").timestamp()


def concurrent_path(folder: str, run: str) -> str:
    """Where a run writes if another is alive in the folder."""
    return os.path.join(folder, f"concurrent-{run}")


def records_path(root: str, run: str) -> str:
    return os.path.join(root, RECORDS, run)


def attempt_folder(root: str, attempt: int) -> str:
    return os.path.join(root, f"attempt-{attempt}") if attempt else root


def result_path(root: str, attempt: int | None, node: int | None) -> str:
    """Of one attempt's result, or for None, of the run's."""
    folder = root if attempt is None else os.path.join(root, f"attempt-{attempt}")
    return os.path.join(folder, f"result{_of_node(node)}.json")


def events_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"events{_of_node(node)}.jsonl")


def index_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"times{_of_node(node)}.bin")


def sign_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"alive{_of_node(node)}.txt")


def part_path(log: str, run: str, offset: int) -> str:
    """A log with a limit goes on in parts. `offset` is where this one's first byte would have been in the log."""
    return f"{log}.{run}.{offset:014}"


def describe_log(path: str, has_limit: bool) -> str:
    """For a report's words on where all of a rank's output is."""
    return f"{path}*, less what was trimmed" if has_limit else path


def _of_node(node: int | None) -> str:
    return "" if node is None else f".node-{node}"


class Sign(NamedTuple):
    """A launcher's sign of life."""

    time: float  # as the run's lines and events have it
    system_time: float = 0.0  # it is earlier if the system's clock has been set back; format 1 has none
    process: str | None = None


# The index of times. src/workers/index.rs writes it too.


# The shapes of the JSON: a type, a function that checks, (None, shape) for one that may be null, [shape] for a list,
# or a dictionary of fields. Words such as a stream's `reason` are any text, since a later release may add some.


class Exactly(tuple[Any, ...]):
    """A list with one item of each of these shapes."""


def _count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 62


def _seconds(value: object) -> bool:
    return type(value) in (int, float) and -1 <= value < 1 << 33  # type: ignore[operator]


def _time(value: object) -> bool:
    """Windows cannot show a time near 1970."""
    return _seconds(value) and value > 1e6  # type: ignore[operator]


_FRAMES = [Exactly((str, int, str))]
_RECEIPT = (None, {"bytes_read": _count, "idle": _seconds, "reason": (None, str)})
_RANK = {"rank": _count, "label": str, "host": (None, str), "returncode": (None, int), "stopped": bool}
_RANK |= {"stdout": _RECEIPT, "stderr": _RECEIPT}
_OUTCOME = {"returncode": (None, int), "timed_out": bool, "complete": bool, "lost": dict}
_LOG = {"stream": str, "number": _count, "path": str, "offset": _count}
DIAGNOSIS: dict[str, tuple[object, object]] = {
    "error": ({"kind": str, "text": str, "summary": str, "fatal": str}, None),
    "lines_after": (_count, 0),
    "last_lines_after": ([str], []),
    "peer": (("went away", "did not answer").__contains__, None),
    "peer_words": (str, ""),
    "also_lost_a_peer": (bool, False),
    "old_error": (str, ""),
    "killer": (("memory", "launcher").__contains__, None),
    "remark": (str, ""),
    "last_lines": ({"stdout": str, "stderr": str}, {"stdout": "", "stderr": ""}),
    "stack": ({"frames": _FRAMES, "threads": [Exactly((str, _FRAMES))], "source": str, "why_none": str}, None),
}
"""Each field's shape, and what a reader takes if it has another. So no diagnosis keeps an exit from being read."""

RESULT = {"format": int, **_OUTCOME, "ranks": [_RANK]}
RESULT_NAMES = {"run": str, "attempt": _count}
"""From format 2 on, a result says what it is of."""

EVENTS: dict[str, Mapping[str, object]] = {
    "run": {
        "format": int,
        "run": str,
        "version": str,
        "host": str,
        "pid": int,
        "process": (None, str),
        "nodes": _count,
        "start": _time,
        "limit": (None, _count),
    },
    "attempt": {"attempt": _count, "command": (None, [str])},
    "rank": {
        "attempt": _count,
        "rank": _count,
        "local_rank": _count,
        "label": str,
        "host": (None, str),
        "pid": (None, int),
        "logs": [_LOG],
    },
    "gap": {"number": _count, "offset": _count, "size": _count, "cause": str},
    "emptied": {"number": _count, "offset": _count, "position": _count},
    "remade": {"number": _count},  # only in format 1
    "message": {"text": str},
    "signal": {"signal": str, "to": str},
    "stop": {"ranks": [_count]},
    "exit": {"attempt": _count, **_RANK, "exited": (None, _time), "order": _count, "diagnosis": (None, dict)},
    "forget": {"attempt": _count, "rank": _count},
    "result": {"attempt": _count, **_OUTCOME, "hung_after": (None, _seconds), "report": (None, str)},
    "error": {"attempt": _count, "text": str},
    "end": {},
}


def fault_in(value: object, shape: Any) -> str | None:
    """None if the value has this shape. Otherwise the path to a missing or wrong field, as in ".logs.path"."""
    if type(shape) is dict:
        if type(value) is not dict:
            return ""
        for name, inner in shape.items():
            if (fault := fault_in(value.get(name, ...), inner)) is not None:
                return f".{name}{fault}"
        return None
    if type(shape) is tuple:
        return None if value is None else fault_in(value, shape[1])
    if isinstance(shape, list | Exactly):
        if type(value) is not list or (type(shape) is Exactly and len(value) != len(shape)):
            return ""
        faults = map(fault_in, value, shape if type(shape) is Exactly else shape * len(value))
        return next((fault for fault in faults if fault is not None), None)
    return None if (type(value) is shape if isinstance(shape, type) else shape(value)) else ""


# Writing:


def encode_event(event: str, when: float, fields: Fields) -> bytes:
    return json.dumps({"time": when, "event": event, **fields}).encode() + b"\n"


def encode_sign(sign: Sign) -> bytes:
    """It is always as long, since it is written over the last."""
    return f"{sign.time:014.3f} {sign.system_time:014.3f} {sign.process or ''}\n".encode()


def result_fields(result: Result, run: str | None, attempt: int, trimmed: Mapping[tuple[int, str], int]) -> Fields:
    """Those of result.json. `trimmed` is by rank and stream."""
    fields: Fields = {"format": FORMAT, "run": run, "attempt": attempt, **outcome_fields(result)}
    if result.returncode == 0 and result.outcome == "stopped":
        fields["stopped"] = True
    if result._forgotten.failed:
        fields["forgotten_failures"] = result._forgotten.failed
    if result._launcher.error:
        fields["error"] = result._launcher.error
    fields["culprit"] = result.culprit.rank if result.culprit else None
    return fields | {"ranks": [rank_fields(rank, trimmed) | {"error": rank.error} for rank in result]}


def encode_result(fields: Fields) -> str:
    return json.dumps(fields) + "\n"


def outcome_fields(result: Result) -> Fields:
    lost: dict[str, int] = {}
    for sink, count in result.lost.items():
        lost[repr(sink)] = lost.get(repr(sink), 0) + count
    return {**result._public(), "lost": lost}


def rank_fields(rank: RankResult, trimmed: Mapping[tuple[int, str], int]) -> Fields:
    fields = {name: value for name, value in rank._public().items() if name != "killed" or value}
    fields["exited"] = rank._exited_at
    if name := signal_behind(rank.returncode, rank._signal_name):
        fields["signal"] = name
    return fields | {
        name: _receipt_fields(receipt, trimmed.get((rank.rank, name))) for name, receipt in rank._receipts()
    }


def _receipt_fields(receipt: Receipt, trimmed: int | None) -> Fields:
    fields = {"bytes_read": receipt.bytes_read, "idle": receipt.idle, "reason": receipt.reason}
    return fields | {"trimmed": trimmed} if trimmed else fields


def exit_fields(
    attempt: int, rank: RankResult, trimmed: Mapping[tuple[int, str], int], diagnosis: Fields | None
) -> Fields:
    return {"attempt": attempt, **rank_fields(rank, trimmed), "order": rank._exit_order, "diagnosis": diagnosis}


def diagnosis_fields(rank: RankResult) -> Fields | None:
    """They hold all that a report says of the rank, so a report needs no log, and is the same as the launcher's."""
    if not rank._outputs:
        return None
    from rankpump._diagnosis.quoting import whole_last_lines  # deferred: a healthy job needs no diagnosis

    ending, error, stack = rank._ending, rank._ending.error, rank._stack
    fields = None
    if error:
        fatal = "surely" if error.is_surely_fatal else "probably" if error.looks_fatal else "no"
        fields = {"kind": error.kind, "text": error.text(), "summary": error.summary, "fatal": fatal}
    return {
        "error": fields,
        "lines_after": ending.lines_after,
        "last_lines_after": list(ending.last_lines),
        "peer": ending.peer_failure,
        "peer_words": ending.peer_words,
        "also_lost_a_peer": ending.also_lost_a_peer,
        "old_error": ending.old_error,
        "killer": rank._killer,
        "remark": rank._remark,
        "last_lines": {
            name: "\n".join(whole_last_lines(rank._tail_before_stop(name))) for name in ("stdout", "stderr")
        },
        "stack": dict(zip(("frames", "threads", "source", "why_none"), stack, strict=True))
        if rank._stack_fields
        else None,
    }


# Reading:


def decode_event(line: bytes) -> Fields | None:
    """None for an event that a later release has added. It raises `ValueError` with the cause of any damage."""
    event = _decode(line, {"time": _time, "event": str})
    return _checked(event, EVENTS[event["event"]]) if event["event"] in EVENTS else None


def read_sign(file: BinaryIO) -> Sign | None:
    words = file.read(_LONGEST_SIGN).decode(errors="replace").strip().split(" ", 2)
    with contextlib.suppress(ValueError):
        if all(map(_time, times := [float(word) for word in words[:2]])):
            return Sign(times[0], times[1] if times[1:] else 0.0, words[2] if words[2:] else None)
    return None


def run_named_in(result: BinaryIO) -> str | None:
    """The id in a result's file. Version 0.1.0 wrote none."""
    found = re.search(rb'"run": "([-0-9]+)"', result.read(1 << 16))
    return found[1].decode() if found else None


def decode_result(text: bytes) -> Fields:
    return _decode(text, RESULT)


def _decode(text: bytes, shape: Mapping[str, object]) -> Fields:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    return _checked(value, shape)


def _checked(value: Any, shape: Mapping[str, object]) -> Fields:
    if (fault := fault_in(value, shape)) is not None:
        raise ValueError(f"its field {fault[1:]!r} is missing or wrong" if fault else "it is no JSON object")
    if "lost" in shape and not all(map(_count, value["lost"].values())):
        raise ValueError("its field 'lost' is wrong")
    return value  # type: ignore[no-any-return]


class StoredSink(Sink):
    """Stands for a sink of a launcher that has gone, as a key of `Result.lost`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


def rank_from(fields: Fields, **private: object) -> RankResult:
    """From an "exit" event, or a rank of result.json. The caller adds what only it knows, such as the logs' paths."""
    made = {name: fields[name] for name in _RANK} | {"killed": fields.get("killed") is True}
    for name in ("stdout", "stderr"):
        if receipt := fields[name]:
            made[name] = Receipt(
                bytes_read=receipt["bytes_read"], tail=b"", idle=receipt["idle"], reason=receipt["reason"]
            )
    made |= {"_command": "", "_running": False, "_logs": {}, "_remark": ""}
    made["_signal_name"] = signal if type(signal := fields.get("signal")) is str and signal.isalnum() else ""
    made["_exited_at"] = fields["exited"] if _time(fields.get("exited")) else None
    if said := fields.get("diagnosis"):
        made |= _private_fields_from(said)
    return RankResult(**made | private)


def _private_fields_from(given: Fields) -> Fields:
    said: Fields = {
        name: given[name] if fault_in(given.get(name, ...), shape) is None else otherwise
        for name, (shape, otherwise) in DIAGNOSIS.items()
    }
    error, stack = said["error"], said["stack"]
    if error:
        lines, fatal = error["text"].split("\n"), error["fatal"]
        place, messages = (0, 0), list[str]()  # these served only to find the error and the victims
        error = error["kind"], *place, lines, messages, error["summary"], fatal != "no", fatal == "surely"
    if stack:
        threads = tuple((name, tuple(map(tuple, frames))) for name, frames in stack["threads"] if frames)
        stack = tuple(map(tuple, stack["frames"])), threads, stack["source"], stack["why_none"]
    after = said["lines_after"], tuple(said["last_lines_after"])
    peer = said["peer"], said["peer_words"], said["also_lost_a_peer"]
    return {
        "_ending_fields": (error, *after, *peer, said["old_error"]),
        "_stack_fields": stack or (),
        "_outputs": {name: (said["last_lines"][name].encode(errors="replace"), 0, 0) for name in ("stdout", "stderr")},
        "_killer": said["killer"],
        "_remark": said["remark"],
    }


def newer_format(text: bytes) -> str | None:
    """Words for a result or a run's first event that says it is of a later format. The rest may have any shape."""
    found = re.search(rb'"format": *([0-9]{1,9})', text[:200])
    if found and int(found[1]) > FORMAT:
        return f"it is of format {int(found[1])}, and this rankpump knows none above {FORMAT}: upgrade it to read all"
    return None
