"""Which signals a launcher takes, and how it then does what one of them would have done."""

import _thread
import contextlib
import itertools
import os
import signal
import sys
import threading
from types import FrameType

from rankpump._util.clock import CLOCK

_SAME_REQUEST = 0.25


def _named(*names: str) -> list[int]:
    """Gives the numbers of those that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


ENDING = _named("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
"""They stop the job."""

REQUEST_TO_END = "Ctrl-Break" if sys.platform == "win32" else "SIGTERM"
"""What a stop begins with, for messages."""

QUIT, SUSPENDING, RESIZE = _named("SIGQUIT"), _named("SIGTSTP"), _named("SIGWINCH")
TIMERS = _named("SIGALRM", "SIGVTALRM", "SIGPROF")
STOP, CONTINUE = getattr(signal, "SIGSTOP", 0), getattr(signal, "SIGCONT", 0)  # for a system that has `SUSPENDING`

FORWARDED = _named("SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM", "SIGURG", "SIGVTALRM", "SIGPROF", "SIGPWR", "SIGPOLL")
"""They are meant for the ranks. A scheduler can be told to send any of them as a warning before its time limit."""


ABOUT_THE_PROCESS = _named("SIGKILL", "SIGSTOP", "SIGCONT")
"""No program acts on them, so they go to a rank's own process even if that is a shell."""


_NAMES = {int(known): known.name for known in signal.Signals}


def name(number: int) -> str:
    return _NAMES.get(number, f"signal {number}")


def short_name(number: int) -> str:
    """Names it as `kill -s` takes it on any host, whose numbers may differ from ours."""
    return _NAMES.get(number, str(number)).removeprefix("SIG")


def name_for_exit(code: int | None) -> str:
    """Names the signal that killed a process, or that a shell says killed its program. Empty if there is none."""
    if not code or (code > 0 and sys.platform == "win32"):
        return ""
    return _NAMES.get(-code if code < 0 else code - 128, "")


def is_second_ctrl_c(number: int, first_at: float) -> bool:
    """Says whether to kill at once. Only INT does: schedulers repeat TERM, and `timeout` sends each twice."""
    return number == signal.SIGINT and CLOCK.now() > first_at + _SAME_REQUEST


def behind(error: BaseException | None) -> int | None:
    """The signal that has led to this exception, as when a handler of SIGTERM calls `sys.exit`."""
    if isinstance(error, KeyboardInterrupt):
        return signal.SIGINT
    step = error.__traceback__ if error else None
    while step:
        if number := _handled_in(step.tb_frame):
            return number
        step = step.tb_next
    # From Python 3.11 on, `asyncio.run` turns Ctrl-C into a cancellation, and only its handler keeps the count.
    runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return signal.SIGINT if error is not None and bool(getattr(runner, "_interrupt_count", None)) else None


def _handled_in(frame: FrameType) -> int | None:
    """The ending signal whose handler runs in this frame. It is known by its arguments: the number, and a frame."""
    values = [one for value in frame.f_locals.values() for one in (value[:2] if type(value) is tuple else [value])]
    for number, interrupted in itertools.pairwise(values):
        if type(number) is int and number in ENDING and type(interrupted) is FrameType:
            return number
    # A handler may delete the arguments that it does not use.
    own = [number for number in ENDING if getattr(signal.getsignal(number), "__code__", None) is frame.f_code]
    return signal.SIGTERM if signal.SIGTERM in own else next(iter(own), None)


def handled_outside_python() -> set[int]:
    """Finds the signals that C code handles, as after `faulthandler.register`. Only Linux tells.

    Python takes those for unhandled, and so could not put their handlers back.
    """
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        caught = next((int(line.split()[1], 16) for line in status if line.startswith(b"SigCgt:")), 0)
        return {n for n in signal.valid_signals() if caught >> (n - 1) & 1 and signal.getsignal(n) == signal.SIG_DFL}
    return set()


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


def send_to_main_thread(number: int) -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(signal.Signals(number))
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def unblock_all() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def kill_group(leader: int, is_gentle: bool = False) -> None:
    """Sends SIGKILL, or if `is_gentle` SIGTERM."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGTERM if is_gentle else signal.SIGKILL)


def is_in_foreground() -> bool:
    """Says whether this process has a terminal, and Ctrl-C typed there would reach it."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def is_in_another_group(pid: int) -> bool:
    """Says whether it is known that a Ctrl-C for this process does not reach that one."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return os.getpgid(pid) != os.getpgrp()
    return False
