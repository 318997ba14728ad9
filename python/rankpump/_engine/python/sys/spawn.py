"""Starts a rank on Linux."""

import contextlib
import os
import subprocess

from rankpump._engine.interface import ProcessSpec, StartOptions
from rankpump._os.descendants import start_with_descendants
from rankpump._os.files import close_all


def spawn(common: StartOptions, start: ProcessSpec) -> tuple[int, dict[str, int]]:
    """Returns the pid, and our ends of its pipes."""
    ours: dict[str, int] = {}
    theirs: dict[str, int] = {}
    try:
        for name in ["stdout"] + ["stderr"] * (not common.merges_stderr) + ["stdin"] * (start.stdin == "pipe"):
            read_end, write_end = os.pipe()
            ours[name], theirs[name] = (write_end, read_end) if name == "stdin" else (read_end, write_end)
        options = {"executable": start.program, "env": common.env | start.env, "cwd": common.cwd}
        streams = {
            "stdin": None if start.stdin == "inherited" else subprocess.DEVNULL,
            "stderr": theirs["stdout"],
            **theirs,
        }
        process = start_with_descendants(start.args, options | streams)[0]
    except BaseException:
        close_all(ours)
        raise
    finally:
        close_all(theirs)
    process.returncode = 0  # the caller reaps it, so the `Popen` must not when it is collected
    if common.watchdog is not None:
        with contextlib.suppress(OSError):
            os.write(common.watchdog, b"watch %d\n" % process.pid)
    return process.pid, ours
