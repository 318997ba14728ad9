"""The `rankpump` command. Its entry point prepares the process."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from rankpump._os.pid_one import fork_if_init
from rankpump._os.signals import act_by_default, is_in_foreground, unblock_all

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # The command keeps most of its objects until the end, so garbage is collected seldom, and not at the exit.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    _fill_closed_stdio()
    fork_if_init()
    unblock_all()  # our parent may have left some blocked
    try:
        # Deferred, so that a Ctrl-C during the imports, which are most of the start-up, gives no traceback.
        from rankpump._cli.dispatch import dispatch

        return dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:  # before our handlers are set, or after
        if is_in_foreground():
            act_by_default(signal.SIGINT)
        return _INTERRUPTED


def _fill_closed_stdio() -> None:
    """Opens the null device for each of descriptors 0 to 2 that is closed, or our first pipe would take its place."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
