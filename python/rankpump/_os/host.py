"""Facts about the launcher's own process and machine, and its limit on open files."""

import contextlib
import errno
import os
import re
import signal
import sys

from rankpump._util import deferred

_LONGEST_SOCKET_PARENT = 55  # a socket's whole path may have about 100 bytes, and ssh adds 17 while it makes one


def ignores_children() -> bool:
    """Says whether SIGCHLD is ignored. The kernel then throws every child's exit code away."""
    return sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN


def refuse_patched(module: str) -> None:
    """Raises if gevent or eventlet has replaced this module, by a version that real threads cannot use."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    eventlet_name = {"threading": "thread", "subprocess": None}.get(module, module)  # its subprocess does work
    if gevent and gevent.is_module_patched(module):
        patcher = "gevent"
    elif eventlet and eventlet_name and eventlet.is_monkey_patched(eventlet_name):
        patcher = "eventlet"
    else:
        return
    raise NotImplementedError(
        f"rankpump needs the real {module} module, which {patcher} has replaced: "
        "use it in a process that is not monkey-patched, or run the rankpump command"
    )


def name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "localhost")
    else:
        return os.uname().nodename


def temporary_folder() -> str:
    if sys.platform == "win32":
        return deferred.tempfile.gettempdir()
    else:
        # Not tempfile.gettempdir(): that import and its trial write would cost every start.
        folder = os.environ.get("TMPDIR", "")
        return os.path.abspath(folder) if os.path.isdir(folder) else "/tmp"


def make_socket_folder() -> str:
    """Makes a private folder whose path is short enough for a socket, and has nothing that ssh would expand."""
    parent = temporary_folder()
    is_fit = len(parent) <= _LONGEST_SOCKET_PARENT and re.fullmatch(r"[\w./-]+", parent, re.ASCII)
    return deferred.tempfile.mkdtemp(prefix="rankpump-", dir=parent if is_fit else "/tmp")


def descriptor_limit() -> int:
    if sys.platform == "win32":
        return 8192  # the C runtime's limit; pipes that the Rust engine holds do not count towards it
    else:
        limit = os.sysconf("SC_OPEN_MAX")
        return limit if limit > 0 else sys.maxsize


def make_room(more: int, may_raise_limit: bool) -> None:
    """Makes sure that this many more descriptors can be opened, or says how high the limit must be."""
    if sys.platform != "win32":
        needed = more + 32  # for spill files, imports and the like
        with contextlib.suppress(OSError):
            needed += len(os.listdir("/dev/fd"))
        limit = descriptor_limit()
        if needed <= limit:
            return
        if may_raise_limit:
            import resource

            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            for soft in (needed + 128, needed):
                with contextlib.suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
                    return
            limit = limit if hard == resource.RLIM_INFINITY else hard
        message = f"this job needs {needed} open files, but the limit is {limit}: raise it with `ulimit -n {needed}`"
        raise OSError(errno.EMFILE, message)


_LARGE_BLOCK = 4 << 20


def keep_freed_memory() -> None:
    """Allocates and frees a large block, since glibc then keeps twice that much freed memory.

    Otherwise it gives memory back after each batch, and the page faults make a flood cost a third more CPU.
    """
    bytes(_LARGE_BLOCK)
