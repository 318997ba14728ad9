"""The ways in which a pump ends: `close`, and leaving `with` normally or by an exception."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from rankpump._os import host
from rankpump._pump import waiting
from rankpump._results.errors import Error
from rankpump._util.callers import this_thread
from rankpump._util.deadline import Deadline
from rankpump._util.locks import is_held_here

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.waiters import Condition

TIMEOUT = 5.0

_ALLOWANCE = 128 << 10  # beyond what a pipe says it holds: a pseudo-terminal tells of only a part
_LAST_CHANCE = 1.0  # for healthy sinks, whose streams a stuck one had paused until the deadline
_STUCK_AFTER = 0.25


def finish_input(core: Core) -> None:
    """Lets go of all that only the launcher could end, so that a wait cannot be for the launcher itself."""
    with core.monitor.lock:
        for member in core.attempt.members.values():
            if member.finish_files:
                member.finish_files("eof")
    if core.feeder and not core.feeder.is_forwarding():
        core.feeder.end_all()


def leave(core: Core, normally: bool) -> None:
    """What is left to do after a `with` block, once a normal one has waited."""
    if core.monitor.forked:
        return
    try:
        if not normally and not core.closing and not core.monitor.crash:
            try:
                _stop_ours(core, TIMEOUT)
            except BaseException:  # such as a second Ctrl-C
                _stop_ours(core, 0)
                raise
    finally:
        close(core, TIMEOUT)
    failures = sum(outlet.error is not None for outlet in core.outlets)
    if normally and failures > core.errors_raised and (error := waiting.sink_error(core, core.snapshot())):
        raise error


def _stop_ours(core: Core, timeout: float) -> None:
    with core.monitor.lock:
        ours = [member for member in core.attempt.members.values() if member.control and member.control.is_ours]
    core.stopper.stop(ours, timeout)


def close(core: Core, timeout: float | None) -> None:
    if core.monitor.forked:
        return
    if not core.monitor.crash:
        core.check_not_in_sink("close")
    if is_held_here(core.close_lock):  # a signal handler has broken into a close
        return
    with core.close_lock:
        try:
            _close_within(core, timeout)
        except BaseException:
            # Ctrl-C cuts the wait for a stuck sink short, but the healthy ones still get all.
            _close_within(core, 0)
            raise


def _close_within(core: Core, timeout: float | None) -> None:
    """Each of its steps can be done again."""
    with core.monitor.lock:
        core.closing = True
    core.starter.close()
    if not core.is_drained:
        try:
            _drain(core, Deadline(timeout))
        except Error:
            if not core.monitor.crash:
                raise
        core.is_drained = True
    if not core.closed:
        _free(core)
        core.closed = True
    core.monitor.notify()
    host.release(core)


def _drain(core: Core, deadline: Deadline) -> None:
    def are_read() -> bool:
        return not core.open_streams

    def wait_for_all(read: Condition, deadline: Deadline) -> bool:
        if not core.monitor.wait(read, deadline):
            return False
        written = waiting.are_written(core.outlets)
        return core.monitor.wait(lambda: written() and core.notices.are_logged(), deadline)

    with core.monitor.lock:
        marks = {outlet: outlet.mark() for outlet in core.outlets if outlet.is_awaited}
        for stream in core.open_streams.values():
            if stream.member.finish_files:
                stream.member.finish_files("closed")
            else:
                core.engine.end_streams([stream.key], "closed", 0, _ALLOWANCE)
    # Even `close(0)` gives a healthy sink the moment that it needs.
    soon = Deadline(_STUCK_AFTER) if deadline.left_within(_STUCK_AFTER) < _STUCK_AFTER else deadline
    if wait_for_all(waiting.minding_sinks(core, are_read, this_thread()), soon):
        return
    with core.monitor.lock:
        for outlet in core.outlets:
            if outlet.is_awaited and (outlet.is_blocked() or not outlet.has_reached(marks[outlet])):
                outlet.abandon()
            elif outlet.is_blocked():
                outlet.cut_off()
        core.engine.end_streams(list(core.open_streams), "closed", 0, _ALLOWANCE)
    wait_for_all(are_read, Deadline(_LAST_CHANCE))


def _free(core: Core) -> None:
    with core.monitor.lock:
        for outlet in core.outlets:
            if outlet.is_awaited and outlet.is_behind():
                outlet.abandon()
    for each in core.sinks:
        each._closing()
    for part in (core.follower, core.feeder):
        if part:
            part.close()
    core.supervisor.close(lambda: _end_ranks(core))
    _join([*core.sink_threads, core.starter.thread, *core.helpers])
    core.final_lost = core.lost()
    # After an exception, or at the interpreter's exit, nobody looks at the result.
    for sink in {sink for outlet, sink in core.outlets.items() if outlet.was_given_up}:
        if count := core.final_lost.get(sink):
            core.notices.warn(f"{sink!r} lost {count:,} bytes: it had not taken them when the pump closed")
    _join([core.notices.thread])
    if not core.monitor.crash and any(sink._stores_result for sink in core.sinks):
        waiting.conclude(core, core.attempt)


def _end_ranks(core: Core) -> None:
    core.engine.close()
    with core.monitor.lock:
        while core.open_streams:
            core.open_streams.popitem()[1].end("closed")
        core.stopper.kill_all()
        for member in core.attempt.members.values():
            core.exits.reap(member)
            core.check_ended(member, forced=True)


def _join(threads: list[threading.Thread | None]) -> None:
    deadline = Deadline(_STUCK_AFTER)
    for thread in threads:
        if thread and thread is not threading.current_thread():
            thread.join(deadline.left())
