"""Turns processes and pipes into ranks. When it fails, the caller still has what it gave, and nothing of ours runs."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from rankpump._os import buffers, host
from rankpump._os.process import ProcessControl
from rankpump._sinks.facts import STREAMS

if TYPE_CHECKING:
    from subprocess import Popen

    from rankpump._pump.core import Core, Intake
    from rankpump._pump.table import RankState
    from rankpump._results.rank import Rank


class _File(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


Readable = int | _File
_Word = str | bytes | os.PathLike[str]
Command = _Word | Sequence[_Word]

_ADDED = "_rankpump_added"
"""Marks a Popen. A WeakSet's callbacks could swallow a Ctrl-C."""


def add(
    core: Core, process: Popen[Any], number: int | None, label: str | None, terminate: Callable[[], object] | None
) -> Rank:
    if not all(hasattr(process, name) for name in ("pid", "poll", "stdin", "stdout", "stderr")):
        raise TypeError(f"add() takes a subprocess.Popen, not {process!r}")
    if terminate is not None and not callable(terminate):
        raise TypeError(f"terminate must be a function of no arguments, not {terminate!r}")
    member = core.reserve(number, label)
    member.control = ProcessControl(process, terminate)
    return admit_process(core, member, process, {})


def admit_process(
    core: Core, member: RankState, process: Popen[Any], terminals: Mapping[str, int], first_input: bytes = b""
) -> Rank:
    """`terminals` are descriptors that stand in for the process's pipes of the same names."""
    pipes = {name: getattr(process, name) for name in ("stdin", "stdout", "stderr")}
    pipes = {name: pipe for name, pipe in pipes.items() if pipe is not None and not pipe.closed}

    member.has_stdin = "stdin" in pipes

    def take() -> dict[str, Intake]:
        if getattr(process, _ADDED, False) is True:
            raise ValueError(f"process {process.pid} has been added to a pump already")
        feeder = core.get_feeder() if "stdin" in pipes else None
        intakes = _take_files({**pipes, **terminals})
        setattr(process, _ADDED, True)
        process.stdin = process.stdout = process.stderr = None
        if feeder:
            descriptor, unwritten = intakes.pop("stdin")
            feeder.open(member, descriptor, unwritten + first_input)
        return dict(intakes)

    return core.admit(member, [name for name in STREAMS if name in pipes or name in terminals], take)


def _take_files(files: Mapping[str, Readable]) -> dict[str, tuple[int, bytes]]:
    """Each file's descriptor, now ours, and what its object had buffered. It takes all of them or none."""
    objects = {name: file for name, file in files.items() if not isinstance(file, int)}
    taken = {name: (file, b"") for name, file in files.items() if isinstance(file, int)}
    with contextlib.ExitStack() as undo:
        copies = {}
        for name, file in objects.items():
            copies[name] = os.dup(file.fileno())
            undo.callback(os.close, copies[name])
        for name, file in objects.items():
            taken[name] = copies[name], buffers.unwritten(file) if name == "stdin" else buffers.unread(file)
            file.close()
        undo.pop_all()
    return taken


def add_pipes(core: Core, files: Mapping[str, Readable], number: int | None, label: str | None) -> Rank:
    descriptors = {name: _descriptor_of(name, file) for name, file in files.items()}
    if len(set(descriptors.values())) < len(descriptors):
        raise ValueError("stdout and stderr are the same descriptor: give it once")
    relayed = [name for name, descriptor in descriptors.items() if not _suits_engine(descriptor)]
    sources: dict[str, int] = {}

    def take() -> dict[str, Intake]:
        taken = _take_files(files)
        sources.update((name, taken[name][0]) for name in relayed)
        return {name: (None if name in relayed else descriptor, head) for name, (descriptor, head) in taken.items()}

    member = core.reserve(number, label)
    rank = core.admit(member, files, take)
    for name, descriptor in sources.items():
        _relay(core, member, name, descriptor)
    return rank


