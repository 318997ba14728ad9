"""Works out what the words on the command line stand for: a Python script or module, and `-n gpu` or `-n cpu`."""

import argparse
import os
import sys

from rankpump._launch.options import MOST_RANKS
from rankpump._os import processors, programs
from rankpump._util import checks


def command(options: argparse.Namespace) -> list[str]:
    words: list[str] = options.command
    if options.module:
        return [sys.executable, "-m", *words]
    is_script = words[0].lower().endswith(".py") and os.path.isfile(words[0])
    search_path = dict(options.env).get("PATH", os.environ.get("PATH", os.defpath))
    return [sys.executable, *words] if is_script and not programs.can_run_itself(words[0], search_path) else words


def count(options: argparse.Namespace) -> int | str | None:
    """Gives the number of ranks on each node, or the word for what Slurm's nodes are to count themselves."""
    if not isinstance(kind := options.n, str):
        return None if kind is None else checks.whole_number("-n", kind, 1, MOST_RANKS)
    if options.slurm:
        return kind
    if options.hosts is not None or options.hostfile is not None:
        flag = "--hosts" if options.hostfile is None else "--hostfile"
        raise ValueError(f"-n {kind} would count on this host and not on those of {flag}: give a number")
    return processors.count_ranks(kind, os.environ | dict(options.env))
