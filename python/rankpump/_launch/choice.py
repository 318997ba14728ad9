"""Picks the launcher that a job's options and surroundings call for."""

import os
from collections.abc import Iterable, Sequence

from rankpump._launch.local import Launcher
from rankpump._launch.plan import Plan
from rankpump._os import slurm_step
from rankpump._util import checks
from rankpump._util.checks import KeywordError

MOST_NODES = 1 << 20


def choose_launcher(
    plan: Plan,
    hosts: str | Iterable[str] | None,
    hostfile: str | os.PathLike[str] | None,
    ssh: str | Sequence[str] | None,
    nnodes: int | None,
    node_rank: int | None,
) -> Launcher:
    """The launchers for several hosts are imported late, since a local job needs none."""
    if hosts is None and hostfile is None:
        if ssh is not None:
            raise KeywordError("`ssh` needs `hosts` or `hostfile`: give hosts too")
        total = None if nnodes is None else checks.whole_number("nnodes", nnodes, 1, MOST_NODES)
        return _for_this_node(plan, total, None if node_rank is None else checks.whole_number("node_rank", node_rank))
    if hosts is not None and hostfile is not None:
        raise KeywordError("give `hosts` or `hostfile`, not both")
    if nnodes is not None or node_rank is not None:
        raise KeywordError(
            f"`{'node_rank' if nnodes is None else 'nnodes'}` and `{'hosts' if hostfile is None else 'hostfile'}` "
            "cannot be used together: one is for a launcher on each node, the other starts all nodes from here"
        )
    if os.name == "nt":
        raise NotImplementedError("hosts need a launcher on Linux or macOS")
    from rankpump._launch.ssh import SshLauncher

    return SshLauncher(plan, hosts, hostfile, ssh)


def _for_this_node(plan: Plan, total: int | None, number: int | None) -> Launcher:
    """What the user gives wins over Slurm's variables, and those fill in the rest."""
    if "SLURM_STEP_NODELIST" in os.environ and slurm_step.is_task() and not slurm_step.is_typed_in_a_shell():
        nodes, tasks, node = (
            os.environ.get(f"SLURM_{name}", "") for name in ("STEP_NUM_NODES", "STEP_NUM_TASKS", "NODEID")
        )
        agrees = (total is None or str(total) == nodes) and (number is None or str(number) == node)
        is_all_given = total == 1 or (total is not None and number is not None)
        if agrees and (tasks == nodes or not is_all_given):
            from rankpump._launch.slurm import SlurmLauncher

            return SlurmLauncher(plan)
        total = total or (int(nodes) if nodes.isdecimal() else None)
    if number and number >= (total or 1):
        reason = f"`nnodes` is {total}, and nodes count from 0" if total else "give `nnodes` too"
        raise KeywordError(f"`node_rank` {number} is out of range: {reason}")
    if not total or total == 1:
        return Launcher(plan)
    if number is None:
        raise KeywordError(f"`nnodes` {total} needs `node_rank`: this node's number, from 0 to {total - 1}")
    from rankpump._launch.nodes import PlacedLauncher

    return PlacedLauncher(plan, number, total)
