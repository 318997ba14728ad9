"""Takes the stacks of running ranks: by py-spy, or for ranks that are about to be stopped, by SIGABRT."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

from rankpump._launch import pythons
from rankpump._launch.agent import RemoteRank
from rankpump._launch.pythons import Python, Target
from rankpump._launch.shell import LocalShell
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.table import RankState
from rankpump._results.diagnosis import stacks
from rankpump._results.diagnosis.stacks import Stack
from rankpump._results.diagnosis.text import harmless
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps, Until

_T = TypeVar("_T")

Occasion = Literal["going on", "stopping", "hung"]
"""What the job is doing. Only a hung one's ranks may be aborted, and a stop that is due must not wait long."""

_SPYING_TIME: dict[Occasion, float] = {"going on": 10.0, "stopping": 1.5, "hung": 10.0}
_ABORTING_TIME = 5.0
_READING_TIME = 0.5  # for a dump to come through its pipe, and again for the lines of code
_MOST_SHOWN = 8

_NO_PY_SPY = "py-spy is not installed: pip install 'rankpump[stacks]'"
_REFUSED = "py-spy may not trace it: that needs root or CAP_SYS_PTRACE, or on Linux `sysctl kernel.yama.ptrace_scope=0`"


def describe(loop: PumpLoop, ranks: list[RankState]) -> Steps[str]:
    """The stacks of those that run, as text. They go on running."""
    taken = yield from take(loop, [rank for rank in ranks if rank.is_running], "going on")
    return "\n".join(stacks.show_grouped(taken, _MOST_SHOWN)) or "no rank is running"


def take(loop: PumpLoop, ranks: list[RankState], occasion: Occasion) -> Steps[dict[int, Stack]]:
    """The keys are rank numbers. A stack that could not be taken says why."""
    if os.name == "nt":
        why = "rankpump takes no stacks on Windows: run `py-spy dump --pid PID` while the job runs"
        return {rank.number: Stack(why_none=why) for rank in ranks if occasion != "stopping"}
    try:
        return (yield from _take(loop, {rank.number: rank for rank in ranks}, occasion))
    except OSError as error:  # such as no /bin/sh, or too many processes
        return {rank.number: Stack(why_none=f"a shell cannot be started: {error.strerror}") for rank in ranks}


def _take(loop: PumpLoop, ranks: dict[int, RankState], occasion: Occasion) -> Steps[dict[int, Stack]]:
    def on_helper(work: Callable[[], _T]) -> Steps[_T]:
        return loop.on_helper("stacks", work)

    targets, deadline = _targets(ranks), Deadline(_SPYING_TIME[occasion])
    found = yield from on_helper(lambda: pythons.find(targets, deadline))
    alive = {number: python for number, python in found.items() if python}
    taken = {number: Stack(why_none=stacks.NO_PYTHON if number in found else stacks.TOO_SLOW) for number in ranks}
    taken |= yield from on_helper(lambda: _spy(alive, deadline))
    if occasion == "hung" and (left := {number: alive[number] for number in alive if not taken[number].main}):
        if doomed := {number: python for number, python in left.items() if python.dumps_on_abort}:
            loop.warn(f"sending SIGABRT to {name_ranks(doomed)}, on which Python prints its stack")
        yield from on_helper(functools.partial(pythons.abort, doomed.values(), Deadline(_ABORTING_TIME)))
        yield Until(lambda: all(ranks[number].ended for number in left), Deadline(_READING_TIME))
        printed = {number: [stream.since_stop() for stream in ranks[number].streams.values()] for number in left}
        taken |= yield from on_helper(lambda: {n: _from_output(printed[n], left[n], taken[n]) for n in left})
    return (yield from on_helper(lambda: _with_sources(taken, targets)))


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
    return f"py-spy failed: {harmless(printed.splitlines()[0])[:200]}"


def _from_output(streams: list[bytes], python: Python, without_abort: Stack) -> Stack:
    why = "none reached rankpump after SIGABRT" if python.dumps_on_abort else "Python's fault handler is off"
    stack = next(filter(None, map(stacks.from_output, reversed(streams))), None)
    return stack or Stack(why_none=f"{why}, and {without_abort.why_none}")


def _with_sources(taken: dict[int, Stack], targets: Mapping[int, Target]) -> dict[int, Stack]:
    places = {number: (targets[number].shell, *stack.place()[:2]) for number, stack in taken.items() if stack.main}
    lines = pythons.read_lines(places, Deadline(_READING_TIME))
    return {number: stack._replace(source=harmless(lines.get(number, "")).strip()) for number, stack in taken.items()}
