"""Counts the cores and the GPUs that ranks on this host could use."""

import contextlib
import glob
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Mapping

from rankpump._os import cgroup

# AMD's runtime applies the last of these first, and the others then choose among what it has left.
_GPU_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_GPU_NAME = re.compile(r"[0-9]+|(GPU|MIG)-.+")
_DRIVER_TIMEOUT = 60
# These show that a host has accelerators, but not how many of them a process may use.
_DEVICE_FILES = {"/dev/kfd": "AMD GPUs", "/dev/nvidia[0-9]*": "NVIDIA GPUs", "/dev/accel*": "accelerators"}


def usable_cores() -> int:
    """Counts the cores within the calling thread's affinity and the container's limit."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            cores = len(os.sched_getaffinity(0))
        cores = max(1, int(min(cores, cgroup.cpu_quota())))
    return cores


def count_ranks(kind: str, env: Mapping[str, str]) -> int:
    """Works out `-n gpu`, `-n cpu` or `-n auto` for this host."""
    gpus, how = (0, "") if kind == "cpu" else visible_gpus(env)
    if gpus is None:
        raise ValueError(f"-n {kind} cannot count the GPUs ({how}): give a number, or -n cpu")
    if kind == "gpu" and not gpus:
        raise ValueError(f"-n gpu finds no GPU ({how}): give a number, or -n cpu")
    return gpus or usable_cores()


def visible_gpus(env: Mapping[str, str]) -> tuple[int | None, str]:
    """How many a process with this environment sees, and in words how that is known.

    The count is None if there are signs of GPUs that cannot be counted.
    """
    for name in _GPU_LISTS:
        if name in env:
            entries = (entry.strip() for entry in env[name].split(","))
            # CUDA ignores the entries from the first invalid one on, such as -1.
            return len(set(itertools.takewhile(_GPU_NAME.fullmatch, entries))), f"{name} is {env[name]!r}"
    if count := _count_by_nvidia_smi():
        return count, "nvidia-smi lists the GPUs"
    if sys.platform == "darwin":
        return None, "this is a Mac, whose GPU the ranks may use"
    else:
        unlisted = "neither nvidia-smi nor a variable such as CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES lists any"
        kind = next((kind for pattern, kind in _DEVICE_FILES.items() if glob.glob(pattern)), None)
        return (None, f"this host has {kind}, but {unlisted}") if kind else (0, unlisted)


def _count_by_nvidia_smi() -> int:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_DRIVER_TIMEOUT, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(line.startswith(b"GPU ") for line in listed.splitlines())
