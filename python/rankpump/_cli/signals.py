"""The command's signals. The main thread does nothing but take them in turn, while another does the work.

So no handler breaks into other work, and it does not matter which thread the kernel delivers a signal to.
"""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from rankpump._util import threads
from rankpump._util.threads import Reply

_T = TypeVar("_T")
_DONE = 0


def named(*names: str) -> list[signal.Signals]:
    """Those that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


ENDING = named("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def serve(work: Callable[[], _T], handlers: Mapping[signal.Signals, Callable[[int], None]]) -> _T:
    read_end, write_end = os.pipe()
    if sys.platform != "win32":
        os.set_blocking(write_end, False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, exit codes would be thrown away
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    # One that is ignored stays so: that is how nohup works.
    earlier = {
        number: signal.signal(number, _note) for number in handlers if signal.getsignal(number) != signal.SIG_IGN
    }
    outcome: Reply[_T] = Reply()
    outcome.on_done(lambda: os.write(write_end, bytes([_DONE])))
    try:
        worker = threads.start("main", lambda: outcome.set_from(work))
        while (number := os.read(read_end, 1)[0]) != _DONE:
            handlers[signal.Signals(number)](number)
        worker.join()
    finally:
        signal.set_wakeup_fd(-1)
        for number in set(earlier).intersection(ENDING):
            signal.signal(number, signal.SIG_DFL)
        os.close(read_end)
        os.close(write_end)
    return outcome.get()


def _note(number: int, frame: object) -> None:
    """It has nothing to do: Python has written the signal's number to the wakeup pipe already."""


if sys.platform != "win32":

    def suspend_self() -> None:
        """Returns when we are continued."""
        from rankpump._terminal import screens  # deferred, like the rest of the terminal

        screens.clear_all()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, _note)
