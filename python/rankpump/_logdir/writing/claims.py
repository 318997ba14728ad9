"""Decides which run a launcher belongs to, and where that run writes.

Launchers cannot talk, so they agree through the folder. A claim is a folder that has one file, whose name is the answer
to a question. The first launcher to propose an answer decides it.
"""

import contextlib
import itertools
import os
from typing import NamedTuple

from rankpump._logdir.format import paths
from rankpump._logdir.format.paths import EVENTS_FILE, RECORDS, RUN_FIELD, RUN_ID
from rankpump._logdir.format.result_file import decode_result
from rankpump._logdir.sign_of_life import SignOfLife, has_live_launcher
from rankpump._logdir.writing import naming
from rankpump._model.node import Node
from rankpump._os import files

_LONGEST_LAG = 120.0  # a node can join a run for this long after its other launchers have ended well
_TOP, _SUBFOLDER = "top", "subfolder"


class RunPlace(NamedTuple):
    run: str
    root: str
    sign: SignOfLife  # its file is there already
    is_subfolder: bool = False
    """Another run has the folder that was asked for."""
    is_first: bool = False
    """This launcher has taken the folder over for its run."""


def take_place(template: str, node: Node | None) -> RunPlace:
    """Joins or begins a run. The sign of life comes before the claim, so a claim's owner is never found dead."""
    job = node if node and node.total > 1 else None
    run, number = _join_run(template, job) if job else naming.new_run_id(template), node and node.number
    root = template.replace(RUN_FIELD, run)
    (sign := SignOfLife(root, run, number)).make()
    if RUN_FIELD in template:
        return RunPlace(run, root, sign)
    try:
        is_first = _claim_folder(root, run)
        if job:  # its nodes may differ on whether another run is alive, but must all go to one place
            _propose(claim := _claim_path(root, "steps", run), _TOP if _owner(root)[1] == run else _SUBFOLDER)
        if (not job or _answer(claim) == _TOP) and _owner(root)[1] == run:
            return RunPlace(run, root, sign, is_first=is_first)
    except OSError:
        sign.remove()
        raise
    sign.remove()
    if not job:  # another node could be about to put its sign there
        with contextlib.suppress(OSError):
            os.rmdir(paths.records_path(root, run))
    root = paths.concurrent_path(root, run)
    (sign := SignOfLife(root, run, number)).make()
    return RunPlace(run, root, sign, is_subfolder=True)


def _claim_folder(root: str, run: str) -> bool:
    """Makes the run the folder's next owner, unless another is alive there. Says whether this call has done that."""
    turn, owner = _owner(root)
    while owner < run and not any(has_live_launcher(root, other) for other in _rivals(root, run, owner)):
        turn += 1
        if _propose(claim := _claim_path(root, "owners", str(turn)), run):
            return True
        owner = _answer(claim)
    return False


def _owner(root: str) -> tuple[int, str]:
    """How many runs have had the folder, and the id of the last, which is empty if there was none."""
    turn = max(map(int, filter(str.isdecimal, files.names_in(_claim_path(root, "owners")))), default=0)
    return turn, _answer(_claim_path(root, "owners", str(turn))) if turn else ""


def _rivals(root: str, run: str, owner: str) -> list[str]:
    """Names the runs that may be using the folder. One whose folder was deleted has a record, but no claim."""
    if owner:
        return [owner]
    others = (name for name in files.names_in(os.path.join(root, RECORDS)) if RUN_ID.fullmatch(name) and name != run)
    return [other for other in others if any(map(EVENTS_FILE.fullmatch, _names_in_record(root, other)))]


def _join_run(template: str, node: Node) -> str:
    """Finds this node's run: the first under the job's name that it has had no part in, and can still join."""
    shared = naming.shared_folder(template)
    for count in itertools.count():
        if not os.path.exists(claim := _claim_path(shared, "steps", f"{node.job}-{count}")):
            _propose(claim, naming.new_run_id(template))
        run = _answer(claim)
        top = template.replace(RUN_FIELD, run)
        roots = [top, paths.concurrent_path(top, run)]
        if not RUN_ID.fullmatch(run) or any(os.path.exists(paths.index_path(root, run, node.number)) for root in roots):
            continue
        if node.is_job_unique:
            break
        is_last = not os.path.exists(_claim_path(shared, "steps", f"{node.job}-{count + 1}"))
        if is_last and _can_be_joined(roots[os.path.exists(roots[1])], run, claim):
            break
    return run


def _can_be_joined(root: str, run: str, claim: str) -> bool:
    """Says whether a run goes on. It is over if its launchers have failed, have died, or are long gone."""
    names = _names_in_record(root, run)  # first, or a launcher that comes just now would seem to have died
    if has_live_launcher(root, run):
        return True
    nodes = (int(found[1]) for found in map(EVENTS_FILE.fullmatch, names) if found and found[1])
    if not all(_has_ended_well(root, run, number) for number in nodes):
        return False
    last_seen = os.path.getmtime(claim)
    for name in names:
        with contextlib.suppress(OSError):
            last_seen = max(last_seen, os.path.getmtime(os.path.join(paths.records_path(root, run), name)))
    return files.time_now_in(os.path.dirname(claim)) - last_seen < _LONGEST_LAG


def _has_ended_well(root: str, run: str, node: int) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),
        open(files.open_to_read(paths.result_path(root, None, node)), "rb") as file,
    ):
        result = decode_result(file.read())
        return result.run == run and result.end.outcome in ("succeeded", "unknown")
    return False


def _names_in_record(root: str, run: str) -> list[str]:
    return files.names_in(paths.records_path(root, run))


def _claim_path(folder: str, *names: str) -> str:
    return os.path.join(folder, RECORDS, *names)


def _propose(claim: str, answer: str) -> bool:
    """Proposes an answer, and says whether it was the first. Even on NFS, no rename replaces a full folder."""
    ours = f"{claim}.{os.urandom(8).hex()}"
    files.append(os.path.join(ours, answer), b"")
    try:
        os.rename(ours, claim)
    except OSError:
        os.unlink(os.path.join(ours, answer))
        os.rmdir(ours)
        return False
    return True


def _answer(claim: str) -> str:
    """Reads a claim. It is empty if the claim has lost its file, as in a copy that leaves empty files out."""
    return next((name for name in os.listdir(claim) if RUN_ID.fullmatch(name) or name in (_TOP, _SUBFOLDER)), "")
