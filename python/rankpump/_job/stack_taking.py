"""Takes the stacks of running ranks: by py-spy, or for ranks that are about to be stopped, by SIGABRT."""

import contextlib
import functools
from collections.abc import Callable, Mapping

from rankpump._diagnosis import stacks
from rankpump._job.states import Occasion
from rankpump._launch import pythons
from rankpump._launch.pythons import Python, Target
from rankpump._launch.remote_rank import RemoteRank
from rankpump._launch.shell import LocalShell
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

_NO_PY_SPY = "py-spy is not installed: pip install 'rankpump[stacks]'"
_REFUSED = "py-spy may not trace it: that needs root or CAP_SYS_PTRACE, or on Linux `sysctl kernel.yama.ptrace_scope=0`"


def describe(loop: PumpLoop, ranks: list[RankState]) -> Steps[str]:
    """The stacks of those that run, as text. They go on running."""
    taken = yield from take(loop, [rank for rank in ranks if rank.is_running])
    return "\n".join(stacks.show_grouped(taken, _MOST_SHOWN)) or "no rank is running"


def take(loop: PumpLoop, ranks: list[RankState]) -> Steps[dict[int, Stack]]:
    """Takes stacks by rank number, and leaves the ranks running. One that could not be taken says why."""
    return (yield from _take(loop, {rank.number: rank for rank in ranks}, "going on"))[0]


def record(
    loop: PumpLoop, ranks: list[RankState], occasion: Occasion, stop: Callable[[list[RankState]], Steps[None]]
) -> Steps[None]:
    """Gives ranks that are about to be stopped their stacks. SIGABRT must not cost a rank its chance to save.

    So a Python that may catch SIGTERM gets that first, and SIGABRT only if it is still there when it is to be killed.
    Those are asked before any other is aborted, whose death could make them crash.
    """
    by_number = {rank.number: rank for rank in ranks}
    taken, stackless = yield from _take(loop, by_number, occasion)
    for number, stack in taken.items():
        by_number[number].stack = stack
    if occasion == "hung" and stackless:
        abort = functools.partial(_abort, loop, taken)
        savers = [by_number[number] for number, python in stackless.items() if python.may_catch_term]
        for rank in savers:
            why = f"it was asked to end first, so that it could save, and {taken[rank.number].why_none}"
            rank.stack, rank.before_kill = Stack(why_none=why), abort
        yield from stop(savers)
        yield from abort([by_number[number] for number, python in stackless.items() if not python.may_catch_term])


def _take(
    loop: PumpLoop, ranks: dict[int, RankState], occasion: Occasion
) -> Steps[tuple[dict[int, Stack], dict[int, Python]]]:
    """Gives each stack or why there is none, and the Pythons that py-spy failed on. Both are by rank number."""
    if not HAS_POSIX_SHELL:
        why = "rankpump takes no stacks on Windows: run `py-spy dump --pid PID` while the job runs"
        return {number: Stack(why_none=why) for number in ranks if occasion != "stopping"}, {}
    targets, deadline = _targets(ranks), Deadline(_SPYING_TIME[occasion])

    def take() -> tuple[dict[int, Stack], dict[int, Python]]:
        found = pythons.find(targets, deadline)
        alive = {number: python for number, python in found.items() if python}
        taken = {number: Stack(why_none=stacks.NO_PYTHON if number in found else stacks.TOO_SLOW) for number in ranks}
        taken |= _spy(alive, deadline)
        return _with_sources(taken, targets), {number: alive[number] for number in alive if not taken[number].frames}

    try:
        return (yield from loop.on_helper("stacks", take))
    except OSError as error:  # such as no /bin/sh, or too many processes
        return {number: Stack(why_none=f"a shell cannot be started: {error.strerror}") for number in ranks}, {}


def _abort(loop: PumpLoop, without_abort: dict[int, Stack], ranks: list[RankState]) -> Steps[None]:
    """Sends SIGABRT, on which Python's fault handler prints the stack, and records that."""
    if not ranks:
        return
    by_number = {rank.number: rank for rank in ranks}
    targets = _targets(by_number)
    with contextlib.suppress(OSError):  # no shell can be started, so they keep the reason that they have
        found = yield from loop.on_helper("stacks", lambda: pythons.find(targets, Deadline(_ABORTING_TIME)))
        alive = {number: python for number, python in found.items() if python}
        if doomed := {number: python for number, python in alive.items() if python.dumps_on_abort}:
            loop.warn(f"sending SIGABRT to {name_ranks(doomed)}, on which Python prints its stack")
        yield from loop.on_helper("stacks", lambda: pythons.abort(doomed.values(), Deadline(_ABORTING_TIME)))
        yield Until(lambda: all(rank.ended for rank in ranks), Deadline(_READING_TIME))
        printed = {
            number: [stream.since_stop() for stream in rank.streams.values()] for number, rank in by_number.items()
        }

        def read() -> dict[int, Stack]:
            taken = {number: _from_output(printed[number], alive[number], without_abort[number]) for number in alive}
            return _with_sources(taken, targets)

        for number, stack in (yield from loop.on_helper("stacks", read)).items():
            by_number[number].stack = stack


def _targets(ranks: Mapping[int, RankState]) -> dict[int, Target]:
    here = LocalShell()
    return {
        number: Target(control.agent, control.group)
        if isinstance(control, RemoteRank)
        else Target(here, control.process.pid)
        for number, rank in ranks.items()
        if (control := rank.control)
    }


def _spy(alive: Mapping[int, Python], deadline: Deadline) -> dict[int, Stack]:
    printed = pythons.spy(alive, deadline)
    return {number: stacks.from_py_spy(text) or Stack(why_none=_why_none(text)) for number, text in printed.items()}


def _why_none(printed: str) -> str:
    if printed == "missing":
        return _NO_PY_SPY
    if any(words in printed.lower() for words in ("permission denied", "not permitted", "requires root")):
        return _REFUSED
    if printed.startswith("[") or not printed:
        return "it was running no Python code" if printed.endswith("]") else stacks.TOO_SLOW
    return f"py-spy failed: {strip_controls(printed.splitlines()[0])[:200]}"


def _from_output(streams: list[bytes], python: Python, without_abort: Stack) -> Stack:
    why = "none reached rankpump after SIGABRT" if python.dumps_on_abort else "Python's fault handler is off"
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
