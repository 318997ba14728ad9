"""Picks the launcher that a job's options and surroundings call for."""

import os
from collections.abc import Iterable, Sequence

from rankpump._launch.local import Launcher
from rankpump._launch.plan import Plan

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here on: the batch script, salloc's shell and the like


def choose_launcher(
    plan: Plan,
    hosts: str | Iterable[str] | None,
    hostfile: str | os.PathLike[str] | None,
    ssh: str | Sequence[str] | None,
    max_restarts: int,
) -> Launcher:
    if hosts is not None and hostfile is not None:
        raise ValueError("give hosts or a host file, not both")
    if hosts is not None or hostfile is not None:
        if os.name == "nt":
            raise NotImplementedError("hosts need a launcher on Linux or macOS")
        from rankpump._launch.ssh import SshLauncher  # deferred, like Slurm's: a local job needs neither

        return SshLauncher(plan, hosts, hostfile, ssh)
    if ssh is not None:
        raise ValueError("the ssh command has nowhere to go: give hosts or a host file too")
    step = os.environ.get("SLURM_STEP_ID", "")
    # `srun --pty bash` gives its terminal to one task, so what is typed there runs on that node alone.
    is_interactive = "SLURM_PTY_PORT" in os.environ
    if (
        step.isdecimal()
        and int(step) < _FIRST_SPECIAL_STEP
        and "SLURM_STEP_NODELIST" in os.environ
        and not is_interactive
    ):
        from rankpump._launch.slurm import SlurmLauncher

        return SlurmLauncher(plan, max_restarts)
    return Launcher(plan)
