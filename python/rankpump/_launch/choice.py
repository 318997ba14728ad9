"""Picks the launcher that a job's options and surroundings call for."""

import os

from rankpump._launch.local import Launcher
from rankpump._launch.nodes import PlacedLauncher
from rankpump._launch.options import JobOptions
from rankpump._model.errors import OptionError
from rankpump._os import slurm_step
from rankpump._os.abilities import HAS_POSIX_SHELL


def choose_launcher(options: JobOptions) -> Launcher:
    """The launchers for several hosts are imported late, since a local job needs none."""
    hosts, hostfile, nnodes, node_rank = options.hosts, options.hostfile, options.nnodes, options.node_rank
    if options.slurm:
        return _for_allocation(options)
    if options.srun is not None:
        raise OptionError("`srun` needs `slurm`: give that too")
    if hosts is None and hostfile is None:
        if options.ssh is not None:
            raise OptionError("`ssh` needs `hosts` or `hostfile`: give hosts too")
        return _for_this_node(options, nnodes, node_rank)
    if hosts is not None and hostfile is not None:
        raise OptionError("give `hosts` or `hostfile`, not both")
    if nnodes is not None or node_rank is not None:
        raise OptionError(
            f"`{'node_rank' if nnodes is None else 'nnodes'}` and `{'hosts' if hostfile is None else 'hostfile'}` "
            "cannot be used together: one is for a launcher on each node, the other starts all nodes from here"
        )
    if not HAS_POSIX_SHELL:
        raise NotImplementedError("hosts need a launcher on Linux or macOS")
    from rankpump._launch.ssh import SshLauncher

    return SshLauncher(options)


def _for_allocation(options: JobOptions) -> Launcher:
    for name in ("hosts", "hostfile", "ssh", "node_rank"):
        if getattr(options, name) is not None:
            raise OptionError(f"`slurm` and `{name}` cannot be used together: Slurm says which nodes the job has")
    if not HAS_POSIX_SHELL:
        raise NotImplementedError("Slurm needs a launcher on Linux")
    from rankpump._launch.allocation.launcher import AllocationLauncher

    return AllocationLauncher(options)


def _for_this_node(options: JobOptions, total: int | None, number: int | None) -> Launcher:
    """What the user gives wins over Slurm's variables, and those fill in the rest."""
    if "SLURM_STEP_NODELIST" in os.environ and slurm_step.is_task() and not slurm_step.is_typed_in_a_shell():
        nodes, tasks, node = (
            os.environ.get(f"SLURM_{name}", "") for name in ("STEP_NUM_NODES", "STEP_NUM_TASKS", "NODEID")
        )
        agrees = (total is None or str(total) == nodes) and (number is None or str(number) == node)
        is_all_given = total == 1 or (total is not None and number is not None)
        if agrees and (tasks == nodes or not is_all_given):
            from rankpump._launch.slurm import SlurmLauncher

            return SlurmLauncher(options)
        total = total or (int(nodes) if nodes.isdecimal() else None)
    if number and number >= (total or 1):
        reason = f"`nnodes` is {total}, and nodes count from 0" if total else "give `nnodes` too"
        raise OptionError(f"`node_rank` {number} is out of range: {reason}")
    if not total or total == 1:
        return Launcher(options)
    if number is None:
        raise OptionError(f"`nnodes` {total} needs `node_rank`: this node's number, from 0 to {total - 1}")
    return PlacedLauncher(options, number, total)
