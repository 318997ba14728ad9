"""Starts a `multiprocessing.Process` whose stdout and stderr are pipes, which `multiprocessing` has no way to ask for.

`Process.start` gives the process to `_Popen`, which forks and calls its `_bootstrap`, or pickles it for a new
interpreter. We give `_Popen` a stand-in, which redirects the child first. So the user's object is not changed.
"""

import contextlib
import operator
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import reduction
from typing import IO, Any

from rankpump._os.files import close_all
from rankpump._os.forks import after_each_fork
from rankpump._os.workers.redirection import flush_c_stdout, redirect

if sys.platform == "win32":
    import msvcrt
    from multiprocessing import context

# A new interpreter runs this before it has the launcher's `sys.path`.
_REDIRECT = f"import sys; sys.path.append(folder); from {redirect.__module__} import redirect; redirect(*pipes)"
_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, *[os.pardir] * len(__name__.split("."))))

# A worker that is forked while another's write ends are open would inherit them, and keep that rank from ending.
_one_at_a_time = threading.RLock()


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


after_each_fork(_renew_lock)


def start_with_pipes(process: Any, read_ends: dict[str, int]) -> None:
    """Starts the process, and puts its pipes into `read_ends`. The caller closes those, even if this raises."""
    write_ends: dict[str, int] = {}

    def make_popen(_: object) -> object:
        del process._Popen
        return process._Popen(_StandIn(process, read_ends, write_ends, cleanup))

    with _one_at_a_time, contextlib.ExitStack() as cleanup:
        cleanup.callback(close_all, write_ends)
        for name in ("stdout", "stderr"):
            read_ends[name], write_ends[name] = os.pipe()
        flush_c_stdout()  # or a forked child would write what waits there a second time
        cleanup.callback(vars(process).pop, "_Popen", None)
        process._Popen = make_popen
        process.start()


class _StandIn:
    def __init__(
        self, process: Any, read_ends: dict[str, int], write_ends: dict[str, int], cleanup: contextlib.ExitStack
    ) -> None:
        self._process, self._read_ends, self._write_ends, self._cleanup = process, read_ends, write_ends, cleanup

    def __getattr__(self, name: str) -> object:
        return getattr(self._process, name)

    def _bootstrap(self, *args: object, **keywords: object) -> object:
        """Redirects a forked child, and then runs its process."""
        close_all(self._read_ends)
        redirect(*self._write_ends.values())
        return self._process._bootstrap(*args, **keywords)

    @property
    def _name(self) -> object:
        """Redirects a new interpreter. That unpickles the name before the main module, whose output we want too."""
        pipes = [_SentDescriptor(descriptor) for descriptor in self._write_ends.values()]
        redirecting = _Call(exec, _REDIRECT, {"folder": _PACKAGE_PARENT, "pipes": pipes})
        return _Call(operator.getitem, (redirecting, self._process._name), 1)

    def __reduce__(self) -> tuple[object, ...]:
        """Sends the process in a file. If a child died early, `start` would block on its full pipe for ever."""
        file: IO[bytes] = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
        reduction.dump(self._process, file)
        file.seek(0)
        return _load, (_SentDescriptor(file.fileno()),)


def _load(descriptor: int) -> object:
    with open(descriptor, "rb") as file:
        return pickle.load(file)


class _Call:
    """Unpickling it makes the call, and gives what that returns."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _SentDescriptor:
    """Unpickling it in the child that is being started gives that child's copy of the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            popen: Any = context.get_spawning_popen()
            return msvcrt.open_osfhandle, (popen.duplicate_for_child(msvcrt.get_osfhandle(self._descriptor)), 0)
        else:
            return operator.methodcaller("detach"), (reduction.DupFd(self._descriptor),)
