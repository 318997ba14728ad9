"""Finds out whether a running rank's traceback is that of an uncaught exception, so that the rank has died of it.

A traceback begins at the frame that caught it. So if it begins at a line of the script that no `try` guards, nothing
has. It must also be the rank's own, and not a child's that the rank has outlived.
"""

import ast
import contextlib
import os
from typing import Literal

from rankpump._diagnosis.diagnosis import examine
from rankpump._diagnosis.origin import CodeLine, code_lines
from rankpump._diagnosis.quoting import cut
from rankpump._diagnosis.stacks import is_exiting
from rankpump._job import stack_taking
from rankpump._launch import pythons
from rankpump._launch.pythons import Program
from rankpump._model.evidence import FinalError, Stack
from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps

_LOOKING_TIME = 3.0
_MOST_LOOKED_AT = 64  # at one time; one of them is enough to stop a job
_NO_FRAME = CodeLine("", 0, "", "")


def find_dead(loop: PumpLoop, ranks: list[RankState], silence: float) -> Steps[list[RankState]]:
    """Gives those of these silent ranks that have surely died. It warns of those that only may have."""
    evidence = {rank: rank.evidence(with_outputs=True) for rank in ranks}
    endings = yield from loop.on_helper("errors", lambda: {rank: examine(one).ending for rank, one in evidence.items()})
    errors = {rank: error for rank, ending in endings.items() if (error := ending.error) and error.looks_fatal}
    suspects = sorted(errors, key=lambda rank: errors[rank].fatal != "surely")[:_MOST_LOOKED_AT]
    if not suspects:
        return []
    stacks = (yield from stack_taking.take(loop, suspects, "stopping")).stacks
    programs = yield from _programs_of(loop, {rank: _first_frame(errors[rank]).file for rank in suspects})
    dead = [
        rank
        for rank in suspects
        if _has_died(errors[rank], stacks.get(rank.number, Stack()), programs.get(rank.number))
        and rank.is_running
        and not rank.stopped
    ]
    if (
        unsure := []
        if dead
        else [rank for rank in suspects if is_exiting(stacks.get(rank.number, Stack())) is not False]
    ):
        loop.warn(
            f"{name_ranks(rank.number for rank in unsure)} printed a traceback, and then nothing for {silence:g} s; "
            f"the error may have been caught, so the job goes on\n  {cut(errors[unsure[0]].summary, 3)}"
        )
    return dead


def _programs_of(loop: PumpLoop, scripts: dict[RankState, str]) -> Steps[dict[int, Program]]:
    if not HAS_POSIX_SHELL:
        return {rank.number: Program() for rank in scripts}
    targets = stack_taking.targets_of({rank.number: rank for rank in scripts})
    files = {rank.number: file for rank, file in scripts.items()}
    with contextlib.suppress(OSError):  # no shell can be started
        return (yield from loop.on_helper("errors", lambda: pythons.programs(targets, files, Deadline(_LOOKING_TIME))))
    return {}


def _first_frame(error: FinalError) -> CodeLine:
    """Gives the outermost frame of a chain's last traceback."""
    last = error.text.rpartition("Traceback (most recent call last):\n")[2]
    return next(iter(code_lines(last.split("\n"))), _NO_FRAME)


def _has_died(error: FinalError, stack: Stack, program: Program | None) -> bool:
    if error.kind != "traceback" or not program or is_exiting(stack) is False:
        return False
    frame, is_from_excepthook = _first_frame(error), error.fatal == "surely"
    if not program.python_args:
        # A shell script has gone on after its Python. Any other program may be a container's, with the Python inside.
        return is_from_excepthook and not program.name.endswith("sh")
    if frame.function == "_run_module_as_main":
        return any(word.startswith("-m") for word in program.python_args)
    script = "-c" if frame.file == "<string>" else os.path.basename(frame.file)
    if frame != _NO_FRAME and script not in map(os.path.basename, program.python_args):
        return False
    guard = _guard_around(frame, program.source)
    return is_from_excepthook or guard == "none" or (guard == "with" and bool(is_exiting(stack)))


def _guard_around(frame: CodeLine, source: str) -> Literal["none", "with", "try", "unknown"]:
    """Says what could have caught an exception at this line of a script's top level."""
    line = "".join(source.split("\n")[frame.line - 1 : frame.line]).strip()
    if frame.function != "<module>" or not line or not line.startswith(frame.code):  # it may have been edited since
        return "unknown"
    try:
        nodes = list(ast.walk(ast.parse(source.removeprefix("\ufeff"))))
    except (SyntaxError, ValueError, RecursionError):  # the rank's Python may be newer than ours
        return "unknown"

    def guards(node: ast.AST) -> bool:
        body: list[ast.stmt] = getattr(node, "body", [])
        return body[0].lineno <= frame.line <= (body[-1].end_lineno or 0)

    handlers = (handler for node in nodes for handler in getattr(node, "handlers", ()) if guards(node))
    if any(not handler.type or ast.unparse(handler.type) != "KeyboardInterrupt" for handler in handlers):
        return "try"
    return "with" if any(isinstance(node, ast.With) and guards(node) for node in nodes) else "none"
