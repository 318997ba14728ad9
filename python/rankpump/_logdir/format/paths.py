"""The names of a log folder's files, and of its runs."""

import datetime
import os
import re
import time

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
    """Makes a run's id, which is its start in UTC, to the microsecond."""
    seconds, microseconds = divmod(round(when * 1e6), 10**6)
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(seconds))}-{microseconds:06}"


def time_of_run_id(run: str) -> float:
    return datetime.datetime.strptime(f"{run}+0000", "%Y%m%d-%H%M%S-%f%z").timestamp()


def concurrent_path(folder: str, run: str) -> str:
    """Where a run writes if another is alive in the folder."""
    return os.path.join(folder, f"concurrent-{run}")


def records_path(root: str, run: str) -> str:
    return os.path.join(root, RECORDS, run)


def attempt_folder(root: str, attempt: int) -> str:
    return os.path.join(root, f"attempt-{attempt}") if attempt else root


def result_path(root: str, attempt: int | None, node: int | None) -> str:
    """The path of one attempt's result. If `attempt` is None, that of the whole run's."""
    folder = root if attempt is None else os.path.join(root, f"attempt-{attempt}")
    return os.path.join(folder, f"result{_of_node(node)}.json")


def events_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"events{_of_node(node)}.jsonl")


def index_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"times{_of_node(node)}.bin")


def sign_path(root: str, run: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"alive{_of_node(node)}.txt")


def mail_path(root: str, run: str, name: str, node: int | None) -> str:
    return os.path.join(records_path(root, run), f"{name}{_of_node(node)}.json")


def part_path(log: str, run: str, offset: int) -> str:
    """Names a part of a log with a limit. `offset` is where its first byte would be in the whole log."""
    return f"{log}.{run}.{offset:014}"


def describe_log(path: str, has_limit: bool) -> str:
    """Says, for a report, where all of a rank's output is."""
    return f"{path}*, less what was trimmed" if has_limit else path


def _of_node(node: int | None) -> str:
    return "" if node is None else f".node-{node}"
