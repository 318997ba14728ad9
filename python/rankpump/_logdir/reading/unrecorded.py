"""Reads the logs and results of a run that has no record, such as one of version 0.1.0, into a `LauncherRecord`."""

import contextlib
import itertools
import os
import time
from collections import Counter

from rankpump._logdir import folder_format
from rankpump._logdir.folder_format import ATTEMPT_FOLDER, DEFAULT_LOG, RESULT_FILE, Fields
from rankpump._logdir.reading.folder import Folder
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.record import LauncherRecord
from rankpump._model.exit_codes import signal_in_format_1
from rankpump._os.files import names_in

UNRECORDED = "unrecorded"
"""Stands for the id of such a run."""

_MOST_FOR_A_RANK, _MOST_FOR_ALL = 256 << 10, 16 << 20  # of each stream's end, in which errors are looked for
_STALE_AFTER = 2.0  # in seconds: a result that is this much older than the attempt before is an earlier run's


def read_unrecorded(folder: Folder, with_results: bool) -> LauncherRecord:
    launcher, numbers = LauncherRecord(folder, UNRECORDED, None), itertools.count(2)
    later = (int(found[1]) for found in map(ATTEMPT_FOLDER.fullmatch, names_in(folder.path)) if found)
    attempts = sorted({0, *later})
    by_attempt = _results_by_attempt(launcher, attempts) if with_results else {}
    for attempt in sorted({*attempts, *by_attempt}):
        names = sorted(names_in(folder_format.attempt_folder(folder.path, attempt)))
        if of_parts := [found[2] for found in map(folder_format.PART.fullmatch, names) if found and with_results]:
            launcher.run, launcher.has_limit = max(of_parts), True
        results = by_attempt.get(attempt, [])
        stored = {rank["rank"]: rank for result in results for rank in result["ranks"]}
        logs: dict[int, list[Fields]] = {number: [] for number in stored}
        for found in filter(None, map(DEFAULT_LOG.fullmatch, reversed(names))):  # stdout comes before stderr
            number = int(found[1])
            path = f"attempt-{attempt}/{found[0]}" if attempt else found[0]
            logs.setdefault(number, []).append({"stream": found[2], "number": next(numbers), "path": path, "offset": 0})
        for number in sorted(logs):
            known = stored.get(number, {"label": str(number), "host": None})
            facts = {"rank": number, "local_rank": number, "label": known["label"], "host": known["host"], "pid": None}
            launcher.apply({"event": "rank", "time": 0, "attempt": attempt, **facts, "logs": logs[number]})
        if results:
            _apply_results(launcher, attempt, results, logs)
        elif by_attempt and attempt > max(by_attempt):
            launcher.attempts.pop(attempt, None)  # it is an earlier run's, but its logs are still shown
    launcher.story.clear()
    written = (result["time"] for results in by_attempt.values() for result in results)
    launcher.state, launcher.last_sign = "ended", max(written, default=time.time())
    return launcher


def run_of_result(folder: Folder) -> str | None:
    """The id of the run that has written the folder's result. None if there is no result."""
    for name in ("result.json", "result.node-0.json"):
        with contextlib.suppress(OSError), folder.open(os.path.join(folder.path, name)) as file:
            return folder_format.run_named_in(file) or UNRECORDED
    return None


def _results_by_attempt(launcher: LauncherRecord, attempts: list[int]) -> dict[int, list[Fields]]:
    """Those of the run that has written the top result, with one from each node."""
    root = launcher.folder.path
    top = _results_in(launcher, root)
    found = {attempt: _results_in(launcher, os.path.join(root, f"attempt-{attempt}")) for attempt in attempts}
    if top and all(
        result["format"] > 1 and folder_format.fault_in(result, folder_format.RESULT_NAMES) is None for result in top
    ):
        run, last = max((result["run"], result["attempt"]) for result in top)
        own = {attempt: [result for result in found[attempt] if result.get("run") == run] for attempt in found}
        earlier = {attempt: results for attempt, results in own.items() if attempt < last}
        return earlier | {last: [result for result in top if (result["run"], result["attempt"]) == (run, last)]}
    # In format 1 the top result is attempt 0's, and version 0.1.0 left those of earlier runs where they were.
    current, newest = {}, 0.0
    for attempt, results in (found | {0: top}).items():
        if results and (written := max(result["time"] for result in results)) > newest - _STALE_AFTER:
            current[attempt], newest = results, max(newest, written)
    return current


