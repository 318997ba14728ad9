"""The worker's side of a handshake."""

import os
import stat
import sys


def announce(text: str) -> None:
    """Prints a marker for the launcher's `Handshake`. Call it in the worker.

    It writes one line to stdout and flushes it. If stdout is a file it also calls fsync, so that a launcher on another
    host sees the line now.
    """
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
