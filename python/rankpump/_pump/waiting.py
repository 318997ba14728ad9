"""The conditions that `wait` and its kin wait for, written once for threads and asyncio."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rankpump._pump.waiters import Condition
from rankpump._results.result import SinkError
from rankpump._util.awaiting import this_task
from rankpump._util.callers import Caller, this_thread
from rankpump._util.deadline import Deadline
from rankpump._util.ranges import name_ranks

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import Attempt, RankState
    from rankpump._results.result import Result
    from rankpump._sinks.queue import SinkQueue


def minding_sinks(core: Core, condition: Condition, caller: Caller) -> Condition:
    """The same, for a condition that a sink which nobody empties could keep from ever holding."""

    def check() -> bool:
        if condition():
            return True
        for sink in core.sinks:
            sink._check_waiters([caller])
        return False

    return check


def have_ended(core: Core, members: Iterable[RankState], caller: Caller) -> Condition:
    pending = list(members)

    def check() -> bool:
        while pending and pending[-1].ended and not core.stopper.is_stopping(pending[-1]):
            pending.pop()
        return not pending

    return minding_sinks(core, check, caller)


def are_written(outlets: Iterable[SinkQueue]) -> Condition:
    """For all that the outlets have been given until now."""
    marks = [(outlet, outlet.mark()) for outlet in outlets if outlet.is_awaited]
    return lambda: all(outlet.has_reached(position) for outlet, position in marks)


def _steps(core: Core, attempt: Attempt, caller: Caller) -> Iterator[Condition]:
    with core.monitor.lock:
        members = list(attempt.members.values())
    yield have_ended(core, members, caller)
    written = are_written(core.outlets)
    yield lambda: core.closed or (written() and core.notices.are_logged())


def timed_out(core: Core, attempt: Attempt) -> TimeoutError:
    with core.monitor.lock:
        pending = [member.number for member in attempt.members.values() if not member.ended]
    return TimeoutError(f"timed out waiting for {name_ranks(pending) if pending else 'the sinks to be written'}")


def until_done(core: Core, attempt: Attempt, deadline: Deadline) -> None:
    core.check_not_in_sink("wait")
    for condition in _steps(core, attempt, this_thread()):
        if not core.monitor.wait(condition, deadline):
            raise timed_out(core, attempt)


async def until_done_async(core: Core, attempt: Attempt, deadline: Deadline) -> None:
    core.check_not_in_sink("wait_async")
    for condition in _steps(core, attempt, this_task()):
        if not await core.monitor.wait_async(condition, deadline):
            raise timed_out(core, attempt)


def wait(core: Core, attempt: Attempt, deadline: Deadline) -> Result:
    until_done(core, attempt, deadline)
    return _checked(core, conclude(core, attempt))


async def wait_async(core: Core, attempt: Attempt, deadline: Deadline) -> Result:
    import asyncio

    await until_done_async(core, attempt, deadline)
    if any(sink._stores_result for sink in core.sinks):
        return _checked(core, await asyncio.to_thread(conclude, core, attempt))
    return _checked(core, core.snapshot(attempt))


def conclude(core: Core, attempt: Attempt) -> Result:
    """Takes the result, and lets the sinks store it."""
    result = core.snapshot(attempt)
    for sink in core.sinks:
        if sink._stores_result and not core.closed:
            sink._store(result, attempt.number)
    return result


def sink_error(core: Core, result: Result) -> SinkError | None:
    failed = [outlet for outlet in core.outlets if outlet.error]
    if not failed:
        return None
    causes = {core.outlets[outlet]: core.outlets[outlet]._describe_failure(outlet) for outlet in reversed(failed)}
    lines = (f"{sink!r} failed and lost {result.lost.get(sink, 0):,} bytes: {cause}" for sink, cause in causes.items())
    error = SinkError("\n".join(lines))
    error.sink, error.result, error.__cause__ = core.outlets[failed[0]], result, failed[0].error
    core.errors_raised = len(failed)
    return error


def _checked(core: Core, result: Result) -> Result:
    if error := sink_error(core, result):
        raise error
    return result
