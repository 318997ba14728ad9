"""Gives a run its id, and a folder whose path has `{run}` its name."""

import contextlib
import itertools
import os

from rankpump._os import files
from rankpump._results import folder_format
from rankpump._results.folder_format import LATEST, RECORDS, RUN_FIELD
from rankpump._sinks.host import Node

_LONGEST_LAG = 120.0  # a node can join a run for this long after its other launchers were last seen


def choose_run(template: str, node: Node | None) -> str:
    """The nodes of a job cannot talk, so they agree through the folder: the first to come leaves its id."""
    if not node or node.total == 1:
        return folder_format.new_run_id()
    shared = os.path.dirname(template.partition(RUN_FIELD)[0]) if RUN_FIELD in template else template
    claims = (os.path.join(shared, RECORDS, "steps", f"{node.job}-{count}") for count in itertools.count())
    # One name may serve for several runs. The next is the first in which this node has had no part.
    while True:
        run = _claim(claim := next(claims))
        index = folder_format.index_path(template.replace(RUN_FIELD, run), run, node.number)
        if not os.path.exists(index) and (node.is_job_unique or _is_current(claim, os.path.dirname(index))):
            return run


def _is_current(claim: str, records: str) -> bool:
    """False for an earlier job that this node never came to: a later run has begun, or its launchers are long gone."""
    stem, _, count = claim.rpartition("-")
    last_seen = os.path.getmtime(claim)
    for name in files.names_in(records):
        with contextlib.suppress(OSError):
            last_seen = max(last_seen, os.path.getmtime(os.path.join(records, name)))
    # The time now comes from a file too, since the file server's clock may differ from ours.
    files.append(scratch := files.scratch_path(os.path.dirname(claim)), b"")
    now = os.path.getmtime(scratch)
    os.unlink(scratch)
    return now - last_seen < _LONGEST_LAG and not os.path.exists(f"{stem}-{int(count) + 1}")


def _claim(path: str) -> str:
    """A folder cannot be renamed onto one that has a file in it, so only one node succeeds, on NFS too."""
    ours, run = f"{path}.{os.urandom(8).hex()}", folder_format.new_run_id()
    files.append(os.path.join(ours, run), b"")
    try:
        os.rename(ours, path)
    except OSError:
        os.unlink(os.path.join(ours, run))
        os.rmdir(ours)
    return next(filter(folder_format.RUN_ID.fullmatch, os.listdir(path)), run)


def link_latest(template: str, run: str) -> None:
    """Beside the folder that has the id in its name. It is left out if it cannot be made."""
    before, _, after = template.partition(RUN_FIELD)
    parent, name = os.path.split(f"{before}{run}{after.partition(os.sep)[0]}".replace(RUN_FIELD, run))
    link, scratch = os.path.join(parent, LATEST), files.scratch_path(parent)
    if os.path.islink(link) or not os.path.exists(link):
        with contextlib.suppress(OSError):
            os.symlink(name, scratch, target_is_directory=True)
            try:
                os.replace(scratch, link)
            except OSError:
                os.unlink(scratch)
