"""Ranks that are processes: the user's own, and those that we start."""

import contextlib
import errno
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rankpump._engine.interface import Engine, Started
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os import host
from rankpump._os.abilities import HAS_POSIX_SHELL
from rankpump._os.buffers import take_files
from rankpump._os.descendants import adopt_session, start_rank
from rankpump._os.files import close_all, folder_as_typed
from rankpump._os.process import Child, Command, ProcessControl
from rankpump._os.terminals import new_ptys
from rankpump._pump.grace import GraceBegan
from rankpump._pump.intake import Intake, Sources
from rankpump._pump.sources.start_plan import plan_start
from rankpump._pump.watchdog_link import WatchdogLink
from rankpump._sinks.base import TerminalsWanted
from rankpump._state.pump_loop import Forked, PumpLoop
from rankpump._state.rank_state import STREAMS, RankState, StreamFacts
from rankpump._util import checks
from rankpump._util.waiting import Steps, pause

ADDED = "_rankpump_added"
"""Marks a Popen. A WeakSet would run a callback on the user's thread, where Python swallows a Ctrl-C."""

_SIGNALLING = ("send_signal", "terminate", "kill")
_DECODING_OPTIONS = ("text", "universal_newlines", "encoding", "errors")
_SIZE_CHECK = 0.25


class Processes:
    def __init__(self, engine: Engine, loop: PumpLoop, intake: Intake, watchdog: WatchdogLink) -> None:
        self._is_size_followed = False
        self._engine, self._loop, self._intake, self._watchdog = engine, loop, intake, watchdog
        self._ptys: dict[RankState, Any] = {}  # the loop's; `Any`, because Windows cannot import the class
        loop.subscribe(GraceBegan, self._on_grace)
        loop.subscribe(Forked, lambda _: [ptys.leave_keeper_to_parent() for ptys in self._ptys.values()])

    def add(
        self,
        process: subprocess.Popen[Any],
        number: int | None,
        label: str | None,
        terminate: Callable[[], object] | None,
        own_sinks: Sequence[Sink] = (),
    ) -> Rank:
        if not all(hasattr(process, name) for name in ("pid", "poll", "stdin", "stdout", "stderr")):
            raise TypeError(f"add() takes a subprocess.Popen, not {process!r}{_what_takes(process)}")
        checks.terminate_function(terminate)
        rank = self._intake.reserve(number, label, own_sinks)
        rank.control, rank.terminate = control_of_added(process), terminate
        self.admit(rank, process)
        return rank.handle

    def spawn(self, rank: RankState, args: Command, pty: bool, options: dict[str, Any]) -> Rank:
        """Starts a process and adds it. If that fails, the rank is withdrawn and nothing runs."""
        with contextlib.ExitStack() as undo:
            undo.callback(self._intake.withdraw, rank)
            ptys = None
            rank.variables = rank.variables or options.get("env") or {}
            options = popen_options_for(args, pty, options)
            self._watchdog.begin()
            plan = None if pty else plan_start(rank.key, args, options)
            if plan and (started := self._engine.start(*plan)[0]):
                self.admit_started(rank, self.take_charge(rank, args, started[0]))
                undo.pop_all()
                return rank.handle
            try:
                if pty:
                    ptys, rank.has_pty = self._new_ptys(rank), True
                    undo.callback(ptys.close)
                    ptys.open([name for name in STREAMS if options[name] == subprocess.PIPE])
                    ptys.add_to(options)
                process, rank.control = start_rank(args, options)
            except OSError as error:
                if error.errno == errno.EMFILE:
                    limit = host.descriptor_limit()
                    error.strerror = f"{error.strerror} (a rank needs 3 or more, and `ulimit -n` is {limit})"
                raise
            undo.enter_context(process)
            undo.callback(rank.control.kill)
            self._intake.exits.watch(rank)
            if ptys:
                ptys.started()
            self.admit(rank, process, ptys)
            undo.pop_all()
        return rank.handle

    def take_charge(self, rank: RankState, args: Command, started: Started) -> dict[str, int]:
        """Gives the rank a process that the engine has started, and returns our ends of its pipes. Safe to repeat."""
        pid, rank.is_watched, pipes = started
        if not rank.control:
            setattr(process := Child(args, pid, self._engine.reap), ADDED, True)
            rank.control = adopt_session(process)
        return pipes

    def admit_started(self, rank: RankState, pipes: dict[str, int]) -> None:
        """Adds a process that the engine has started. If that fails, the process is killed."""
        assert rank.control
        names = [name for name in ("stdin", *STREAMS) if name in pipes]
        try:
            self._intake.admit(rank, names, lambda: {name: (pipes.pop(name), b"") for name in names})
        except BaseException:
            rank.control.kill()
            rank.control.process.wait()
            close_all(pipes)
            raise

    def _new_ptys(self, rank: RankState) -> Any:
        def ask_consoles(stream: str) -> tuple[list[int], int]:
            self._loop.publish(question := TerminalsWanted(StreamFacts(0, stream, rank.facts()), [], []))
            self._intake.own_sinks.ask_for_terminals(rank, question)
            return question.terminals, max(question.margins, default=0)

        return new_ptys(ask_consoles, lambda number: rank.control.signal_group(number) if rank.control else None)

    def admit(
        self, rank: RankState, process: subprocess.Popen[Any], ptys: Any = None, first_input: bytes = b""
    ) -> None:
        """Takes over whichever pipes the process has. `ptys` stand in for its streams of the same names."""
        files = pipes_of(process) | (ptys.masters if ptys else {})

        def take() -> Sources:
            if getattr(process, ADDED, False) is True:
                raise ValueError(f"process {process.pid} has been added to a pump already")
            sources: Sources = dict(take_files(files))
            mark_as_added(process)
            if "stdin" in sources:
                sources["stdin"] = sources["stdin"][0], sources["stdin"][1] + first_input
            return sources

        self._intake.admit(rank, files, take, then=(lambda: self._keep(rank, ptys)) if ptys else None)

    def leave_size_to_caller(self) -> None:
        """Turns the polling of the terminal's size off. The command calls `follow_size` at each SIGWINCH."""
        self._is_size_followed = True

    def follow_size(self) -> None:
        """Passes our terminal's size on to the ranks. It runs on the loop, like the methods below."""
        size = next((ptys.our_size() for ptys in self._ptys.values()), None)
        for ptys in self._ptys.values():
            ptys.resize(size)

    def _keep(self, rank: RankState, ptys: Any) -> None:
        ptys.masters.clear()
        self._ptys[rank] = ptys
        rank.cleanups.append(lambda: self._ptys.pop(rank).close())
        if not self._is_size_followed and ptys.our_size():
            self._is_size_followed = True
            self._loop.run_in_background(self._poll_size())

    def _poll_size(self) -> Steps[None]:
        while self._ptys:
            yield from pause(_SIZE_CHECK)
            self.follow_size()
        self._is_size_followed = False

    def _on_grace(self, event: GraceBegan) -> None:
        if ptys := self._ptys.get(event.rank):
            self._loop.run_in_background(ptys.close_slaves_when_read())


