"""Reads the logs and results of a run that has no record, such as one of version 0.1.0, as if it had one."""

import contextlib
import itertools
import os
import time
from collections import Counter
from typing import NamedTuple

from rankpump._logdir.format import paths
from rankpump._logdir.format.events import AttemptEnded, LogEntry, RankFinished, RankStarted
from rankpump._logdir.format.paths import ATTEMPT_FOLDER, DEFAULT_LOG, RESULT_FILE
from rankpump._logdir.format.ranks import load_rank, store_diagnosis
from rankpump._logdir.format.result_file import ResultFile, StoredOutcome, decode_result, newer_format, run_named_in
from rankpump._logdir.reading.folder import Folder
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.record import LauncherRecord
from rankpump._model.events import LauncherFailed, Signalled
from rankpump._model.evidence import StreamTail
from rankpump._os.files import names_in

UNRECORDED = "unrecorded"
"""Stands for the id of such a run."""

_MOST_FOR_A_RANK, _MOST_FOR_ALL = 256 << 10, 16 << 20  # of each stream's end, in which errors are looked for
_STALE_AFTER = 2.0  # in seconds: a result that is this much older than the attempt before is an earlier run's


class _FoundResult(NamedTuple):
    written: float
    result: ResultFile


def read_unrecorded(folder: Folder, with_results: bool) -> LauncherRecord:
    launcher, numbers = LauncherRecord(folder, UNRECORDED, None), itertools.count(2)
    later = (int(found[1]) for found in map(ATTEMPT_FOLDER.fullmatch, names_in(folder.path)) if found)
    attempts = sorted({0, *later})
    by_attempt = _results_by_attempt(launcher, attempts) if with_results else {}
    for attempt in sorted({*attempts, *by_attempt}):
        names = sorted(names_in(paths.attempt_folder(folder.path, attempt)))
        if of_parts := [found[2] for found in map(paths.PART.fullmatch, names) if found and with_results]:
            launcher.run, launcher.has_limit = max(of_parts), True
        results = by_attempt.get(attempt, [])
        stored = {rank.end.rank: rank.end for _, result in results for rank in result.ranks}
        logs: dict[int, list[LogEntry]] = {number: [] for number in stored}
        for found in filter(None, map(DEFAULT_LOG.fullmatch, reversed(names))):  # stdout comes before stderr
            path = f"attempt-{attempt}/{found[0]}" if attempt else found[0]
            logs.setdefault(int(found[1]), []).append(LogEntry(found[2], next(numbers), path, 0))
        for number in sorted(logs):
            label, host = (stored[number].label, stored[number].host) if number in stored else (str(number), None)
            launcher.apply(RankStarted(attempt, number, number, label, host, None, logs[number]))
        if results:
            _apply_results(launcher, attempt, [result for _, result in results])
        elif by_attempt and attempt > max(by_attempt):
            launcher.attempts.pop(attempt, None)  # it is an earlier run's, but its logs are still shown
    launcher.story.clear()
    written = (time for results in by_attempt.values() for time, _ in results)
    launcher.state, launcher.last_sign = "ended", max(written, default=time.time())
    return launcher


def run_of_result(folder: Folder) -> str | None:
    """The id of the run that has written the folder's result. None if there is no result."""
    for name in ("result.json", "result.node-0.json"):
        with contextlib.suppress(OSError), folder.open(os.path.join(folder.path, name)) as file:
            return run_named_in(file) or UNRECORDED
    return None


def _results_by_attempt(launcher: LauncherRecord, attempts: list[int]) -> dict[int, list[_FoundResult]]:
    """Finds the results of the run that has written the top one. An attempt has one from each node."""
    root = launcher.folder.path
    top = _results_in(launcher, root)
    found = {attempt: _results_in(launcher, os.path.join(root, f"attempt-{attempt}")) for attempt in attempts}
    names = [(result.run, result.attempt) for _, result in top if result.run and result.attempt is not None]
    if top and len(names) == len(top):
        run, last = max(names)
        earlier = {n: [one for one in found[n] if one.result.run == run] for n in found if n < last}
        return earlier | {last: [one for one, name in zip(top, names, strict=True) if name == (run, last)]}
    # In format 1 the top result is attempt 0's, and version 0.1.0 left those of earlier runs where they were.
    current, newest = {}, 0.0
    for attempt, results in (found | {0: top}).items():
        if results and (written := max(one.written for one in results)) > newest - _STALE_AFTER:
            current[attempt], newest = results, max(newest, written)
    return current


def _results_in(launcher: LauncherRecord, subfolder: str) -> list[_FoundResult]:
    names = filter(RESULT_FILE.fullmatch, sorted(names_in(subfolder)))
    return [found for name in names if (found := _read_result(launcher, os.path.join(subfolder, name)))]


def _read_result(launcher: LauncherRecord, path: str) -> _FoundResult | None:
    try:
        with launcher.folder.open(path) as file:
            text, written = file.read(), os.fstat(file.fileno()).st_mtime
        if newer := newer_format(text):
            launcher.is_damaged = True
            launcher.folder.complain(path, newer)
        return _FoundResult(written, decode_result(text))
    except ValueError as error:
        launcher.folder.complain(path, f"it is damaged: {error}")
    except OSError:
        pass
    launcher.is_damaged = True
    return None


def _apply_results(launcher: LauncherRecord, attempt: int, results: list[ResultFile]) -> None:
    ranks = [
        rank.end.with_signal_of_format_1(is_from_linux=False) if result.format == 1 else rank.end
        for result in results
        for rank in result.ranks
    ]
    failed = {rank.rank for rank in ranks if load_rank(rank).has_failed}
    size = min(_MOST_FOR_A_RANK, _MOST_FOR_ALL // max(1, len(failed)))
    for rank in ranks:
        # Nothing says where a stop began in a rank's output, so only the errors of ranks that failed are looked for.
        outputs = {
            log.name: StreamTail(LogReader(launcher, log, 0).read_end(min(size, receipt.bytes_read)))
            for log in launcher.logs_of(attempt, rank.rank)
            if rank.rank in failed and (receipt := rank.receipts().get(log.name))
        }
        diagnosis = store_diagnosis(load_rank(rank)._replace(outputs=outputs))
        launcher.apply(RankFinished(attempt, rank, int(failed == {rank.rank}), diagnosis))
    codes = [result.end.returncode for result in results]
    outcome = StoredOutcome(
        returncode=next(filter(None, codes), None if None in codes else 0),
        timed_out=any(result.end.timed_out for result in results),
        complete=all(result.end.complete for result in results),
        lost=sum((Counter(result.end.lost) for result in results), Counter[str]()),
    )
    launcher.apply(AttemptEnded(attempt, outcome, hung_after=None, report=None))
    for result in results:
        if cause := _cause_outside_the_ranks(attempt, result):
            launcher.apply(cause)


def _cause_outside_the_ranks(attempt: int, result: ResultFile) -> Signalled | LauncherFailed | None:
    """Makes the event that explains a code which the ranks' own exits do not give."""
    code = result.end.returncode
    if code and result.end.outcome == "stopped":
        return Signalled(f"signal {code - 128}", "launcher", code - 128, attempt)
    if not code or result.end.timed_out or any(load_rank(rank.end).has_failed for rank in result.ranks):
        return None
    text = result.error or f"the job ended with code {code}, which none of its remaining ranks has"
    return LauncherFailed(attempt, text, code)
