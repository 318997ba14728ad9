"""Ranks that are workers of `multiprocessing`: those that we start, and those that call our initializer."""

import contextlib
import functools
import multiprocessing.process
import multiprocessing.util
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from rankpump._model.errors import Error
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os import host, liveness
from rankpump._os.files import close_all
from rankpump._os.process import Initializer
from rankpump._os.workers import redirection
from rankpump._os.workers.joining import Answer, Request, WorkerListener
from rankpump._os.workers.process import WorkerControl, WorkerProcess
from rankpump._os.workers.starting import start_with_pipes
from rankpump._pump.closing import RanksGone
from rankpump._pump.intake import Intake
from rankpump._pump.starter import Starter
from rankpump._sinks.base import AddingRanks
from rankpump._state.pump_loop import Forked, PumpLoop
from rankpump._state.rank_state import STREAMS, RankState
from rankpump._state.table import RankTable
from rankpump._util.waiting import Deadline, Steps, Until, pause

_START_TIME = 5.0  # a child may call the initializer before the `start` in its parent has returned
_CHILD_CHECK = 0.002
_AFTER_ALL_FINALIZERS = -1000  # `multiprocessing` runs those of negative priority after it has joined its children


class Workers:
    def __init__(self, loop: PumpLoop, table: RankTable, starter: Starter, intake: Intake) -> None:
        host.refuse_patched("os")
        host.refuse_patched("select")
        self._loop, self._table, self._starter, self._intake = loop, table, starter, intake
        self._listener: WorkerListener | None = None
        self._being_started: set[RankState] = set()
        loop.subscribe(Forked, self._on_forked)
        loop.subscribe(RanksGone, lambda event: event.cleanups.append(self._close_listener))

    def start(self, process: Any, number: int | None, label: str | None, own_sinks: Sequence[Sink]) -> Rank:
        """Starts a worker on the caller's thread, since a forked child goes on with that thread's local state."""
        _check_unstarted(process)
        rank, read_ends = self._starter.call(lambda: self._reserve(number, label, own_sinks)), dict[str, int]()
        try:
            self._being_started.add(rank)
            start_with_pipes(process, read_ends)
            rank.control = WorkerControl(WorkerProcess(process.name, process._popen))
            rank.control.is_ours = True
            self._starter.call(lambda: self._admit(rank, read_ends))
        except BaseException:
            if read_ends or not process._popen:  # otherwise it is a rank now, and only the wait was interrupted
                self._undo_start(rank, process, read_ends)
            raise
        finally:
            self._being_started.discard(rank)
            self._loop.wake()
        return rank.handle

    def initializer(self) -> Initializer:
        """Begins to listen for workers, on the starter's thread, and gives the function that they call."""
        if not self._listener:
            self._listener = listener = WorkerListener()
            self._loop.start_helper("accept", lambda: listener.accept_all(functools.partial(self._serve, listener)))
            if self._loop.is_closing:  # the close has come meanwhile, and may have missed it
                listener.close()
        redirection.flush_c_stdout()  # or each forked worker would write what waits there a second time
        return self._listener.initializer

    @staticmethod
    def call_after_last_join(function: Callable[[], None]) -> bool:
        """Has `multiprocessing` call it at exit, after joining its workers. False if it has joined them already."""
        if multiprocessing.util.is_exiting():
            return False
        multiprocessing.util.Finalize(None, function, exitpriority=_AFTER_ALL_FINALIZERS)
        return True

    def _reserve(self, number: int | None, label: str | None, own_sinks: Sequence[Sink] = ()) -> RankState:
        self._loop.publish(AddingRanks())
        return self._intake.reserve(number, label, own_sinks)

    def _admit(self, rank: RankState, read_ends: dict[str, int]) -> None:
        self._intake.admit(rank, STREAMS, lambda: {name: (read_ends.pop(name), b"") for name in STREAMS})

    def _undo_start(self, rank: RankState, process: Any, read_ends: dict[str, int]) -> None:
        if process._popen:
            process.kill()
            process.join()
        close_all(read_ends)
        if not rank.streams:  # otherwise `admit` has withdrawn it
            with contextlib.suppress(Error):
                self._starter.call(lambda: self._intake.withdraw(rank))

    def _serve(self, listener: WorkerListener, connection: object) -> None:
        """Gives a connection a thread of its own, so that a worker that stalls holds up no other."""
        self._loop.start_helper("join", lambda: listener.serve(connection, self._answer))

    def _answer(self, request: Request, read_ends: dict[str, int]) -> Answer:
        def add(worker: WorkerProcess | None) -> int:
            rank = self._reserve(request.rank, request.label)
            if worker:
                rank.control = WorkerControl(worker)
            elif _is_same_process(request):
                rank.given_pid, rank.terminate = request.pid, functools.partial(_terminate, request)
            self._admit(rank, read_ends)
            return rank.number

        try:
            if (number := self._loop.run(self._number_of(request.pid))) is not None:
                return Answer(number)
            worker = _find_child(request.pid) if request.parent == os.getpid() else None
            return Answer(self._starter.call(lambda: add(worker)), is_new=True)
        except ValueError as error:
            return Answer(argument_error=str(error))
        except Exception as error:  # such as a closed pump, a full disk, or one from the user's prefix function
            return Answer(launcher_error=str(error) or repr(error))

    def _number_of(self, pid: int) -> Steps[int | None]:
        """Gives the number of the rank that has this pid already, or None."""
        starting = self._being_started.copy()
        yield Until(lambda: starting.isdisjoint(self._being_started.copy()), Deadline(_START_TIME))
        yield from pause(0)  # the loop first adds a rank whose start has just returned
        running = (rank for rank in self._table.attempt.unended.values() if not rank.exited)
        return next((rank.number for rank in running if rank.pid == pid), None)

    def _on_forked(self, event: Forked) -> None:
        redirection.reset_buffers_after_fork()
        if self._listener:
            self._listener.close_socket()

    def _close_listener(self) -> None:
        if self._listener:
            self._listener.close()


def _check_unstarted(process: object) -> None:
    if not isinstance(process, multiprocessing.process.BaseProcess):
        advice = "add() takes a Popen, and spawn() a command"
        raise TypeError(f"start() takes a multiprocessing.Process, not {process!r}: {advice}")
    if process.pid is not None:
        advice = "call pump.start(process) in place of process.start(), or have it call pump.initializer()'s result"
        raise ValueError(f"{process!r} has been started already: {advice}")


def _find_child(pid: int) -> WorkerProcess | None:
    """Finds our child with this pid. `active_children()` would poll them all, and could spoil an exit code."""
    deadline = Deadline(_START_TIME)
    while not deadline.has_passed():
        for child in multiprocessing.process._children.copy():  # type: ignore[attr-defined]
            if (popen := child._popen) and popen.pid == pid:
                return WorkerProcess(child.name, popen)
        time.sleep(_CHILD_CHECK)
    return None


def _is_same_process(request: Request) -> bool:
    """Says whether its pid means the same process here, and not one of another container or a later one."""
    return request.identity is None or bool(liveness.is_alive(request.identity))


def _terminate(request: Request) -> None:
    if _is_same_process(request):
        os.kill(request.pid, signal.SIGTERM)
