"""Tells whether a process that is not our child still runs."""

import contextlib
import os


def identity(pid: int | None = None) -> str | None:
    """Of a process, or this one: its system since the boot, its pid and its start. None without Linux's /proc."""
    with contextlib.suppress(OSError):
        return f"{_system()} {pid or os.getpid()} {_start_of(str(pid or os.getpid()))}"
    return None


def is_alive(process: str | None) -> bool | None:
    """None if this system cannot tell, as for a process of another host or container."""
    with contextlib.suppress(OSError, ValueError):
        system, pid, start = (process or "").split(" ")
        if system == _system() and pid.isdecimal():
            try:
                return _start_of(pid) == start
            except (FileNotFoundError, ProcessLookupError):
                os.stat("/proc/1/stat")  # where other users' processes are hidden, this fails too
                return False
    return None


def is_running(pid: int) -> bool:
    """On Unix. Only on Linux can it tell a zombie from a process that runs."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    with contextlib.suppress(OSError):
        return bool(_start_of(str(pid)))
    return True


def _system() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"


def _start_of(pid: str) -> str:
    """A later process with the same pid has another start. A zombie has none."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].decode().split()
    return "" if fields[0] == "Z" else fields[19]
