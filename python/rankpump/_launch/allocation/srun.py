"""Starts `srun` with a relay on each node, and knows what Slurm's own messages mean."""

import contextlib
import errno
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from rankpump._model.errors import OptionError, ProgramNotFoundError
from rankpump._os import signals
from rankpump._util import ranges
from rankpump._version import VERSION

# Each flag overrides a default that a site or the batch script may have set.
_FLAGS = (
    "--ntasks-per-node=1",
    "--distribution=block",
    *("--whole", "--overlap", "--cpu-bind=none"),  # a relay gets all that the job has on its node
    *("--kill-on-bad-exit=0", "--wait=0", "--no-kill"),  # the launcher decides when the other nodes end
    "--input=all",
    "--export=ALL",
)
# These would keep the nodes from reaching the launcher.
_RESERVED = re.compile(r"--(?:output|input|label|unbuffered|pty|nodes|ntasks)\b.*|-[oiluNn].*")
# srun would take these for options that share a node out among tasks, or that change their output.
_UNWANTED = re.compile(
    r"(?:SLURM|SRUN)_(?:(?:CPUS|GPUS|TRES)_PER_TASK|NTASKS_PER_\w+|(?:GPU|TRES)_BIND|EXACT|EXCLUSIVE"
    r"|LABELIO|UNBUFFEREDIO|STD(?:OUT|ERR)MODE|OUTPUT|ERROR)"
)

# SIGTERM makes srun kill its step at once, and Slurm may send that to every descendant of a batch script. So srun gets
# a parent that exits. It also gets a session of its own, which keeps a terminal's Ctrl-C from it.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'

# A node runs the launcher's own Python if that is there and has rankpump, and else the `rankpump` on its PATH.
_BY_PATH = f"""
found=$(rankpump --version 2>/dev/null)
case $found in
  "rankpump {VERSION} "*) exec rankpump relay;;
  "") echo "rankpump: $SLURMD_NODENAME has no rankpump, neither in $0 nor on the PATH" >&2;;
  *) echo "rankpump: $SLURMD_NODENAME has ${{found% (*}}, but the launcher is of version {VERSION}" >&2;;
esac
exit 127
"""
_BY_PYTHON = f"""
import importlib.util, os, sys
sys.path[:] = filter(None, sys.path)
if not importlib.util.find_spec("rankpump"):
    os.execv("/bin/sh", ["sh", "-c", sys.argv[1], sys.executable])
import rankpump
if (found := getattr(rankpump, "__version__", "?")) != {VERSION!r}:
    host = os.environ.get("SLURMD_NODENAME")
    sys.exit(f"rankpump: {{host}} has rankpump {{found}}, but the launcher is of version {VERSION}")
from rankpump._relay.relay import main
sys.exit(main())
"""
# A warning signal must not kill a relay that is still starting. SIGQUIT stays ignored for the ranks too, since
# `scancel --signal=QUIT` asks for their stacks, and on some clusters goes to every process.
_BOOTSTRAP = 'trap "" USR1 USR2 QUIT; if [ -x "$0" ]; then exec "$0" -c "$1" "$2"; fi; eval "$2"'

OWN_MESSAGE = "rankpump: "
_TASKS_ENDED = re.compile(r"srun: error: \S+: tasks? ([\d,-]+): (.+)")
_NODE_FAILED = re.compile(r"srun: error: Node failure on (\S+)")
_STEP_ENDED = re.compile(r"\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+(.*?) ?\*\*\*")
_NOISE = re.compile(
    r"srun: (?:Job step aborted|got SIGCONT|forcing job termination|Force Terminated|Terminating"
    r"|cluster configuration lacks support for cpu binding)"
)
_SQUEUE_TIMEOUT = 30


class Srun:
    """A running srun, by its three pipes. It has ended when its stdout and stderr have."""

    def __init__(self, command: Sequence[str], nodes: int) -> None:
        if not shutil.which(command[0]):
            raise ProgramNotFoundError(errno.ENOENT, "cannot start the nodes (there is no such program)", command[0])
        # Our flags come first, so that the user's override them, and may be followed by a container's command.
        split = next(
            (index + 1 for index, word in enumerate(command) if os.path.basename(word) == "srun"), len(command)
        )
        flags = f"--nodes={nodes}", f"--ntasks={nodes}", *_FLAGS
        relay = "/bin/sh", "-c", _BOOTSTRAP, sys.executable, _BY_PYTHON, _BY_PATH
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _DETACH, "sh", *command[:split], *flags, *command[split:], *relay],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if not _UNWANTED.fullmatch(name)},
            start_new_session=True,
        )
        shell.wait()
        assert shell.stdin and shell.stdout and shell.stderr
        self.stdin, self.stdout, self.stderr, self._group = shell.stdin, shell.stdout, shell.stderr, shell.pid

    def kill_step(self, is_stuck: bool = False) -> None:
        """Makes srun kill all that is left on the nodes. Call it only while its pipes are open."""
        signals.kill_group(self._group, is_gentle=not is_stuck)


def words_of(command: str | Sequence[str] | None) -> list[str]:
    try:
        words = list(["srun"] if command is None else shlex.split(command) if isinstance(command, str) else command)
    except ValueError as error:
        raise ValueError(f"cannot split the srun command {command!r}: {error}") from None
    if not words:
        raise ValueError("the srun command is empty")
    after_srun = itertools.dropwhile(lambda word: os.path.basename(word) != "srun", words)
    flags = itertools.takewhile(lambda word: word.startswith("-"), itertools.islice(after_srun, 1, None))
    if flag := next(filter(_RESERVED.fullmatch, flags), None):
        raise OptionError(f"`srun` cannot have {flag}: rankpump sets srun's input, output, nodes and tasks")
    return words


def variables_for_ranks() -> dict[str, str]:
    """Gives the variables that srun is not to see, but that scripts read, such as SLURM_CPUS_PER_TASK."""
    return {name: value for name, value in os.environ.items() if _UNWANTED.fullmatch(name) and "_PER_" in name}


def ended_tasks(line: str) -> tuple[list[int], str]:
    """Reads a message of srun: which tasks have ended badly, and how."""
    found = _TASKS_ENDED.match(line)
    return (list(map(int, ranges.expand(found[1]))), found[2]) if found else ([], "")


def failed_nodes(line: str) -> str:
    """Reads a message of srun: the list of nodes that have failed, as Slurm writes it."""
    return found[1] if (found := _NODE_FAILED.match(line)) else ""


def why_step_ended(line: str) -> str:
    """Reads a message of Slurm's, and gives words such as "cancelled due to time limit"."""
    found = _STEP_ENDED.search(line)
    return f"cancelled{found[1]}".lower().partition(", see ")[0] if found else ""


def is_noise(line: str) -> bool:
    return bool(_NOISE.match(line))


def state_of(job: str) -> tuple[str, int] | None:
    """Asks Slurm for a job's state, such as "RUNNING", and its number of nodes. None if Slurm does not say."""
    command = ["squeue", "--noheader", "--states=all", "--jobs", job, "--format", "%T %D"]
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        shown = subprocess.run(command, capture_output=True, text=True, timeout=_SQUEUE_TIMEOUT, check=True).stdout
        state, nodes, *_ = shown.split()
        return state, int(nodes)
    return None