def _results_in(launcher: LauncherRecord, subfolder: str) -> list[Fields]:
    paths = (os.path.join(subfolder, name) for name in filter(RESULT_FILE.fullmatch, sorted(names_in(subfolder))))
    return [result for path in paths if (result := _read_result(launcher, path))]


def _read_result(launcher: LauncherRecord, path: str) -> Fields | None:
    try:
        with launcher.folder.open(path) as file:
            text, written = file.read(), os.fstat(file.fileno()).st_mtime
        if newer := folder_format.newer_format(text):
            launcher.is_damaged = True
            launcher.folder.complain(path, newer)
        result = folder_format.decode_result(text)
        for rank in result["ranks"] if result["format"] == 1 else ():
            rank["signal"] = signal_in_format_1(rank["returncode"], is_from_linux=False)
        return result | {"time": written}
    except ValueError as error:
        launcher.folder.complain(path, f"it is damaged: {error}")
    except OSError:
        pass
    launcher.is_damaged = True
    return None


def _apply_results(
    launcher: LauncherRecord, attempt: int, results: list[Fields], logs: dict[int, list[Fields]]
) -> None:
    ranks = [rank for result in results for rank in result["ranks"]]
    failed = {rank["rank"] for rank in ranks if rank["returncode"] and not rank["stopped"]}
    size = min(_MOST_FOR_A_RANK, _MOST_FOR_ALL // max(1, len(failed)))
    for fields in ranks:
        # Nothing says where a stop began in a rank's output, so only the errors of ranks that failed are looked for.
        own_logs = logs[fields["rank"]] if fields["rank"] in failed else []
        outputs = {
            log["stream"]: (_end_of(launcher, log["number"], min(size, receipt["bytes_read"])), 0, 0.0)
            for log in own_logs
            if (receipt := fields[log["stream"]])
        }
        rank = folder_format.rank_from(fields | {"diagnosis": None}, _outputs=outputs or None)
        kept = {"stdout": fields["stdout"], "stderr": fields["stderr"], "order": int(failed == {rank.rank})}
        event = folder_format.exit_fields(attempt, rank, {}, folder_format.diagnosis_fields(rank))
        launcher.apply({"event": "exit", "time": 0, **event, **kept})
    codes = [result["returncode"] for result in results]
    outcome = {
        "returncode": next(filter(None, codes), None if None in codes else 0),
        "timed_out": any(result["timed_out"] for result in results),
        "complete": all(result["complete"] for result in results),
        "lost": sum((Counter(result["lost"]) for result in results), Counter[str]()),
    }
    launcher.apply({"event": "result", "time": 0, "attempt": attempt, **outcome, "hung_after": None, "report": None})
    for result in results:
        if cause := _cause_outside_the_ranks(result):
            launcher.apply({"time": 0, "attempt": attempt, **cause})


def _cause_outside_the_ranks(result: Fields) -> Fields | None:
    """The event that stands for a code which the ranks' own exits do not give."""
    code, error = result["returncode"], result.get("error")
    if code and result.get("outcome") == "stopped":
        return {"event": "signal", "signal": f"signal {code - 128}", "number": code - 128, "to": "launcher"}
    if not code or result["timed_out"] or any(rank["returncode"] and not rank["stopped"] for rank in result["ranks"]):
        return None
    text = error if type(error) is str else f"the job ended with code {code}, which none of its remaining ranks has"
    return {"event": "error", "text": text, "returncode": code}


def _end_of(launcher: LauncherRecord, log: int, size: int) -> bytes:
    reader = LogReader(launcher, launcher.logs[log], 0)
    return reader.read_before(reader.size(), size)
