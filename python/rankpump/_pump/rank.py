"""The `Rank` that a pump gives out. Its base class documents the methods."""

from typing import Any, cast

from rankpump._pump.exits import ExitWatcher
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.stdin import Stdin
from rankpump._pump.stopping import Stopper
from rankpump._pump.table import RankState
from rankpump._results.names import Rank
from rankpump._util import checks, deferred
from rankpump._util.waiting import Deadline, Steps, Until, UntilRead

_STDIN_CLOSING_TIME = 1.0


class PumpRank(Rank):
    def __init__(self, state: RankState, loop: PumpLoop, stopper: Stopper, exits: ExitWatcher, stdin: Stdin) -> None:
        self._state, self._loop, self._stopper, self._exits, self._stdin = state, loop, stopper, exits, stdin

    @property
    def number(self) -> int:
        return self._state.number

    @property
    def label(self) -> str:
        return self._state.label

    @property
    def process(self) -> "deferred.subprocess.Popen[Any] | None":
        return cast("deferred.subprocess.Popen[Any]", self._state.control.process) if self._state.control else None

    @property
    def returncode(self) -> int | None:
        return self._state.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        return self._loop.wait("wait", self._until_ended(Deadline(timeout)))

    async def wait_async(self, timeout: float | None = None) -> int | None:
        self._loop.check_may_wait("wait")
        return await self._loop.run_async(self._until_ended(Deadline(timeout)))

    def stop(self, timeout: float | None = 5.0) -> None:
        self._loop.run(self._stopper.stop(checks.seconds("timeout", timeout), [self._state]))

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
        if not (finish_files := self._state.finish_files):
            raise ValueError(f"rank {self.number} is not a followed one: it ends by itself")
        if not isinstance(returncode, int | None):
            raise TypeError(f"returncode must be a whole number or None, not {returncode!r}")

        def record() -> None:
            self._exits.finish_followed(self._state, returncode)
            finish_files("eof")

        self._loop.call(record)

    def _until_ended(self, deadline: Deadline) -> Steps[int | None]:
        state = self._state
        if not (yield UntilRead(lambda: state.ended, deadline)):
            raise TimeoutError(f"timed out waiting for rank {self.number}")
        if stdin := state.stdin:  # the disk space of the input that it never read is given back by now too
            yield Until(lambda: stdin.pipe.closed, Deadline(deadline.left_within(_STDIN_CLOSING_TIME)))
        return state.returncode
