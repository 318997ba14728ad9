"""Counts the cores and the GPUs that ranks on this host could use."""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Mapping

from rankpump._os import cgroup
from rankpump._util import deferred

# AMD's runtime applies the last of these first, and the others then choose among what it has left.
_GPU_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_GPU_NAME = re.compile(r"[0-9]+|(GPU|MIG)-.+")
_DRIVER_TIMEOUT = 60


def usable_cores() -> int:
    """Within the calling thread's affinity and the container's limit."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            cores = len(os.sched_getaffinity(0))
        cores = max(1, int(min(cores, cgroup.cpu_quota())))
    return cores


def visible_gpus(env: Mapping[str, str]) -> tuple[int, str]:
    """How many a process with this environment sees, and in words how that is known."""
    for name in _GPU_LISTS:
        if name in env:
            entries = (entry.strip() for entry in env[name].split(","))
            # CUDA ignores the entries from the first invalid one on, such as -1.
            return len(set(itertools.takewhile(_GPU_NAME.fullmatch, entries))), f"{name} is {env[name]!r}"
    subprocess = deferred.subprocess
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_DRIVER_TIMEOUT, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return 0, "CUDA_VISIBLE_DEVICES is not set, and nvidia-smi is missing or has failed"
    return sum(line.startswith(b"GPU ") for line in listed.splitlines()), "nvidia-smi lists the GPUs"
