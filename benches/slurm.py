"""`rankpump run --slurm` beside plain `srun --label`, on all the nodes of a cluster. `make bench-slurm` runs it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import measure

ROUNDS, RANKS_A_NODE, MEGABYTES = 5, 8, 400
RANKPUMP = [sys.executable, "-m", "rankpump", "run", "--slurm"]

# Each rank leaves files whose times are the measurement. Rank 0 fails once, when all are up.
FAILS_ONCE = """
rank=${RANK:-$SLURM_PROCID}
[ -e failure ] && { : >again$rank; exit; }
trap ': >term$rank; kill $!; exit' TERM
: >up$rank
sleep 100 &
[ $rank = 0 ] || { wait; exit; }
until set -- up*; [ $# = $SIZE ]; do sleep 0.1; done
sleep 0.5; kill $!; : >failure; exit 1
"""


def srun(nodes, ranks, *flags):
    return ["srun", "--label", "--overcommit", f"--nodes={nodes}", f"--ntasks={nodes * ranks}", *flags]


def times_of_a_failure(launches, size):
    """Seconds to the last rank's start; from the failure to the last TERM; and from it to the last restart."""
    with tempfile.TemporaryDirectory() as folder:
        began, env = time.time(), {**os.environ, "SIZE": str(size)}
        for launch in launches:
            subprocess.run([*launch, "sh", "-c", FAILS_ONCE], cwd=folder, env=env, capture_output=True, timeout=120)
        last = {
            name: max((path.stat().st_mtime for path in Path(folder).glob(f"{name}*")), default=float("nan"))
            for name in ("up", "failure", "term", "again")
        }
        assert len(list(Path(folder).glob("again*"))) == size
    return last["up"] - began, last["term"] - last["failure"], last["again"] - last["failure"]


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main(nodes, chatter):
    size, ours = nodes * RANKS_A_NODE, [*RANKPUMP, "-n", str(RANKS_A_NODE)]
    theirs = srun(nodes, RANKS_A_NODE, "--kill-on-bad-exit")
    flood = [chatter, str(MEGABYTES * 1_000_000 // 80 // size), "80", "100"]
    rounds = {"ours": [], "theirs": []}
    for _ in range(ROUNDS):
        for name, launches in (("ours", [[*ours, "--max-restarts", "1"]]), ("theirs", [theirs, theirs])):
            cost = measure([*launches[0], *flood])
            rounds[name].append((*times_of_a_failure(launches, size), MEGABYTES / cost.wall))
    print(f"| {nodes} nodes of {RANKS_A_NODE} ranks | `--slurm` | `srun --label` |\n|---|---|---|")
    titles = (
        "Until all ranks run, s",
        "From a failure to the last TERM, s",
        "From it until all run again, s",
        "Output, MB/s",
    )
    for title, *figures in zip(titles, medians(rounds["ours"]), medians(rounds["theirs"]), strict=True):
        print(f"| {title} |", " | ".join(f"{figure:.3g}" for figure in figures), "|")
    ratio = statistics.median(one[-1] / other[-1] for one, other in zip(*rounds.values(), strict=True))
    print(f"\nThe output's ratio to srun's: {ratio:.2f}\n\n| The launcher's own cost | CPU, s | MiB |\n|---|---|---|")
    jobs = {
        "1 node of 8 ranks": ["--nnodes", "1", "-n", "8", "sleep", "1"],
        f"{nodes} nodes of 1 rank": ["sleep", "1"],
        f"{nodes} nodes of 64 ranks": ["-n", "64", "sleep", "1"],
        f"{nodes} nodes of {RANKS_A_NODE} ranks, {MEGABYTES} MB": ["-n", str(RANKS_A_NODE), *flood],
    }
    for title, words in jobs.items():
        cpu, _, mib = medians(measure([*RANKPUMP, *words])[:3] for _ in range(ROUNDS))
        print(f"| {title} | {cpu:.3f} | {mib:.0f} |")


if __name__ == "__main__":
    if "SLURM_JOB_ID" not in os.environ:
        count = subprocess.check_output(["sinfo", "--noheader", "--format=%D"], text=True).strip()
        sys.exit(subprocess.call(["salloc", "--quiet", f"--nodes={count}", sys.executable, __file__]))
    with tempfile.TemporaryDirectory() as build:
        subprocess.run(["cc", "-O2", "-o", f"{build}/chatter", Path(__file__).with_name("chatter.c")], check=True)
        main(int(os.environ["SLURM_JOB_NUM_NODES"]), f"{build}/chatter")
