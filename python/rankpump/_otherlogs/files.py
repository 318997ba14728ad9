"""Finds the files behind the user's paths, and what their names say about ranks and runs."""

import os
import re
from typing import NamedTuple

from rankpump._otherlogs.authors import Author

STDIN = "-"

_DEEPEST = 4  # in a folder: torchrun's logs are this far down
_COPYING_TIME = 1.0  # the folders of one run's nodes may have been copied one after another
_TORCHRUN = re.compile(r"(?P<node>.*?)attempt_(?P<run>\d{1,9})/(?P<local>\d{1,6})/(?:std(?:out|err)\.log|error\.json)$")
_SUBMITIT = re.compile(r"(?:^|/)(?P<run>\d{1,12}(?:_\d{1,9})?)_(?P<task>\d{1,6})_log\.(?:out|err)$")
_SLURM = re.compile(r"(?:^|/)slurm-(?P<run>\d{1,12}(?:_\d{1,9})?)\.(?:out|err)$")
_OF_A_RANK = re.compile(r"(?<![a-z])rank[-_.]?(?P<task>\d{1,6})(?:[./]std(?:out|err))?(?:\.(?:log|out|err|txt))?$")
_STREAM = re.compile(r"(?<![a-z])(?:std)?(?:(?P<out>out(?:put)?|o\d+)|err(?:or)?|e\d+)(?:\.(?:log|txt))?$")


class LogPath(NamedTuple):
    path: str
    author: Author  # as far as the name tells; a line's prefixes add to that
    run: tuple[int, ...] = ()  # the number of its job or attempt, if the name has one


def name_of(path: str) -> str:
    return "stdin" if path == STDIN else path


def find_logs(paths: list[str]) -> tuple[list[LogPath], int, list[str]]:
    """Gives the files of the last run, the number of earlier runs, and the paths of those runs' files."""
    found = logs = [
        log
        for path in dict.fromkeys(paths)
        for log in (_in_folder(path) if os.path.isdir(path) else [_parse_name(path)])
    ]
    earlier = _earlier_folders(torchrun_folders(logs))
    logs, count = [log for log in logs if log.author.node not in earlier], len(earlier)
    for is_of_torchrun in (True, False):  # attempts are counted apart from jobs
        runs = {log.run for log in logs if log.run and (log.author.local is not None) == is_of_torchrun}
        stale = runs - {max(runs, default=())}
        logs = [log for log in logs if log.run not in stale or (log.author.local is not None) != is_of_torchrun]
        count += len(stale)
        if any(run[1:] and run[0] == max(runs)[0] for run in stale):
            raise ValueError(f"these are the logs of several tasks of job array {max(runs)[0]}: name one task's files")
    left_out = sorted({log.path for log in found} - {log.path for log in logs})
    return _with_streams_told_apart(_with_folder_joined(logs)), count, left_out


def torchrun_folders(logs: list[LogPath]) -> set[str]:
    """Gives the folders of `torchrun --log-dir` that these logs are in. Only their paths have a local rank."""
    return {log.author.node for log in logs if log.author.local is not None}


def _with_folder_joined(logs: list[LogPath]) -> list[LogPath]:
    """One folder of torchrun's and one other log are the same node: the log is that torchrun's own output."""
    folders = torchrun_folders(logs)
    others = {log.author.node for log in logs if log.author.local is None}
    if len(folders) == len(others) == 1:
        return [log._replace(author=log.author._replace(node=min(others))) for log in logs]
    return logs


def _with_streams_told_apart(logs: list[LogPath]) -> list[LogPath]:
    """A file such as job.out has both streams, unless job.err is there too."""
    with_stderr = {log.author for log in logs if log.author.stream == "stderr"}
    as_stderr = [log._replace(author=log.author._replace(stream="stderr")) for log in logs]
    return [log if both.author in with_stderr else both for log, both in zip(logs, as_stderr, strict=True)]


def _parse_name(path: str) -> LogPath:
    name = path.removesuffix(".gz").replace(os.sep, "/")
    found = next(filter(None, (shape.search(name) for shape in (_TORCHRUN, _SUBMITIT, _SLURM, _OF_A_RANK))), None)
    parts = found.groupdict() if found else {}
    task, local = (int(parts[field]) if field in parts else None for field in ("task", "local"))
    # A job's .out and .err are one node's.
    node = "" if task is not None else parts.get("node", _STREAM.sub("", name).rstrip("._-"))
    stream = _STREAM.search(name)
    author = Author(node, task, local, stream="stdout" if stream and stream["out"] else "stderr")
    return LogPath(path, author, tuple(map(int, parts["run"].split("_"))) if "run" in parts else ())


def _in_folder(folder: str) -> list[LogPath]:
    def refuse(error: OSError) -> None:
        raise OSError(error.errno, f"cannot read the folder ({error.strerror})", error.filename)

    logs: list[LogPath] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(folders) if os.path.relpath(parent, folder).count(os.sep) < _DEEPEST else []
        found = (_parse_name(os.path.join(parent, name)) for name in sorted(names))
        logs += (log for log in found if log.run or log.author.task is not None)
    if not logs:
        known = "rankpump's, torchrun's or submitit's, slurm-N.out or rank-N.log"
        raise ValueError(f"{folder} has no logs of a known kind ({known}), so name the files")
    return logs


def _earlier_folders(folders: set[str]) -> set[str]:
    """Picks torchrun's folders that were last written before the newest was made. The others are nodes of one run."""
    spans = {}
    for folder in folders:
        walk = os.walk(folder or ".")
        paths = (os.path.join(parent, name) for parent, inner, names in walk for name in (*inner, *names))
        if times := [os.lstat(path).st_mtime for path in paths]:
            spans[folder] = min(times), max(times)
    newest_start = max((start for start, _ in spans.values()), default=0)
    return {folder for folder, (_, end) in spans.items() if end < newest_start - _COPYING_TIME}
