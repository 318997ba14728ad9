"""Says whether this process is a task of a Slurm step. Slurm's variables are inherited too widely to tell."""

import contextlib
import os
import sys

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here on: the batch script, salloc's shell and the like


def is_task() -> bool:
    """Says whether `srun` has started this process, or the shell that it runs in."""
    step = os.environ.get("SLURM_STEP_ID", "")
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP and not _is_batch_script()


def is_typed_in_a_shell() -> bool:
    """Says whether we were typed in a shell such as that of `srun --pty bash`, and so run on one node alone."""
    task = os.environ.get("SLURM_TASK_PID", "")
    words = os.fsdecode(_read(task, "cmdline")).replace("\0", " ").split()
    is_named = not ({"rankpump", os.path.basename(sys.argv[0])} - {"", "-c"}).isdisjoint(map(os.path.basename, words))
    return has_user_at_terminal() and task != str(os.getpid()) and not is_named


def has_user_at_terminal() -> bool:
    """Says whether the task has the terminal of `srun --pty`. A step begun there inherits only the variable."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    if fields := _status_fields(os.environ.get("SLURM_TASK_PID", "")) or _status_fields("self"):
        return fields[4] != b"0"
    return os.isatty(0)


def is_terminal_of_another_program(descriptor: int) -> bool:
    """Says whether it is the terminal of tmux or an editor in the step, and not the one that Slurm made."""
    with contextlib.suppress(OSError):
        of_task = [os.stat(f"/proc/{os.environ.get('SLURM_TASK_PID') or 'none'}/fd/{number}") for number in (1, 2)]
        return not any(os.path.samestat(status, os.fstat(descriptor)) for status in of_task)
    return False


def _is_batch_script() -> bool:
    """Says whether the task is a batch script. Before Slurm 26.05, that keeps its submitting step's variables."""
    task = os.environ.get("SLURM_TASK_PID", "")
    daemon = _read(fields[1].decode(), "cmdline") if (fields := _status_fields(task)) else b""
    if daemon.startswith(b"slurmstepd"):
        return b".batch]" in daemon
    # In a container, or where other users' processes are hidden, these are the signs that are left.
    nodes, allocated = os.environ.get("SLURM_STEP_NUM_NODES", ""), os.environ.get("SLURM_JOB_NUM_NODES", "")
    is_too_large = nodes.isdecimal() and allocated.isdecimal() and int(nodes) > int(allocated)
    of_step = os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    is_another_shape = of_step is not None and os.environ.get("SLURM_TASKS_PER_NODE", of_step) != of_step
    is_contradicted = os.environ.get("ENVIRONMENT") == "BATCH" and (is_too_large or is_another_shape)
    return b"/slurm_script\0" in _read(task, "cmdline") or (is_contradicted and "SLURM_HET_SIZE" not in os.environ)


def _status_fields(pid: str) -> list[bytes]:
    """Reads /proc/PID/stat from after the name: the state, the parent, the group, the session, the terminal."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _read(pid: str, name: str) -> bytes:
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid or 'none'}/{name}", "rb") as file:
        return file.read()
    return b""


def name() -> str:
    """Names this step, alike on all nodes. srun's port tells steps apart if Slurm's numbers have begun afresh."""
    parts = (os.environ.get(f"SLURM_{part}", "") for part in ("JOB_ID", "STEP_ID", "RESTART_COUNT", "SRUN_COMM_PORT"))
    return "-".join(part if part.isdecimal() else "0" for part in parts)
