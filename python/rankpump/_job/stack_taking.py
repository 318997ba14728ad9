"""Takes the stacks of running ranks: by py-spy, or for ranks that are about to be stopped, by SIGABRT."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rankpump._diagnosis import stacks
from rankpump._job.states import Occasion
from rankpump._launch import pythons
from rankpump._launch.pythons import Python, Target
from rankpump._launch.shell import LocalShell, RemoteControl
from rankpump._model.evidence import Stack
from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._text.plain import strip_controls
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps, Until

_SPYING_TIME: dict[Occasion, float] = {"going on": 10.0, "stopping": 1.5, "hung": 10.0}
_ABORTING_TIME = 5.0
_READING_TIME = 0.5  # for a dump to come through its pipe, and again for the lines of code
_MOST_SHOWN = 8

_NO_PY_SPY = "py-spy is not installed: pip install py-spy"
_REFUSED = "py-spy may not trace it: that needs root or CAP_SYS_PTRACE, or on Linux `sysctl kernel.yama.ptrace_scope=0`"


class Taken(NamedTuple):
    """Both are by rank number."""

    stacks: dict[int, Stack]  # one that could not be taken says why
    stackless: dict[int, Python]  # the Pythons that py-spy has failed on


def describe(loop: PumpLoop, ranks: list[RankState]) -> Steps[str]:
    """The stacks of those that run, as text. They go on running."""
    taken = yield from take(loop, [rank for rank in ranks if rank.is_running])
    return "\n".join(stacks.show_grouped(taken.stacks, _MOST_SHOWN)) or "no rank is running"


def take(loop: PumpLoop, ranks: list[RankState], occasion: Occasion = "going on") -> Steps[Taken]:
    """Takes stacks by py-spy, which leaves the ranks running."""
    by_number = {rank.number: rank for rank in ranks}
    if not HAS_POSIX_SHELL:
        why = "rankpump takes no stacks on Windows: run `py-spy dump --pid PID` while the job runs"
        return Taken({number: Stack(why_none=why) for number in by_number if occasion != "stopping"}, {})
    targets, deadline = targets_of(by_number), Deadline(_SPYING_TIME[occasion])

    def work() -> Taken:
        found = pythons.find(targets, deadline)
        alive = {number: python for number, python in found.items() if python}
        taken = {n: Stack(why_none=stacks.NO_PYTHON if n in found else stacks.TOO_SLOW) for n in by_number}
        taken |= _spy(alive, deadline)
        return Taken(_with_sources(taken, targets), {n: alive[n] for n in alive if not taken[n].frames})

    try:
        return (yield from loop.on_helper("stacks", work))
    except OSError as error:  # such as no /bin/sh, or too many processes
        return Taken(dict.fromkeys(by_number, Stack(why_none=f"a shell cannot be started: {error.strerror}")), {})


def record(
    loop: PumpLoop, ranks: list[RankState], taken: Taken, stop: Callable[[list[RankState]], Steps[None]] | None
) -> Steps[None]:
    """Gives ranks that are about to be stopped their stacks. With `stop`, it gets the missing ones by SIGABRT.

    That must not cost a rank its chance to save. So a Python that may catch SIGTERM gets that first, and SIGABRT only
    if it is still there when it is to be killed. Those are asked before any other is aborted, whose death could make
    them crash.
    """
    for rank in ranks:
        rank.stack = taken.stacks.get(rank.number, rank.stack)
    if stop and (stackless := [rank for rank in ranks if rank.number in taken.stackless]):
        abort = functools.partial(_abort, loop, taken.stacks)
        savers = [rank for rank in stackless if taken.stackless[rank.number].may_catch_term]
        for rank in savers:
            why = f"it was asked to end first, so that it could save, and {rank.stack.why_none}"
            rank.stack, rank.before_kill = Stack(why_none=why), abort
        yield from stop(savers)
        yield from abort([rank for rank in stackless if not rank.before_kill])


def _abort(loop: PumpLoop, without_abort: dict[int, Stack], ranks: list[RankState]) -> Steps[None]:
    """Sends SIGABRT, on which Python's fault handler prints the stack, and records that."""
    if not ranks:
        return
    by_number = {rank.number: rank for rank in ranks}
    targets = targets_of(by_number)
    with contextlib.suppress(OSError):  # no shell can be started, so they keep the reason that they have
        found = yield from loop.on_helper("stacks", lambda: pythons.find(targets, Deadline(_ABORTING_TIME)))
        alive = {number: python for number, python in found.items() if python}
        if doomed := {number: python for number, python in alive.items() if python.dumps_on_abort}:
            loop.warn(f"sending SIGABRT to {name_ranks(doomed)}, on which Python prints its stack")
        yield from loop.on_helper("stacks", lambda: pythons.abort(doomed.values(), Deadline(_ABORTING_TIME)))
        yield Until(lambda: all(rank.ended for rank in ranks), Deadline(_READING_TIME))
        # A rank that has lost an aborted peer may be gone already. Then its traceback has its stack.
        printed = {number: _since_stop(rank) for number, rank in by_number.items()}
        taken = yield from loop.on_helper(
            "stacks", lambda: {n: _from_output(printed[n], alive.get(n), without_abort[n]) for n in printed}
        )
        waiting = {by_number[number]: alive[number] for number in doomed if stacks.waits_for_worker(taken[number])}
        for rank, workers in (yield from _abort_workers(loop, waiting)).items():
            taken[rank.number] = stacks.with_worker(taken[rank.number], workers)
        for number, stack in (yield from loop.on_helper("stacks", lambda: _with_sources(taken, targets))).items():
            by_number[number].stack = stack


