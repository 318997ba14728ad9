"""What Linux says of this process's cgroup, which the ranks inherit."""

import contextlib
import math
import os

ROOT = "/"


def count_memory_kills() -> int | None:
    """How often the out-of-memory killer has struck here. None where the kernel does not say."""
    for folder in _folders("memory"):
        for name in ("memory.events", "memory.oom_control"):  # of version 2, and of version 1
            with contextlib.suppress(OSError, ValueError):
                lines = _lines_of(os.path.join(folder, name))
                return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), None)
    return None


def cpu_quota() -> float:
    """How many cores' worth of time it may use, as a container's limit sets it. Infinite if there is no limit."""
    least = math.inf
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # of version 2, and of version 1
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join(_lines_of(os.path.join(folder, name))[0] for name in names).split()
                if quota.isdigit():  # otherwise it is "max" or -1
                    least = min(least, int(quota) / int(period))
    return least


def _folders(controller: str) -> list[str]:
    """Lists the cgroup's folder and its parents'. A parent may hold the setting, or be a container's root."""
    with contextlib.suppress(OSError, ValueError):
        for line in _lines_of("proc/self/cgroup"):
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2's line is empty there, and last
                mount, parts = os.path.join("sys/fs/cgroup", controller if controllers else ""), group.split("/")
                return [os.path.join(mount, *parts[:depth]) for depth in range(len(parts), 0, -1)]
    return []


def _lines_of(path: str) -> list[str]:
    with open(os.path.join(ROOT, path), "rb", buffering=0) as file:
        return os.fsdecode(file.read()).splitlines() or [""]