def _descriptor_of(name: str, file: Readable) -> int:
    if isinstance(file, bool) or not (isinstance(file, int) or hasattr(file, "fileno")):
        raise TypeError(f"{name} must be a descriptor or a file object, not {file!r}; follow() takes paths")
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    if isinstance(binary, io.BufferedIOBase) and not hasattr(binary, "raw"):
        raise TypeError(f"{name} is not a plain file, so its descriptor would give other bytes than it does: {file!r}")
    try:
        descriptor = file if isinstance(file, int) else file.fileno()
        os.fstat(descriptor)
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} has no open descriptor: {file!r} ({error})") from None
    if sys.platform != "win32":
        import fcntl

        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
            raise ValueError(f"{name} is open for writing only: give the pipe's other end")
    return descriptor


def _suits_engine(descriptor: int) -> bool:
    """An engine makes a descriptor non-blocking, which is useless for a file and not allowed for our own stdio."""
    status = os.fstat(descriptor)
    if sys.platform == "win32":
        return stat.S_ISFIFO(status.st_mode)
    else:
        is_awkward = sys.platform == "darwin" and (os.isatty(descriptor) or _is_named_fifo(status))
        is_stream = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode) or os.isatty(descriptor)
        return is_stream and not is_awkward and not _is_our_stdio(status)


def _is_our_stdio(status: os.stat_result) -> bool:
    for standard in range(3):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(standard)):
                return True
    return False


def _is_named_fifo(status: os.stat_result) -> bool:
    """On macOS, where kqueue never tells of its EOF."""
    return stat.S_ISFIFO(status.st_mode) and status.st_nlink > 0


def _relay(core: Core, member: RankState, name: str, descriptor: int) -> None:
    """Reads on a thread what the engine cannot."""
    from rankpump._os.cancellable_reader import CancellableReader

    if sys.platform == "darwin" and _is_named_fifo(status := os.fstat(descriptor)) and not _is_our_stdio(status):
        os.set_blocking(descriptor, False)
    reader, key = CancellableReader(descriptor), member.streams[name].key

    def copy() -> None:
        reason = "eof"
        try:
            while data := reader.read():
                while not core.engine.feed(key, data, False) and reader.pause(0.02):
                    data = b""
        except (OSError, ValueError) as error:
            reason = "error"
            core.notices.warn(f"cannot read the {name} of rank {member.number}: {error}")
        reader.close()
        core.engine.end_streams([key], reason, 0, 0)

    with core.monitor.lock:
        core.start_helper("relay", copy)
        member.cleanups.append(reader.cancel)
        if member.ended:
            reader.cancel()


def spawn(core: Core, member: RankState, args: Command, pty: bool, options: dict[str, Any]) -> Rank:
    import subprocess

    with contextlib.ExitStack() as undo:
        undo.callback(core.withdraw, member)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
        terminals = None
        try:
            if pty:
                terminals = _open_terminals(
                    core, member, [name for name in STREAMS if options[name] == subprocess.PIPE]
                )
                undo.callback(terminals.abort)
                options.update(terminals.slaves)
            process, member.control = start_group(args, options)
        except OSError as error:
            if error.errno == errno.EMFILE:
                error.strerror = (
                    f"{error.strerror} (a rank needs 3 or more, and `ulimit -n` is {host.descriptor_limit()})"
                )
            raise
        undo.enter_context(process)
        undo.callback(member.control.kill)
        if terminals:
            terminals.started()
        rank = admit_process(core, member, process, terminals.masters if terminals else {})
        undo.pop_all()
    if terminals:
        terminals.admitted()
    return rank


if sys.platform == "win32":

    def _open_terminals(core: Core, member: RankState, names: list[str]) -> Any:
        raise NotImplementedError("pty=True needs a pseudo-terminal of the Unix kind, which Windows lacks")

else:
    if TYPE_CHECKING:
        from rankpump._pump.sources.ptys import Terminals

    def _open_terminals(core: Core, member: RankState, names: list[str]) -> Terminals:
        from rankpump._pump.sources.ptys import Terminals

        return Terminals(core, member, names)


def start_group(args: Command, options: dict[str, Any]) -> tuple[Popen[Any], ProcessControl]:
    if sys.platform == "win32":
        from rankpump._os.job_object import start

        return start(args, options)
    else:
        import subprocess

        from rankpump._os.process import Group

        if not options.get("start_new_session", True) or options.get("process_group") is not None:
            raise ValueError("spawn() makes the process's group itself: for another, start a Popen and add() it")
        # A session, not just a group: a background group that touches the terminal is stopped, and would hang.
        process = subprocess.Popen(args, **{**options, "start_new_session": True})
        return process, Group(process)
