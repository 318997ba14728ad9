"""Descriptors that a command line names, as the shell's `<(...)` does with /dev/fd/63."""

import contextlib
import os
import re
from collections import Counter

from rankpump._launch.commands import RankCommand
from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump._os.descriptors import is_pipe_to_read

_PATH = r"/(?:dev|proc/self)/fd/([0-9]{1,9})\b"


def named_by(command: RankCommand) -> set[int]:
    """Finds the descriptors that our own parent gave us, and that an argument or a variable names."""
    found: set[int] = set()
    for word in (*command.args, *command.env.values()):
        for descriptor in map(int, re.findall(_PATH, word)) if "/fd/" in word else ():
            with contextlib.suppress(OSError):
                if HAS_POSIX_SHELL and descriptor > 2 and os.get_inheritable(descriptor):
                    found.add(descriptor)
    return found


def refuse_unusable(commands: list[RankCommand], is_remote: bool, attempt: int) -> None:
    readers = Counter(descriptor for command in commands for descriptor in named_by(command))
    for descriptor, count in readers.items():
        problem = None
        if is_remote:
            problem = "is open on this host alone"
        elif count > 1 and is_pipe_to_read(descriptor):
            problem = f"is a pipe, as <(...) makes, so only one of the {count} ranks could read it"
        elif attempt and is_pipe_to_read(descriptor):
            problem = "is a pipe, as <(...) makes, so only the first attempt could read it"
        if problem:
            raise ValueError(f"/dev/fd/{descriptor} {problem}: use a file in its place")
