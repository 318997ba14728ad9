"""The command's signals. The main thread does nothing but take them in turn, while another does the work.

So no handler breaks into other work, and it does not matter which thread the kernel delivers a signal to.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from rankpump._os import threads
from rankpump._os.signals import ENDING, act_by_default, is_in_foreground
from rankpump._os.threads import Reply

_DONE = 0

_Arrival = tuple[int, bool]
"""A signal, and whether another program is known to have sent it."""


def serve_signals(
    work: Callable[[], int], handlers: Mapping[int, Callable[[int], object]], even_if_ignored: Sequence[int] = ()
) -> int:
    """Runs `work` and gives its exit status. After a typed Ctrl-C it dies of SIGINT, which ends a shell's loop.

    A signal that is ignored stays so. Those in `even_if_ignored` still get their handlers called, on Linux.
    """
    read_end, write_end = os.pipe()
    if sys.platform != "win32":
        os.set_blocking(write_end, False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, exit codes would be thrown away
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    taken = [number for number in handlers if signal.getsignal(number) != signal.SIG_IGN]  # that is how nohup works
    for number in taken:
        signal.signal(number, _note)
    outcome: Reply[int] = Reply()
    outcome.on_done(lambda: os.write(write_end, bytes([_DONE])))
    worker, was_typed, afterwards = threads.start("main", lambda: outcome.set_from(work)), False, signal.SIG_DFL
    try:
        for number, is_from_program in _arrivals(read_end, [*taken, *even_if_ignored]):
            was_typed |= number == signal.SIGINT and not is_from_program and is_in_foreground()
            handlers[number](number)
        worker.join()
        status, afterwards = outcome.get(), signal.SIG_IGN  # a late signal must not replace the exit status
    finally:
        signal.set_wakeup_fd(-1)
        for number in set(taken).intersection(ENDING):
            signal.signal(number, afterwards)
        os.close(read_end)
        os.close(write_end)
    if was_typed:
        act_by_default(signal.SIGINT)
    return status


def _note(number: int, frame: object) -> None:
    """Does nothing, since Python has written the signal's number to the wakeup pipe already."""


def _read_numbers(pipe: int) -> Iterator[int]:
    return iter(lambda: os.read(pipe, 1)[0], _DONE)


def _arrivals(pipe: int, numbers: list[int]) -> Iterator[_Arrival]:
    """Yields each signal until the work is done. Only Linux lets Python ask who has sent a signal."""
    if sys.platform == "linux":
        main, is_done = threading.get_ident(), threading.Event()

        def relay() -> None:
            """Hands the main thread the signals that other threads got while it was busy."""
            for number in _read_numbers(pipe):
                signal.pthread_kill(main, number)
            is_done.set()
            signal.pthread_kill(main, signal.SIGURG)

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*numbers, signal.SIGURG])  # on this thread alone
        threads.start("signals", relay)
        try:
            while (arrival := signal.sigwaitinfo([*numbers, signal.SIGURG])) and not is_done.is_set():
                if arrival.si_signo in numbers:
                    yield arrival.si_signo, arrival.si_code <= 0 and arrival.si_pid != os.getpid()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    else:
        yield from ((number, False) for number in _read_numbers(pipe))
