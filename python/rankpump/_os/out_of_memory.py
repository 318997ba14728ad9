"""How often Linux's out-of-memory killer has struck in this process's cgroup, which the ranks inherit."""

import contextlib
import os

ROOT = "/"


def count_kills() -> int | None:
    """None where the kernel does not say."""
    with contextlib.suppress(OSError, ValueError):
        for line in _lines_of("proc/self/cgroup"):
            _, controllers, group = line.split(":", 2)
            if "memory" in controllers.split(","):
                return _nearest_count("sys/fs/cgroup/memory", group, "memory.oom_control")  # version 1
            if not controllers:  # version 2, whose line comes last
                return _nearest_count("sys/fs/cgroup", group, "memory.events")
    return None


def _nearest_count(mount: str, group: str, name: str) -> int | None:
    """A group may leave memory to its parent, and a container may have its own group mounted as the root."""
    folders = group.split("/")
    for depth in range(len(folders), 0, -1):
        with contextlib.suppress(OSError):
            lines = _lines_of(os.path.join(mount, *folders[:depth], name))
            return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), None)
    return None


def _lines_of(path: str) -> list[str]:
    with open(os.path.join(ROOT, path), "rb", buffering=0) as file:
        return os.fsdecode(file.read()).splitlines()
