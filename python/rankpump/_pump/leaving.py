"""The ways out of a pump: the end of a `with` block, an exception, `close`, a fork, and the interpreter's exit."""

import _imp
import atexit
import contextlib
import signal
import sys
import warnings
import weakref
from collections.abc import Callable

from rankpump._os import forks, signals, threads
from rankpump._pump.closing import Closer
from rankpump._pump.stopping import STOP_TIMEOUT, Stopper, Timeout
from rankpump._pump.waiters import Waiters
from rankpump._results import RankError
from rankpump._state.pump_loop import Forked, PumpLoop
from rankpump._state.table import RankTable
from rankpump._util.waiting import Steps

_THREAD_EXIT_TIME = 1.0


class Leaver:
    def __init__(self, loop: PumpLoop, table: RankTable, stopper: Stopper, waiters: Waiters, closer: Closer) -> None:
        """Starts the loop's thread, which `close` joins."""
        self.stop_ranks: Callable[[Timeout], Steps[None]] = self._stop_ours  # a job has its own way
        # If this promises to make the given call later, the pump stays open at the interpreter's exit until then.
        self.postpone_exit: Callable[[Callable[[], None]], bool] = lambda _: False
        self._loop, self._table, self._stopper = loop, table, stopper
        self._waiters, self._stuck_sinks, self._closer = waiters, closer.stuck_sinks, closer
        self._owner: weakref.ref[object] | None = None
        self._thread = threads.start("loop", loop.serve)

    def warn_if_dropped(self, owner: object) -> None:
        """Gives a `ResourceWarning` if the user's object goes while the pump is open. The pump runs on."""
        text = f"unclosed {type(owner).__name__}: its threads run until the exit, so call close() or use a `with` block"
        # Not `__del__`, which would run for a closed pump too, and in which Python swallows a Ctrl-C.
        self._owner = weakref.ref(owner, lambda _: warnings.warn(text, ResourceWarning, stacklevel=2))

    def disown(self) -> None:
        """Gives the pump up in a forked child, which has our descriptors but none of our threads."""
        self._loop.is_forked, self._owner = True, None
        self._loop.publish(Forked())

    def leave(self, finishing: Steps[None] | None, error: BaseException | None) -> None:
        """Ends a `with` block: waits by `finishing`, or after an exception stops the ranks, and then closes."""
        must_stop = not self._loop.is_forked
        try:
            if finishing and must_stop:
                self._loop.wait("wait", finishing)
                must_stop = False
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            try:
                if must_stop and not self._loop.crash:
                    self.record_exception(error)
                    self._loop.run(self._stop_on_the_way_out(...))
            except BaseException:  # such as a second Ctrl-C
                self._loop.run(self._stop_on_the_way_out(0))
                raise
            finally:
                self.close(...)

    def record_exception(self, error: BaseException | None) -> None:
        """Records what has ended the launcher. It may have had more to do, so its result must not be a success."""
        if number := signals.behind(error):
            self._loop.post(lambda: self._table.record_signal(number))
        elif code := _exit_status_after(error):
            text = f"the launcher was ended by {type(error).__name__}"
            self._loop.post(lambda: self._table.record_error(text, code))

    def _stop_on_the_way_out(self, timeout: Timeout) -> Steps[None]:
        self._stuck_sinks.watch()
        if self._has_had_ctrl_c() or self._table.attempt.timed_out:
            self._stuck_sinks.cut_terminals()
        yield from self.stop_ranks(timeout)

    def _has_had_ctrl_c(self) -> bool:
        return self._table.attempt.launcher.signal_number == signal.SIGINT

    def _stop_ours(self, timeout: Timeout) -> Steps[None]:
        """Stops the ranks that we have started. A worker that got the same Ctrl-C first has time to act on that."""
        reads_others = self._has_had_ctrl_c() and timeout is ...
        ours = {rank: rank.control for rank in self._table.ranks() if rank.control and rank.control.is_ours}
        later = {rank for rank, control in ours.items() if reads_others and control.shares_terminal}
        yield from self._stopper.stop(timeout, [rank for rank in ours if rank not in later])
        if reads_others:
            yield from self._waiters.read_after_ctrl_c(self._table.ranks())
            yield from self._stopper.stop(STOP_TIMEOUT, list(later))

    def close(self, timeout: Timeout) -> None:
        if not (self._loop.is_forked or self._loop.is_closed):
            self._loop.check_may_wait("close")
            try:
                self._loop.start_task(self._close(timeout)).get()
            except BaseException as error:
                self._close_after_interruption(error)
                raise
            # A join that a signal handler interrupts can block the handler's own join, so neither waits for ever.
            self._thread.join(_THREAD_EXIT_TIME)

    def _close_after_interruption(self, error: BaseException) -> None:
        """Finishes the close. A sink that makes progress still gets everything, unless this is the second Ctrl-C."""
        try:
            if isinstance(error, KeyboardInterrupt):
                self._loop.post(self._closer.hurry if self._has_had_ctrl_c() else self._stuck_sinks.cut_terminals)
            self._loop.start_task(self._close(...)).get()
        except BaseException:
            self._loop.post(self._closer.hurry)
            self._loop.start_task(self._close(0)).get()
            raise

    def _close(self, timeout: Timeout) -> Steps[None]:
        yield from self._closer.close(timeout)
        self._owner = None
        OPEN_PUMPS.discard(self)

    def end_at_exit(self, error: BaseException | None) -> None:
        """Stops and closes a pump that is still open when the interpreter exits, perhaps after an exception."""
        with contextlib.suppress(Exception):  # one pump's trouble must not cost the others their output
            self.record_exception(error)
            self._loop.run(self._stop_on_the_way_out(...))
        with contextlib.suppress(Exception):
            self.close(...)

    def hurry_out(self) -> None:
        """Cuts `end_at_exit` short, for a Ctrl-C. It does not wait."""
        self._loop.start_task(self.stop_ranks(0))
        self._loop.post(self._waiters.end_reading_after_ctrl_c)
        self._loop.post(self._closer.hurry)


def _exit_status_after(error: BaseException | None) -> int:
    """Gives 0 unless the launcher itself has failed. The error of `check()` only repeats the result."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    return int(not isinstance(error, RankError | GeneratorExit | None))


OPEN_PUMPS: set[Leaver] = set()


def close_open_pumps() -> None:
    """Runs when the interpreter exits. Ctrl-C only hurries it, or nobody would hear of the output that is lost."""

    def hurry(number: int, frame: object) -> None:
        for pump in pumps:
            pump.hurry_out()

    # At an interactive prompt, the last exception is not why the interpreter exits.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    pumps = list(OPEN_PUMPS)
    if any(pump.postpone_exit(close_open_pumps) for pump in pumps):
        return  # the workers must be read until they end
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(ValueError):  # this is not the main thread
            if pumps and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, hurry))
        _release_import_lock()
        for pump in pumps:
            pump.end_at_exit(error)


def _release_import_lock() -> None:
    """Frees the lock that a Ctrl-C inside an import can leave held, or the pump's threads could import nothing."""
    with contextlib.suppress(RuntimeError):  # this thread does not hold it, or no longer
        while True:
            _imp.release_lock()


# Several times, because a Ctrl-C ends a call that has not yet set its handler. One that came while Python was printing
# a traceback ends the first call at once.
for _ in range(4):
    atexit.register(close_open_pumps)


def _disown_all() -> None:
    while OPEN_PUMPS:
        OPEN_PUMPS.pop().disown()


forks.after_each_fork(_disown_all)
