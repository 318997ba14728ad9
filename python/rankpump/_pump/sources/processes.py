"""Ranks that are processes: the user's own, and those that we start. It runs on the starter."""

import contextlib
import errno
import subprocess
from collections.abc import Callable
from typing import Any

from rankpump._os import host
from rankpump._os.descendants import start_with_descendants
from rankpump._os.process import Command, ProcessControl
from rankpump._pump.intake import Intake, Sources
from rankpump._pump.sources.handover import take_files
from rankpump._pump.sources.ptys import Ptys, RankPtys
from rankpump._pump.state import RankState
from rankpump._results.rank import Rank
from rankpump._sinks.facts import STREAMS

_ADDED = "_rankpump_added"
"""Marks a Popen. A WeakSet would run a callback on the user's thread, where Python swallows a Ctrl-C."""

_SIGNALLING = ("send_signal", "terminate", "kill")


class Processes:
    def __init__(self, intake: Intake, ptys: Ptys) -> None:
        self._intake, self._ptys = intake, ptys

    def add(
        self,
        process: subprocess.Popen[Any],
        number: int | None,
        label: str | None,
        terminate: Callable[[], object] | None,
    ) -> Rank:
        if not all(hasattr(process, name) for name in ("pid", "poll", "stdin", "stdout", "stderr")):
            raise TypeError(f"add() takes a subprocess.Popen, not {process!r}")
        if terminate is not None and not callable(terminate):
            raise TypeError(f"terminate must be a function of no arguments, not {terminate!r}")
        rank = self._intake.reserve(number, label)
        rank.control = control = ProcessControl(process)
        control.custom_terminate = terminate
        control.may_block = type(process) is not subprocess.Popen or any(name in vars(process) for name in _SIGNALLING)
        self.admit(rank, process)
        return rank.handle

    def spawn(self, rank: RankState, args: Command, pty: bool, options: dict[str, Any]) -> Rank:
        """If it fails, the rank is withdrawn and nothing runs."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
        with contextlib.ExitStack() as undo:
            undo.callback(self._intake.withdraw, rank)
            ptys = None
            try:
                if pty:
                    ptys = self._ptys.open(rank, [name for name in STREAMS if options[name] == subprocess.PIPE])
                    undo.callback(ptys.close)
                    options.update(ptys.slaves)
                process, rank.control = start_with_descendants(args, options)
            except OSError as error:
                if error.errno == errno.EMFILE:
                    limit = host.descriptor_limit()
                    error.strerror = f"{error.strerror} (a rank needs 3 or more, and `ulimit -n` is {limit})"
                raise
            undo.enter_context(process)
            undo.callback(rank.control.kill)
            if ptys:
                self._ptys.started(ptys)
            self.admit(rank, process, ptys)
            undo.pop_all()
        return rank.handle

    def admit(
        self, rank: RankState, process: subprocess.Popen[Any], ptys: RankPtys | None = None, first_input: bytes = b""
    ) -> None:
        """Takes over whichever pipes the process has. `ptys` stand in for its streams of the same names."""
        pipes = {name: getattr(process, name) for name in ("stdin", *STREAMS)}
        files = {name: pipe for name, pipe in pipes.items() if pipe is not None and not pipe.closed}
        files.update(ptys.masters if ptys else {})

        def take() -> Sources:
            if getattr(process, _ADDED, False) is True:
                raise ValueError(f"process {process.pid} has been added to a pump already")
            sources: Sources = dict(take_files(files))
            setattr(process, _ADDED, True)
            process.stdin = process.stdout = process.stderr = None
            if "stdin" in sources:
                sources["stdin"] = sources["stdin"][0], sources["stdin"][1] + first_input
            return sources

        self._intake.admit(rank, files, take, then=(lambda: self._ptys.added(ptys)) if ptys else None)
