"""Slurm jobs for the tests. Each has nodes of its own, so tests can run side by side on a cluster of eight."""

import contextlib
import shlex
import subprocess
from pathlib import Path

from support import PATIENCE, RANKPUMP, eventually

SLURM = [*RANKPUMP, "run", "--slurm"]
LONG_PATIENCE = 3 * PATIENCE  # the job may have to queue


def slurm(*args):
    return subprocess.run(args, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout.strip()


def salloc(*args, nodes=2, **options):
    options = {"stdin": subprocess.DEVNULL, **options} if "input" not in options else options
    command = ["salloc", "--quiet", f"--nodes={nodes}", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=LONG_PATIENCE, check=False, **options)


class BatchJob:
    def __init__(self, script, nodes=2):
        text = script if isinstance(script, str) else f"exec {shlex.join(map(str, script))}"
        Path("job").write_text(f"#!/bin/bash\n{text}\n")
        self.id = slurm("sbatch", "--parsable", f"--nodes={nodes}", "--output=out", "--open-mode=append", "job")

    def __enter__(self):
        await_long(lambda: self._show("%T") != "PENDING")
        self.hosts = slurm("scontrol", "show", "hostnames", self._show("%N")).split()
        return self

    def __exit__(self, *error):
        subprocess.run(["scancel", "--quiet", self.id], check=False)

    def output(self):
        with contextlib.suppress(FileNotFoundError):
            return Path("out").read_text()
        return ""

    def finish(self):
        await_long(lambda: self._show("%T") not in ("RUNNING", "COMPLETING"))
        return self.output()

    def _show(self, field):
        return slurm("squeue", "--noheader", "--states=all", f"--jobs={self.id}", f"--format={field}")


def await_long(condition):
    for _ in range(2):
        with contextlib.suppress(AssertionError):
            return eventually(condition)
    return eventually(condition)
