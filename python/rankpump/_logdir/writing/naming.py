"""Gives a run its id, and keeps the link to the latest in a folder whose path has `{run}`."""

import contextlib
import os

from rankpump._logdir.format.paths import LATEST, RECORDS, RUN_FIELD, RUN_ID, run_id_at, time_of_run_id
from rankpump._os import files
from rankpump._util.clock import unix_time


def shared_folder(template: str) -> str:
    """The innermost folder that is the same for all runs."""
    return os.path.dirname(template.partition(RUN_FIELD)[0]) if RUN_FIELD in template else template


def new_run_id(template: str) -> str:
    """Makes an id that sorts after those in the folder, even if the clock is set back or behind another's."""
    run, latest = run_id_at(unix_time()), _latest_run_id(shared_folder(template))
    with contextlib.suppress(ValueError, OverflowError, OSError):  # a name that only looks like an id
        if latest >= run:
            # A random step, so that two launchers that come at once get different ids.
            return run_id_at(time_of_run_id(latest) + (2 + int.from_bytes(os.urandom(2), "big")) / 1e6)
    return run


def latest_folder(template: str) -> str:
    """Where readers look for the latest run of a folder whose name may have the run's id."""
    before, has_id, after = template.partition(RUN_FIELD)
    return os.path.join(os.path.dirname(before), LATEST, after.partition(os.sep)[2]) if has_id else template


def link_latest(template: str, run: str) -> None:
    """Points `latest`, beside the folder that has the id in its name, to this run, if a link can be made."""
    before, _, after = template.partition(RUN_FIELD)
    parent, name = os.path.split(f"{before}{run}{after.partition(os.sep)[0]}".replace(RUN_FIELD, run))
    link = os.path.join(parent, LATEST)
    if (os.path.islink(link) or not os.path.exists(link)) and not _is_linked_to_later_run(link, run):
        with contextlib.suppress(OSError):
            files.link_to_folder(link, name)


def _is_linked_to_later_run(link: str, run: str) -> bool:
    """Says whether a later run has the link, as when a node comes late to its job."""
    found = os.path.exists(link) and RUN_ID.search(os.readlink(link))
    return bool(found and found[0] > run)


def _latest_run_id(folder: str) -> str:
    names = files.names_in(folder) + files.names_in(os.path.join(folder, RECORDS))
    return max((found[0] for found in map(RUN_ID.search, names) if found), default="")
