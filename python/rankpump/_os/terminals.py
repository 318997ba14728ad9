"""The launcher's terminal, and pseudo-terminals for ranks."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from rankpump._os import slurm_step
from rankpump._os.descriptors import is_pipe
from rankpump._os.files import identify

if sys.platform == "win32":
    from rankpump._os import windows

_PTMX = 5 << 8 | 2  # the device number of /dev/ptmx on Linux


def drawable_descriptor(file: Any) -> int | None:
    """Gives the file's descriptor if it is a terminal that can be drawn on."""
    try:
        if os.environ.get("TERM") == "dumb" or not file.isatty():
            return None
        descriptor = file.fileno()
    except (AttributeError, OSError, ValueError):
        return None
    if sys.platform == "win32":
        return None if windows.console_mode(descriptor) is None else int(descriptor)
    else:
        return int(descriptor) if os.isatty(descriptor) and not _may_end_in_a_file(descriptor) else None


def _may_end_in_a_file(descriptor: int) -> bool:
    """Says whether it may be the pseudo-terminal of `srun --unbuffered`, whose output can go anywhere."""
    if not slurm_step.is_task() or slurm_step.has_user_at_terminal():
        return False
    return not slurm_step.is_terminal_of_another_program(descriptor)


def identify_terminal(descriptor: int) -> str:
    """Names a terminal as `files.identify` does. On Windows all descriptors lead to the one console."""
    return "console" if sys.platform == "win32" else identify(descriptor)


def reopen_to_write(descriptor: int, is_terminal: bool) -> int:
    """Gives a descriptor of our own for the same place.

    For a pipe or a terminal on Linux it is opened anew, and so can be non-blocking without changing the launcher's.
    Then no thread gets stuck in a write, and what was written before a close is known to the byte.
    """
    if sys.platform == "linux":
        status = os.fstat(descriptor)
        # A pseudo-terminal's master, opened anew, would be another terminal.
        if (is_terminal and status.st_rdev != _PTMX) or stat.S_ISFIFO(status.st_mode):
            with contextlib.suppress(OSError):
                return os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    return os.dup(descriptor)


def enable_sequences(descriptor: int) -> Callable[[], object]:
    """Makes the terminal obey control sequences. Gives the call that undoes that."""
    if sys.platform == "win32":
        mode = windows.console_mode(descriptor) or 0
        windows.set_console_mode(descriptor, mode | windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
        return lambda: windows.set_console_mode(descriptor, mode)
    else:
        return lambda: None


def is_in_background(descriptor: int) -> bool:
    """Says whether a shell has put this process in the background of that terminal."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) not in (os.getpgrp(), 0)
    return False


def may_share_stdout() -> bool:
    """Says whether we are in a pipeline, whose other programs, such as `tee`, write to the terminal too."""
    return sys.platform != "win32" and is_pipe(1)


def new_ptys(ask_consoles: Callable[[str], tuple[list[int], int]], signal_rank: Callable[[int], None]) -> Any:
    """Makes a `Ptys`, a class that Windows cannot import."""
    if sys.platform == "win32":
        raise NotImplementedError("pty=True needs a pseudo-terminal of the Unix kind, which Windows lacks")
    else:
        from rankpump._os.ptys import Ptys

        return Ptys(ask_consoles, signal_rank)
