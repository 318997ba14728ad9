"""Small operations on descriptors."""

import contextlib
import io
import os
import sys
from typing import Any

if sys.platform == "win32":
    from rankpump._os.windows import detach_handle


def plain_descriptor(file: Any) -> int | None:
    """The descriptor, if the object does nothing but buffer for it. Jupyter's and gzip's have one too, but do more."""
    if type(file) is io.TextIOWrapper:
        file = file.buffer
    if type(file) in (io.BufferedWriter, io.BufferedReader, io.BufferedRandom):
        file = file.raw
    return file.fileno() if type(file) is io.FileIO else None


def identify(descriptor: int) -> str:
    """A name that is the same for all descriptors that lead to one place, and differs in a forked child."""
    status = os.fstat(descriptor)
    # Windows gives its pipes no number. It writes to them one call at a time, so they need no shared name.
    return f"{os.getpid()}:{status.st_dev}:{status.st_ino or -descriptor}"


def hand_over(descriptor: int) -> int:
    """Turns a descriptor that we own into what an engine takes: on Windows, the system's handle."""
    if sys.platform == "win32":
        return detach_handle(descriptor)
    else:
        return descriptor


def close_all(descriptors: dict[str, int]) -> None:
    """Empties the dictionary, so that a second call closes nothing twice."""
    while descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptors.popitem()[1])
