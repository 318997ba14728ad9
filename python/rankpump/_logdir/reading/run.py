"""Finds a run in a folder, and joins what its launchers have recorded."""

import contextlib
import functools
import glob
import io
import os
from collections.abc import Callable
from typing import BinaryIO

from rankpump._logdir.format import paths
from rankpump._logdir.format.paths import CONCURRENT_FOLDER, EVENTS_FILE, LATEST, RECORDS, RUN_FIELD, RUN_ID
from rankpump._logdir.reading.folder import Folder
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.record import AttemptRecord, LauncherRecord
from rankpump._logdir.reading.times import Times
from rankpump._logdir.reading.unrecorded import UNRECORDED, read_unrecorded, run_of_result
from rankpump._model.time_index import ENTRY, TICKS_PER_SECOND, IndexEntries
from rankpump._os.files import names_in

_ENTRIES_IN_HAND, _LARGEST_BLOCK, _SMALLEST_BLOCK = 1 << 16, 2048, 32  # for all launchers, and for each
_MOST_NAMED = 10
_ANY_ID = "[0-9]*-[0-9]*-[0-9]*"


class NoLogsError(ValueError):
    """No run has written to the folder so far."""


class StoredRun:
    def __init__(self, folder: Folder, run: str) -> None:
        self.folder, self.id = folder, run
        self.launchers: list[LauncherRecord] = []  # in the order in which they were found

    @property
    def is_running(self) -> bool:
        return any(launcher.state == "running" for launcher in self.launchers)

    def refresh(self) -> None:
        if self.id != UNRECORDED:
            known = {launcher.node for launcher in self.launchers}
            new = [node for node in _nodes_of(self.folder.path, self.id) if node not in known]
            self.launchers += (LauncherRecord(self.folder, self.id, node) for node in new)
        for launcher in self.launchers:
            was_running = launcher.state == "running"
            launcher.refresh()
            if was_running and launcher.state != "running":
                self.folder.forget_listings()

    def missing_nodes(self) -> list[int]:
        nodes = min(max(launcher.header.nodes if launcher.header else 1 for launcher in self.launchers), 1 << 20)
        return sorted(set(range(nodes)) - {launcher.node or 0 for launcher in self.launchers})

    def attempts(self) -> list[int]:
        return sorted({number for launcher in self.launchers for number in launcher.attempts})

    def last_attempt(self) -> int:
        return max(self.attempts(), default=0)

    def records_of(self, attempt: int) -> dict[LauncherRecord, AttemptRecord]:
        return {launcher: launcher.attempts[attempt] for launcher in self.launchers if attempt in launcher.attempts}

    def starts_of(self, attempt: int) -> list[float]:
        """When each launcher began that attempt."""
        return [record.start.time for record in self.records_of(attempt).values() if record.start]

    def has_times(self, launcher: LauncherRecord) -> bool:
        with contextlib.suppress(OSError):
            size = os.path.getsize(paths.index_path(self.folder.path, self.id, launcher.node))
            has_been_emptied = size < ENTRY.size and launcher.logs and launcher.state == "ended"
            return bool(launcher.header) and not has_been_emptied
        return False

    def times(self, which: int) -> Times:
        """Opens the index of `launchers[which]`. If it has none, one is made up that has the logs one by one."""
        launcher = self.launchers[which]
        block = max(_SMALLEST_BLOCK, min(_LARGEST_BLOCK, _ENTRIES_IN_HAND // len(self.launchers)))
        open_index: Callable[[], BinaryIO]
        if launcher.header and self.has_times(launcher):
            path, start = paths.index_path(self.folder.path, self.id, launcher.node), launcher.header.start
            open_index = functools.partial(self.folder.open, path)
        else:
            open_index, start = functools.partial(io.BytesIO, _made_up_index(launcher)), launcher.last_sign
        return Times(open_index, int(start * TICKS_PER_SECOND), which, block)

    def last_sign_of(self, launcher: LauncherRecord) -> float:
        """Gives the last time at which a launcher is known to have lived. Its last read counts too."""
        if launcher.state == "ended" or not self.has_times(launcher):
            return launcher.last_sign
        last_tick = self.times(self.launchers.index(launcher)).last_tick() or 0
        return max(launcher.last_sign, (last_tick + 1) / TICKS_PER_SECOND)

    def span(self) -> tuple[float, float]:
        """Gives the run's start and its end, or the present time while it runs, in Unix seconds."""
        start = min(launcher.header.time if launcher.header else launcher.last_sign for launcher in self.launchers)
        nows = (launcher.now() for launcher in self.launchers if launcher.state == "running")
        return start, max(*map(self.last_sign_of, self.launchers), *nows, start)

    def notes_on_other_runs(self) -> list[str]:
        """Tells of the other runs that a reader of this one may be looking for."""
        path, lines = self.folder.path, []
        ids = [] if self.id == UNRECORDED else runs_in(path)
        earlier = [other for other in ids if other < self.id]
        if earlier and (missing := self.missing_nodes()) and set(_nodes_of(path, earlier[-1])) <= set(missing):
            lines.append(f"the run before it, {earlier[-1]}, had only nodes that it lacks, and was over when it began")
        if later := self._concurrent_folders():
            more = f", after {len(later) - 1} more" * bool(later[1:])
            lines.append(f"a later run found this one in the folder, and went to {os.path.join(path, later[-1])}{more}")
        if self.may_mix_tries():
            lines.append("one node had ended before another began, so its part may be that of an earlier try")
        return lines

    def may_mix_tries(self) -> bool:
        """Says whether a node may have joined the end of an earlier try, and so kept its own peers out."""
        ends = [launcher.last_sign for launcher in self.launchers if launcher.state == "ended"]
        starts = [launcher.header.time for launcher in self.launchers if launcher.header]
        return bool(ends and starts and min(ends) < max(starts) and self._concurrent_folders())

    def _concurrent_folders(self) -> list[str]:
        """Names the folders of the later runs that found this one alive."""
        ids = [] if self.id == UNRECORDED else runs_in(self.folder.path)
        following = min((other for other in ids if other > self.id), default="a")  # ids sort before any letter
        found = filter(None, map(CONCURRENT_FOLDER.fullmatch, sorted(names_in(self.folder.path))))
        return [name[0] for name in found if self.id < name[1] < following]


def open_run(path: str | os.PathLike[str], wanted: str | None, tell: Callable[[str], None]) -> StoredRun:
    """Opens the `wanted` run, by default the last one. `tell` gets the folder's problems."""
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise ValueError(f"{os.fspath(path)!r} is no path of a log folder")
    wanted = None if wanted == LATEST else wanted
    folder = Folder(_find_folder(os.fspath(path), wanted), tell)
    of_result, ids = run_of_result(folder), runs_in(folder.path)
    if wanted not in (None, UNRECORDED, *ids):
        named = ", ".join(ids[-_MOST_NAMED:] or [UNRECORDED])
        raise ValueError(f"{folder.path} has no run {wanted!r}: its last runs are {named}")
    # The last run has no record if an older release made it, or if the folder was copied without its hidden part.
    is_last_unrecorded = not ids or of_result not in (None, *ids)
    run = StoredRun(folder, wanted or (UNRECORDED if is_last_unrecorded else ids[-1]))
    run.refresh()
    if run.id != UNRECORDED:
        _leave_out_later_runs(run, ids[ids.index(run.id) + 1 :])
        if not any(launcher.logs or launcher.header for launcher in run.launchers):  # its record is of no use
            is_last_unrecorded, run = True, StoredRun(folder, UNRECORDED)
    if run.id == UNRECORDED:
        run.launchers = [read_unrecorded(folder, with_results=is_last_unrecorded)]
        if not (run.attempts() or folder.problems or of_result):
            raise NoLogsError(f"{folder.path} is no log folder: it has no record, result.json or rank-N.stdout.log")
        _leave_out_later_runs(run, [] if is_last_unrecorded else ids)
    return run


def _find_folder(path: str, wanted: str | None) -> str:
    """Finds the run's folder. The path may have `{run}` in it, or be a folder of runs that were named so."""
    if RUN_FIELD in path:
        pattern = glob.escape(path).replace(RUN_FIELD, wanted if wanted and RUN_ID.fullmatch(wanted) else _ANY_ID)
        path = max(glob.glob(pattern), default=path)
    try:
        names = os.listdir(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot read the log folder ({error.strerror})", path) from None
    of_runs = {found[0]: name for name in names if (found := RUN_ID.search(name)) and os.path.isdir(f"{path}/{name}")}
    own = runs_in(path)
    has_own = bool(own) or any(map(paths.RESULT_FILE.fullmatch, names))
    # A run that found the folder in use is not the folder's run, which is the one that its result.json is of.
    peers = [run for run, name in of_runs.items() if not (has_own and CONCURRENT_FOLDER.fullmatch(name))]
    if (chosen := wanted or max([*own, *peers], default="")) in of_runs:
        return _find_folder(os.path.join(path, of_runs[chosen]), wanted)
    if of_runs and not has_own:
        raise ValueError(f"{path} has no run {wanted!r}: its last runs are {', '.join(sorted(of_runs)[-_MOST_NAMED:])}")
    path = os.path.realpath(path) if LATEST in path else path  # that link may move while the run is being read
    # `{run}` may have named a folder that has the logs in one of its own.
    inner = [name for name in names if not has_own and os.path.isdir(os.path.join(path, name, RECORDS))]
    return os.path.join(path, inner[0]) if len(inner) == 1 and RUN_ID.search(os.path.basename(path)) else path


def runs_in(folder: str) -> list[str]:
    names = sorted(filter(RUN_ID.fullmatch, names_in(os.path.join(folder, RECORDS))))
    return [name for name in names if _nodes_of(folder, name)]


def _nodes_of(folder: str, run: str) -> list[int | None]:
    found = filter(None, map(EVENTS_FILE.fullmatch, names_in(paths.records_path(folder, run))))
    return sorted((int(name[1]) if name[1] else None for name in found), key=lambda node: node or 0)


def _leave_out_later_runs(run: StoredRun, later_ids: list[str]) -> None:
    """Ends each log where a later run's bytes begin. If that run found the file empty, nothing is left."""
    by_path = {log.path: log for launcher in run.launchers for log in launcher.logs.values()} if later_ids else {}
    for later_id in later_ids:
        (later := StoredRun(run.folder, later_id)).refresh()
        for theirs in (log for launcher in later.launchers for log in launcher.logs.values()):
            if ours := by_path.get(theirs.path):
                ours.end = theirs.first_position() if ours.end is None else min(ours.end, theirs.first_position())


def _made_up_index(launcher: LauncherRecord) -> bytes:
    entries = IndexEntries(0)
    for number, log in launcher.logs.items():
        if (size := LogReader(launcher, log, 0).size()) > log.offset:
            entries.add(0, number, log.offset, size - log.offset)
        entries.add(0, number, size, 0)
    return bytes(entries.unwritten)
