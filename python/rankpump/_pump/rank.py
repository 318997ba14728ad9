"""The `Rank` that a pump gives out. Its base class documents the methods."""

import subprocess
from typing import Any, cast

from rankpump._model.errors import StateError
from rankpump._model.rank import MILESTONES, Milestone, Rank
from rankpump._os import host
from rankpump._pump.exits import ExitWatcher
from rankpump._pump.stdin import Stdin
from rankpump._pump.stopping import STOP_TIMEOUT, Stopper, finish_files
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import UNNUMBERED, RankState
from rankpump._state.table import RankTable
from rankpump._util import checks
from rankpump._util.waiting import Deadline, Steps, Until, UntilRead

_STDIN_CLOSING_TIME = 1.0


class PumpRank(Rank):
    def __init__(
        self, state: RankState, loop: PumpLoop, table: RankTable, stopper: Stopper, exits: ExitWatcher, stdin: Stdin
    ) -> None:
        self._state, self._key, self._loop, self._table = state, state.key, loop, table
        self._stopper, self._exits, self._stdin = stopper, exits, stdin

    @property
    def number(self) -> int:
        if self._state.number == UNNUMBERED:
            self._loop.call(lambda: None)  # the loop first admits the ranks that were handed over
        return self._state.number

    @property
    def label(self) -> str:
        return str(self.number) if self._state.given_label is None else self._state.given_label

    @property
    def host(self) -> str:
        return self._state.host or host.name()

    @property
    def process(self) -> subprocess.Popen[Any] | None:
        return cast(subprocess.Popen[Any], self._state.control.process) if self._state.control else None

    @property
    def pid(self) -> int | None:
        return self._state.pid

    @property
    def returncode(self) -> int | None:
        return self._state.known_returncode

    def wait(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        return self._loop.wait("wait", self._until(until, Deadline(timeout)))

    async def wait_async(self, timeout: float | None = None, *, until: Milestone = "end") -> int | None:
        self._loop.check_may_wait("wait")
        return await self._loop.run_async(self._until(until, Deadline(timeout)))

    def stop(self, timeout: float | None = STOP_TIMEOUT, *, wait: bool = True) -> None:
        self._loop.run(self._stopper.stop(checks.seconds("timeout", timeout), [self._state], wait))

    def write(self, data: bytes | str) -> None:
        if not (stdin := self._state.stdin):
            raise ValueError(f"rank {self.number} has no stdin pipe: start it with stdin=subprocess.PIPE")
        self._loop.check_open()
        if stdin.is_ending:
            raise ValueError(f"the stdin of rank {self.number} has been closed")
        self._stdin.send(data, to=stdin)

    def close_stdin(self) -> None:
        self._loop.check()
        if self._state.stdin:
            self._stdin.end(self._state.stdin).get()

    def finish(self, returncode: int | None = None) -> None:
        self._loop.check()
        if self._state.control:
            raise ValueError(
                f"rank {self.number} is not a followed one, nor from add_pipes(): its process ends by itself"
            )
        if not isinstance(returncode, int | None):
            raise TypeError(f"returncode must be a whole number or None, not {returncode!r}")

        def record() -> None:
            self._exits.finish(self._state, returncode)
            finish_files([self._state])
            self._stopper.begin_grace(self._state)

        self._loop.call(record)

    def forget(self) -> None:
        def remove() -> None:
            if self._table.attempt.stage != "open":
                raise StateError("a job's ranks cannot be forgotten: reconfigure() replaces them")
            if not self._state.ended:
                raise StateError(f"rank {self.number} has not ended: wait() for it, or stop() it, before forget()")
            self._table.forget(self._state)

        self._loop.call(remove)

    def _until(self, until: Milestone, deadline: Deadline) -> Steps[int | None]:
        state, needs_end = self._state, checks.one_of("until", until, MILESTONES) == "end"

        def is_reached() -> bool:
            return state.ended and not state.has_open_sinks if needs_end else state.exited

        if not (yield UntilRead(is_reached, deadline, subject=state)):
            what = f"the sinks of rank {self.number}" if state.ended else f"rank {self.number}"
            raise TimeoutError(f"timed out waiting for {what}")
        if needs_end and (stdin := state.stdin):  # the disk space of the input that it never read is given back too
            yield Until(lambda: stdin.pipe.closed, Deadline(deadline.left_within(_STDIN_CLOSING_TIME)))
        if needs_end and state.own_sinks_error and (error := state.own_sinks_error()):
            raise error
        return state.known_returncode