def _abort_workers(loop: PumpLoop, parents: dict[RankState, Python]) -> Steps[dict[RankState, list[Stack]]]:
    """Gets the stacks of the workers of ranks that have been aborted. They share a pipe, so they take turns."""
    if not (workers := {rank: python.workers for rank, python in parents.items() if python.workers}):
        return {}
    starts = {stream: stream.inspect(0)[0] for rank in workers for stream in rank.streams.values()}
    deadline = Deadline(_ABORTING_TIME)

    def abort_in_turn() -> None:
        for turn in itertools.takewhile(lambda _: not deadline.has_passed(), itertools.zip_longest(*workers.values())):
            pythons.abort([worker for worker in turn if worker and worker.dumps_on_abort], deadline)

    yield from loop.on_helper("stacks", abort_in_turn)
    yield Until(lambda: all(rank.ended for rank in workers), Deadline(_READING_TIME))
    printed = {rank: b"\n".join(stream.since(starts[stream]) for stream in rank.streams.values()) for rank in workers}
    return (yield from loop.on_helper("stacks", lambda: {rank: stacks.from_dumps(printed[rank]) for rank in workers}))


def _since_stop(rank: RankState) -> list[bytes]:
    return [stream.since(stream.stop_began_at or 0) for stream in rank.streams.values()]


def targets_of(ranks: Mapping[int, RankState]) -> dict[int, Target]:
    here = LocalShell()
    return {
        number: Target(control.shell, control.group)
        if isinstance(control, RemoteControl)
        else Target(here, control.process.pid)
        for number, rank in ranks.items()
        if (control := rank.control)
    }


def _spy(alive: Mapping[int, Python], deadline: Deadline) -> dict[int, Stack]:
    printed = pythons.spy(alive, deadline)
    taken = {number: stacks.from_py_spy(text) or Stack(why_none=_why_none(text)) for number, text in printed.items()}
    waiting = [number for number, stack in taken.items() if stacks.waits_for_worker(stack)]
    of_workers = pythons.spy({worker: worker for number in waiting for worker in alive[number].workers}, deadline)
    for number in waiting:
        workers = (stacks.from_py_spy(of_workers[worker]) for worker in alive[number].workers)
        taken[number] = stacks.with_worker(taken[number], filter(None, workers))
    return taken


def _why_none(printed: str) -> str:
    if printed == "missing":
        return _NO_PY_SPY
    if any(words in printed.lower() for words in ("permission denied", "not permitted", "requires root")):
        return _REFUSED
    if printed.startswith("[") or not printed:
        return "it was running no Python code" if printed.endswith("]") else stacks.TOO_SLOW
    return f"py-spy failed: {strip_controls(printed.splitlines()[0])[:200]}"


def _from_output(streams: list[bytes], python: Python | None, without_abort: Stack) -> Stack:
    why = "none reached rankpump after SIGABRT" if python and python.dumps_on_abort else "Python's fault handler is off"
    why = why if python else "it had ended"
    stack = next(filter(None, map(stacks.from_output, reversed(streams))), None)
    return stack or Stack(why_none=f"{why}, and {without_abort.why_none}")


def _with_sources(taken: dict[int, Stack], targets: Mapping[int, Target]) -> dict[int, Stack]:
    places = {
        number: (targets[number].shell, *stacks.place_of(stack)[:2]) for number, stack in taken.items() if stack.frames
    }
    lines = pythons.read_lines(places, Deadline(_READING_TIME))
    return {
        number: stack._replace(source=strip_controls(lines.get(number, "")).strip()) for number, stack in taken.items()
    }
