"""`Rank`: a launcher's handle on one of its ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from rankpump._pump import waiting
from rankpump._pump.waiters import Condition
from rankpump._results.rank import Rank
from rankpump._util import checks
from rankpump._util.awaiting import this_task
from rankpump._util.callers import Caller, this_thread
from rankpump._util.deadline import Deadline

if TYPE_CHECKING:
    from subprocess import Popen

    from rankpump._pump.core import Core
    from rankpump._pump.input.feeder import Inlet
    from rankpump._pump.table import RankState


class PumpRank(Rank):
    """One process, or one pair of pipes or files. A `Pump` makes it."""

    def __init__(self, core: Core, member: RankState) -> None:
        self._core, self._member = core, member

    @property
    def number(self) -> int:
        return self._member.number

    @property
    def label(self) -> str:
        """The label that it was given, else its number."""
        return self._member.label

    @property
    def process(self) -> Popen[Any] | None:
        control = self._member.control
        return cast("Popen[Any]", control.process) if control else None

    @property
    def returncode(self) -> int | None:
        """None until it has exited."""
        return self._member.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        """Waits until it has exited and its streams are read, and returns its code. Raises `TimeoutError`."""
        return self._outcome(self._core.monitor.wait(self._has_ended(this_thread()), Deadline(timeout)))

    async def wait_async(self, timeout: float | None = None) -> int | None:
        """`wait` for asyncio."""
        has_ended = self._has_ended(this_task())
        return self._outcome(await self._core.monitor.wait_async(has_ended, Deadline(timeout)))

    def stop(self, timeout: float | None = 5.0) -> None:
        """Terminates it, goes on reading, and kills it after `timeout` seconds."""
        self._core.stopper.stop([self._member], checks.seconds("timeout", timeout))

    def write(self, data: bytes | str) -> None:
        """Queues input for it, without waiting for it to read. Text is sent as UTF-8."""
        inlet = self._inlet()
        self._core.check_open()
        if inlet.is_ending:
            raise ValueError(f"the stdin of rank {self.number} has been closed")
        self._core.get_feeder().send([inlet], data)

    def close_stdin(self) -> None:
        """Sends EOF after the input that is queued."""
        self._core.monitor.check()
        if self._member.inlet:
            self._core.get_feeder().end([self._member.inlet])

    def finish(self, returncode: int | None = None) -> None:
        """Says that the writer of its followed files is done. It ends when what they hold now is read."""
        self._core.monitor.check()
        member = self._member
        if not member.finish_files:
            raise ValueError(f"rank {self.number} is not a followed one: it ends by itself")
        if not isinstance(returncode, int | None):
            raise TypeError(f"returncode must be a whole number or None, not {returncode!r}")
        with self._core.monitor.lock:
            if member.returncode is None:
                member.returncode = returncode
                self._core.exits.notice(member)
            member.finish_files("eof")

    def _inlet(self) -> Inlet:
        if not self._member.inlet:
            raise ValueError(f"rank {self.number} has no stdin pipe: start it with stdin=subprocess.PIPE")
        return self._member.inlet

    def _has_ended(self, caller: Caller) -> Condition:
        self._core.check_not_in_sink("wait")
        return waiting.minding_sinks(self._core, lambda: self._member.ended, caller)

    def _outcome(self, has_ended: bool) -> int | None:
        if not has_ended:
            raise TimeoutError(f"timed out waiting for rank {self.number}")
        return self.returncode
