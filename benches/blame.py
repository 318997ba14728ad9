"""How often rankpump and torchrun name the rank that went wrong in a real gloo job. `make blame` runs it.

Usage: blame.py RUNS, with a Python that has torch. It fails unless rankpump is right every time.
"""

import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = Path(__file__).resolve().parent.parent / "tests" / "frameworks" / "gloo_job.py"
RANKS = 3
SHAPES = "mat1 and mat2 shapes cannot be multiplied"
CAUSES = {
    "exception": SHAPES,
    "destroy": SHAPES,
    "cleanup": SHAPES,
    "atexit": SHAPES,
    "sigkill": "SIGKILL",
    "segfault": " in go_wrong",
    "sleep": " in load_batch",
}
"""For each fault of the job, the words that show its cause."""


def output_of(*args):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *map(str, args)]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300).stderr


def by_rankpump(*job):
    """The rank that it blames, and the text in which the cause counts as shown: here, the report alone."""
    report = output_of("-m", "rankpump", "run", "-n", RANKS, "--contains", "no such line", sys.executable, *job)
    blamed = re.search(r"^rankpump: rank (\d+) (?:caused the failure|is the likely cause)", report, re.MULTILINE)
    return blamed and int(blamed[1]), report


def by_torchrun(*job):
    """Its summary has no traceback unless the script is changed, so the cause counts anywhere in the ranks' output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    output = output_of("-m", "torch.distributed.run", "--nproc-per-node", RANKS, "--master-port", port, *job)
    blamed = re.search(r"Root Cause \(first observed failure\).*?rank +: (\d+)", output, re.DOTALL)
    return blamed and int(blamed[1]), output


def main(runs):
    print("| Fault | rankpump: rank | rankpump: cause | torchrun: rank | torchrun: cause |\n|---|---|---|---|---|")
    misses = 0
    for fault, cause in CAUSES.items():
        scores = {by_rankpump: [0, 0], by_torchrun: [0, 0]}
        for run in range(runs):
            guilty = run % RANKS
            for launch, score in scores.items():
                blamed, text = launch(JOB, fault, guilty)
                score[0] += blamed == guilty
                score[1] += cause in text
                if launch is by_rankpump and (blamed != guilty or cause not in text):
                    misses += 1
                    print(f"rank {guilty} had the fault {fault!r}, but:\n{text}", file=sys.stderr)
        print("|", " | ".join(map(str, [fault, *scores[by_rankpump], *scores[by_torchrun]])), "|", flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
