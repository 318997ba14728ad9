"""Picks the launcher that a job's options and surroundings call for."""

import os
from collections.abc import Iterable, Sequence

from rankpump._launch.local import Launcher
from rankpump._launch.plan import Plan
from rankpump._os import slurm_step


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
    if "SLURM_STEP_NODELIST" in os.environ and slurm_step.is_task() and not slurm_step.is_typed_in_a_shell():
        from rankpump._launch.slurm import SlurmLauncher

        return SlurmLauncher(plan, max_restarts)
    return Launcher(plan)