def _what_takes(given: object) -> str:
    """Says which call takes the thing that was wrongly given to `add`."""
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "multiprocessing" in packages:
        return ": call pump.start(process) in place of process.start()"
    if "asyncio" in packages:
        return ": give asyncio's process the write end of an os.pipe(), and the read end to add_pipes()"
    if isinstance(given, str | list | tuple | os.PathLike):
        return ": spawn() starts a command"
    return ": add_pipes() takes descriptors and files" if isinstance(given, int) or hasattr(given, "fileno") else ""


def pipes_of(process: subprocess.Popen[Any]) -> dict[str, Any]:
    pipes = {"stdin": process.stdin, "stdout": process.stdout, "stderr": process.stderr}
    return {name: pipe for name, pipe in pipes.items() if pipe is not None and not pipe.closed}


def mark_as_added(process: subprocess.Popen[Any]) -> None:
    setattr(process, ADDED, True)
    process.stdin = process.stdout = process.stderr = None


def control_of_added(process: subprocess.Popen[Any]) -> ProcessControl:
    control = ProcessControl(process)
    control.may_block = type(process) is not subprocess.Popen or not vars(process).keys().isdisjoint(_SIGNALLING)
    return control


def popen_options_for(args: Command, pty: bool, given: dict[str, Any]) -> dict[str, Any]:
    """Checks the arguments of `spawn`, and adds its defaults."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **given}
    host.refuse_patched("subprocess")
    if given and (ignored := next(filter(given.get, _DECODING_OPTIONS), None)):
        raise ValueError(f"{ignored} would have no effect, since the pump reads the pipes: a sink takes `encoding`")
    if options.get("bufsize", -1) != -1:
        raise ValueError("bufsize would have no effect, since the pump reads and writes the pipes")
    if pty and subprocess.PIPE not in (options["stdout"], options["stderr"]):
        raise ValueError("pty=True would have no effect, since stdout and stderr are both redirected")
    if not options.get("shell") and not options.get("executable"):
        words = args if type(args) is list or not isinstance(args, str | bytes | os.PathLike) else [args]
        if isinstance(words, (list, Sequence)) and not (words and words[0]):
            raise ValueError("the command is empty: name a program")
    if HAS_POSIX_SHELL and (cwd := options.get("cwd")) is not None:
        options["env"] = _with_pwd(options.get("env"), os.fsdecode(cwd))
    return options


def _with_pwd(env: Mapping[str, str] | None, cwd: str) -> Mapping[str, str]:
    """Sets PWD for `cwd`, where ours would be stale. One that the user has set or left out stays so."""
    is_ours = env is None or ("PWD" in env and env["PWD"] == os.environ.get("PWD"))
    return {**(os.environ if env is None else env), **({"PWD": folder_as_typed(cwd)} if is_ours else {})}
