"""Starts a rank on Linux."""

import os
import subprocess

from rankpump._engine.interface import ProcessSpec, StartOptions
from rankpump._os.descendants import start_rank
from rankpump._os.files import close_all


def spawn(common: StartOptions, start: ProcessSpec) -> tuple[int, dict[str, int]]:
    """Returns the pid, and our ends of its pipes."""
    options = {
        "executable": start.program,
        "env": common.env | start.env,
        "cwd": common.cwd,
        "stdin": {"null": subprocess.DEVNULL, "pipe": subprocess.PIPE, "inherited": None}[start.stdin],
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT if common.merges_stderr else subprocess.PIPE,
        "bufsize": 0,
    }
    process, control = start_rank(start.args, options)
    ours: dict[str, int] = {}
    with process:
        try:
            for name in ("stdout", "stderr", "stdin"):
                if pipe := getattr(process, name):
                    ours[name] = os.dup(pipe.fileno())
        except OSError:
            control.kill()
            close_all(ours)
            raise
        process.returncode = 0  # the caller reaps it, so the `Popen` must not
    return process.pid, ours
