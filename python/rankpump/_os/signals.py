"""Which signals a launcher takes, and how it then does what one of them would have done."""

import contextlib
import os
import signal
import sys


def _named(*names: str) -> list[int]:
    """Those that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


ENDING = _named("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
"""They stop the job."""

FORWARDED = _named("SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM", "SIGURG", "SIGVTALRM", "SIGPROF", "SIGPWR", "SIGPOLL")
"""They are meant for the ranks. A scheduler can be told to send any of them as a warning before its time limit."""

if sys.platform == "linux":
    FORWARDED += range(signal.SIGRTMIN, signal.SIGRTMAX + 1)


def act_by_default(number: int) -> None:
    """Ends or suspends this process, as the signal does without a handler. Only the main thread may call it."""
    handler = signal.signal(number, signal.SIG_DFL)
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    signal.signal(number, handler)


def is_in_foreground() -> bool:
    """This process has a terminal, and Ctrl-C typed there would reach it."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
