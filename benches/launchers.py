"""The jobs that are measured, and the command lines of everything that runs them."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build" / "bench"
PEERS = Path(os.environ.get("RANKPUMP_CACHE", "/nonexistent"), "peers", "bin")
OURS = ("rust", "python")

os.environ.pop("PYTHONUNBUFFERED", None)  # it would make the Python loops write each line on its own


@functools.cache
def compiled(name):
    BUILD.mkdir(parents=True, exist_ok=True)
    # A static rank starts sooner, which leaves more of the machine to the reader.
    flags = ["-static"] if name == "chatter" else []
    subprocess.run(["cc", "-O2", *flags, "-o", BUILD / name, HERE / f"{name}.c"], check=True)
    return str(BUILD / name)


class Work(NamedTuple):
    ranks: int
    lines: int
    width: int = 80
    lines_per_write: int = 800
    microseconds_between: int = 0

    @property
    def command(self):
        return [compiled("chatter"), *map(str, self[1:])]

    def tiny(self):
        return self._replace(ranks=min(self.ranks, 4), lines=min(self.lines, 20))


WORK = {
    "bulk": Work(64, 400_000),
    "flood": Work(64, 100_000),
    "lines": Work(64, 20_000, lines_per_write=1),
    "trickle": Work(256, 300, lines_per_write=1, microseconds_between=10_000),
    "wide": Work(2048, 2000, lines_per_write=100),
    "busy": Work(64, 20_000, lines_per_write=100),
    "modes": Work(16, 200_000, lines_per_write=100),
}

MODES = {  # the flags, where the output goes, and the target as a multiple of the floor
    "On a terminal": ([], "terminal", 1.4),
    "`--color always`": (["--color", "always"], "null", 2.2),
    "`--fold`, equal lines": (["--fold"], "null", 8),
    "`--fold`, distinct lines": (["--fold"], "null", 8),
    "`--group`": (["--group"], "null", 4),
    "`--json`": (["--ranks", "0", "--json", os.devnull], "null", 3.5),
}

SHAPES = {  # about 1 GB each
    "a write for each line": (Work(64, 200_000, lines_per_write=1), "null"),
    "lines of 12 B": (Work(64, 1_300_000, 12, 5000), "null"),
    "lines of 1 kB": (Work(64, 16_000, 1000, 64), "null"),
    "lines of 100 kB": (Work(64, 160, 100_000, 1), "null"),
    "into a file": (Work(64, 200_000), "file"),
    "into a pipe": (Work(64, 200_000), "pipe"),
}


def command_lines(work, *flags):
    """By name. `flags` are for rankpump."""
    n, command = str(work.ranks), work.command
    rankpump = [str(Path(sys.executable).with_name("rankpump")), "run", "-n", n, *flags]
    loop = str(HERE / "baselines.py")
    everyone = {
        "floor": [compiled("floor"), "label", "0", n, *command],
        "rust": [*rankpump, "--engine", "rust", *command],
        "python": [*rankpump, "--engine", "python", *command],
        "tuned": [sys.executable, loop, "tuned", n, *command],
        "threads": [sys.executable, loop, "threads", n, *command],
        "asyncio": [sys.executable, loop, "aio", n, *command],
        "uvloop": [str(PEERS / "python"), loop, "uv", n, *command],
        "GNU parallel": [*f"parallel --will-cite -j {n} --tag --lb".split(), shlex.join(command) + " #", ":::"]
        + [str(rank) for rank in range(work.ranks)],
        "Open MPI": [
            *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"),
            *("--tag-output", "-n", n, *command),
        ],
        "MPICH": [
            *("mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"),
            *("-prepend-rank", "-n", n, *command),
        ],
        "pdsh": ["pdsh", "-R", "exec", "-f", n, "-w", f"r[1-{n}]", *command],
        "clush": [str(PEERS / "clush"), "-R", "exec", "-f", n, "-w", f"r[1-{n}]", "--nostdin", shlex.join(command)],
        "torchrun": [
            *(str(PEERS / "torchrun"), "--master-addr", "127.0.0.1", "--nproc-per-node", n),
            *("--tee", "3", "--log-dir", "logs", "--no-python", *command),
        ],
    }
    return {name: line for name, line in everyone.items() if shutil.which(line[0])}


_DATED = "'{time:%Y-%m-%d %H:%M:%S} [{rank}] '"
LIBRARY_SINKS = {
    "Console": "rankpump.Console()",
    "LogFile": f"rankpump.LogFile(sys.stdout.buffer, {_DATED})",
    "rotating": f"rankpump.LogFile('log', {_DATED}, max_bytes='100M', backups=10)",
}
_LIBRARY_LAUNCHER = """
import sys
from subprocess import DEVNULL, PIPE, Popen
import rankpump
how, ranks, *command = sys.argv[1:]
with rankpump.Pump(%s, engine="rust") as pump:
    for _ in range(int(ranks)):
        pump.spawn(command) if how == "spawn" else pump.add(Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE))
"""


def library_launcher(work, how, sink="Console"):
    """The command line of a launcher that uses the library. `how` is "add" or "spawn"."""
    return [sys.executable, "-c", _LIBRARY_LAUNCHER % LIBRARY_SINKS[sink], how, str(work.ranks), *work.command]
