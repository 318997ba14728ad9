"""The worker's side of a handshake."""

import os
import stat
import sys


def announce(text: str) -> None:
    """Writes a line to stdout so that the launcher sees it now, even through a scheduler's file on another host."""
    if "\n" in text or "\r" in text:
        raise ValueError(f"an announcement is one line, with no line ending: {text!r}")
    sys.stdout.write(text + "\n")
    sys.stdout.flush()
    try:
        descriptor = sys.stdout.fileno()
    except (AttributeError, OSError):
        return
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.fsync(descriptor)
