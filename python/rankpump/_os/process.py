"""How a rank's process is polled and signalled."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rankpump._os import host

_Word = str | bytes | os.PathLike[str]
Command = _Word | Sequence[_Word]


class _File(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


Readable = int | _File


class Process(Protocol):
    """The part of `subprocess.Popen` that we use."""

    args: Any
    pid: int
    returncode: Any

    def poll(self) -> int | None: ...
    def wait(self) -> int: ...
    def send_signal(self, sig: int) -> None: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class Initializer(Protocol):
    def __call__(self, rank: int | None = None, label: str | None = None) -> int | None:
        """Makes the calling process a rank, and returns its number. None if the pump is closed."""


class ProcessControl:
    """Signals one process alone. A signal that cannot be sent is no error: the target has gone."""

    is_ours = False
    """rankpump started it, and so stops it when a `with` block is left by an exception."""
    shares_terminal = False
    """It is known to be in the launcher's process group, so a Ctrl-C reaches it too."""
    may_block = False
    """Signalling it runs the user's own code."""
    custom_terminate: Callable[[], object] | None = None
    late_output = (0.0, 0)
    """The seconds and bytes that output may still be on its way to the pipe after the exit."""
    is_session = False
    """Its descendants may be in other process groups, which only `descendants.find_running` can find."""
    remark = ""
    """What the report adds to its exit code."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.args = getattr(process, "args", "")

    def poll(self) -> int | None:
        return self.process.poll()

    def is_code_made_up(self, code: int) -> bool:
        """Says whether the real exit code is lost, so that `poll` has given this one in its place."""
        return code == 0 and host.ignores_children()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(number)

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.send_signal(number)

    def terminate(self) -> None:
        with contextlib.suppress(OSError):
            self.process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self.process.kill()

    def may_have_survivors(self) -> bool:
        """The process has exited. Says whether descendants that a stop should wait for may be left."""
        return False
