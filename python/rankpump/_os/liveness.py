"""Tells whether a process that is not our child still runs."""

import contextlib
import os


def identity(pid: int | None = None) -> str | None:
    """Names a process for good, by its system's boot, its pid and its start. None without Linux's /proc."""
    with contextlib.suppress(OSError):
        return f"{_system()} {pid or os.getpid()} {_start_of(str(pid or os.getpid()))}"
    return None


def is_alive(process: str | None) -> bool | None:
    """Says whether the process with this identity runs. None if it is of another host or container."""
    with contextlib.suppress(OSError, ValueError):
        system, pid, start = (process or "").split(" ")
        if system == _system() and pid.isdecimal():
            try:
                return _start_of(pid) == start
            except (FileNotFoundError, ProcessLookupError):
                os.stat("/proc/1/stat")  # where other users' processes are hidden, this fails too
                return False
    return None


def exists(pid: int) -> bool:
    """Says whether a Unix process has this pid, or for a negative one is in that group. A zombie counts."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def is_running(pid: int) -> bool:
    """Says whether a Unix process exists, and is not known to be a zombie. Only Linux tells those apart."""
    with contextlib.suppress(OSError):
        return bool(_start_of(str(pid)))
    return exists(pid)


def status_fields(pid: int | str) -> list[str]:
    """Reads /proc/PID/stat from after the name: the state, the parent, the group, the session and so on."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(1024).rpartition(b")")[2].decode().split()


def _system() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"


def _start_of(pid: str) -> str:
    """Gives a process's start, which a later one with the same pid would not share. A zombie has none."""
    fields = status_fields(pid)
    return "" if fields[0] == "Z" else fields[19]
