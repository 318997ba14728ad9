"""Finds out whether a running rank's traceback is that of an uncaught exception, so that the rank has died of it.

A wrong "yes" stops a healthy job, so any doubt means "no". Two things must hold:

1. Nothing has caught the exception. Either torch's excepthook has printed it, or no `try` guards any of its lines.
2. It is the rank's own, and not that of a child which the rank has outlived.
"""

import ast
import contextlib
import os
import re
from collections.abc import Mapping
from typing import Literal

from rankpump._diagnosis.diagnosis import examine
from rankpump._diagnosis.origin import CodeLine, code_lines
from rankpump._diagnosis.quoting import cut
from rankpump._diagnosis.stacks import is_exiting
from rankpump._job import stack_taking
from rankpump._launch import pythons
from rankpump._launch.pythons import Program
from rankpump._model.evidence import Evidence, FinalError, Stack
from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps

_LOOKING_TIME = 3.0
_MOST_LOOKED_AT = 64  # at one time; one of them is enough to stop a job
_MOST_FILES = 16
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish")
# A script that has one of these may print what looks like its own uncaught exception, and live on.
_COULD_MISLEAD = re.compile(r"\bfork\(|sys\.executable|excepthook\(")


def find_dead(loop: PumpLoop, ranks: list[RankState], silence: float) -> Steps[list[RankState]]:
    """Gives those of these silent ranks that have surely died. It warns of those that only may have."""
    evidence = {rank: rank.evidence(with_outputs=True) for rank in ranks}
    found = yield from loop.on_helper("errors", lambda: {rank: _fatal_error(one) for rank, one in evidence.items()})
    errors = {rank: error for rank, error in found.items() if error}
    suspects = sorted(errors, key=lambda rank: errors[rank].fatal != "surely")[:_MOST_LOOKED_AT]
    if not suspects:
        return []
    stacks = (yield from stack_taking.take(loop, suspects, "stopping")).stacks
    exiting = {rank: is_exiting(stacks.get(rank.number, Stack())) for rank in suspects}
    suspects = [rank for rank in suspects if exiting[rank] is not False]
    programs = yield from _programs_of(loop, {rank: _files_of(errors[rank]) for rank in suspects})
    suspects = [rank for rank in suspects if rank.is_running and not rank.stopped]
    dead = [rank for rank in suspects if _has_died(errors[rank], bool(exiting[rank]), programs.get(rank.number))]
    if suspects and not dead:
        loop.warn(
            f"{name_ranks(rank.number for rank in suspects)} printed a traceback, and then nothing for {silence:g} s; "
            f"the error may have been caught, so the job goes on\n  {cut(errors[suspects[0]].summary, 3)}"
        )
    return dead


def _fatal_error(rank: Evidence) -> FinalError | None:
    """Gives the traceback that a rank seems to have ended with. Python prints an uncaught one on stderr."""
    stream = "stderr" if "stderr" in rank.outputs else "stdout"
    error = examine(rank).ending.error
    if error and error.fatal != "surely":
        error = examine(rank._replace(outputs={stream: rank.outputs[stream]})).ending.error
    return error if error and error.looks_fatal and error.kind == "traceback" else None


def _programs_of(loop: PumpLoop, files: dict[RankState, list[str]]) -> Steps[dict[int, Program]]:
    if not HAS_POSIX_SHELL:
        return {rank.number: Program() for rank in files}
    targets = stack_taking.targets_of({rank.number: rank for rank in files})
    wanted = {rank.number: own for rank, own in files.items()}
    with contextlib.suppress(OSError):  # no shell can be started
        return (yield from loop.on_helper("errors", lambda: pythons.programs(targets, wanted, Deadline(_LOOKING_TIME))))
    return {}


def _frames_of(error: FinalError) -> list[CodeLine]:
    """Gives the frames of a chain's last traceback, the outermost first."""
    return code_lines(error.text.rpartition("Traceback (most recent call last):\n")[2].split("\n"))


def _files_of(error: FinalError) -> list[str]:
    """Names the script, and the user's own files that the exception has passed through."""
    frames = _frames_of(error)
    return list(dict.fromkeys(frame.file for frame in frames if frame.is_users or frame is frames[0]))[:_MOST_FILES]


def _has_died(error: FinalError, is_seen_exiting: bool, program: Program | None) -> bool:
    """`is_seen_exiting` says that py-spy has found the script to be over."""
    is_from_excepthook, frames = error.fatal == "surely", _frames_of(error)
    if not program:
        return False
    if not program.python_args:
        # A shell without a Python has gone on to its next command. Docker or ssh may be running one that we cannot see.
        return is_from_excepthook and os.path.basename(program.name) not in _SHELLS
    if frames and not _is_from_this_script(frames, program.python_args):
        return False
    code = "\n".join(program.sources.values())
    is_at_work = program.is_main_thread_busy and "atexit" not in code
    if not is_seen_exiting and (is_at_work or _COULD_MISLEAD.search(code)):
        return False
    if is_from_excepthook:
        return True
    guards = {
        _guard_around(frame, program.sources) for frame in frames if frame.is_users or frame.function == "<module>"
    }
    return bool(frames) and guards <= ({"none", "with"} if is_seen_exiting else {"none"})


def _is_from_this_script(frames: list[CodeLine], args: tuple[str, ...]) -> bool:
    if frames[0].function != "_run_module_as_main":
        script = "-c" if frames[0].file == "<string>" else os.path.basename(frames[0].file)
        return script in map(os.path.basename, args)
    module = next((frame.file for frame in frames if frame.function == "<module>"), "")
    name = module.removesuffix(".py").removesuffix("/__main__").replace("/", ".")
    return any(name.endswith(f".{word.removeprefix('-m')}") for word in args[1:])


def _guard_around(frame: CodeLine, sources: Mapping[str, str]) -> Literal["none", "with", "try", "unknown"]:
    """Says what could have caught an exception at a frame's line."""
    source = sources.get(frame.file, "")
    line = "".join(source.split("\n")[frame.line - 1 : frame.line]).strip()
    if not line or not line.startswith(frame.code):  # the file may have been edited since
        return "unknown"
    try:
        nodes = list(ast.walk(ast.parse(source.removeprefix("\ufeff"))))
    except (SyntaxError, ValueError, RecursionError):  # the rank's Python may be newer than ours
        return "unknown"
    around = [node for node in nodes if getattr(node, "lineno", 0) <= frame.line <= getattr(node, "end_lineno", 0)]
    handlers = (handler for node in around for handler in getattr(node, "handlers", ()))
    if any(not handler.type or ast.unparse(handler.type) != "KeyboardInterrupt" for handler in handlers):
        return "try"
    # A `with` that swallows an exception prints it from its own frame on, so only the outermost one could have.
    return "with" if frame.function == "<module>" and any(isinstance(node, ast.With) for node in around) else "none"
