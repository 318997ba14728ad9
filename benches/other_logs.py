"""How fast `rankpump report` reads another launcher's log. Each row is as `run.row` takes it."""

import os
import sys
import tempfile

from launchers import Work
from measure import Paired, measure

GIGABYTE = Work(64, 200_000)
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], 'rb'): pass"
# It exits with 1 for every log that it can read.
REPORT = [sys.executable, "-c", "import sys; from rankpump._cli import main; sys.exit(main() != 1)", "report"]
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "ValueError: bad label"]


def reading(sized, rounds):
    work = sized(GIGABYTE)
    with tempfile.TemporaryDirectory() as folder:
        with open(log := os.path.join(folder, "slurm-1.out"), "w") as file:
            for step in range(work.lines):
                text = f"step {step:7} | loss {1 / (step + 1):.6f} | lr 3.0e-04 | grad norm 0.42 | 1234 tokens/s/gpu\n"
                file.write("".join(f"{rank:2}: {text}" for rank in range(work.ranks)))
            file.writelines(f" 1: [rank1]: {line}\n" for line in TRACEBACK)
            file.write("srun: error: n1: task 1: Exited with exit code 1\n")
        paired = Paired({"report": [*REPORT, log], "loop": [sys.executable, "-c", BARE_LOOP, log]}, rounds)
        ratio, mib = paired.ratio("report", "loop", field="wall"), paired.median("report", "mib")
        measured = f"{ratio:.2f} ({paired.median('report', 'wall'):.2f} s), {mib:.0f} MiB"
        yield "`report` on 1 GB from srun", measured, "3 times a bare loop, 100 MiB", ratio < 3 and mib < 100
        ten = measure(["bash", "-c", f'exec "$@" - < <(cat {" ".join([log] * 10)})', "bash", *REPORT])
        yield "The same ten times over", f"{ten.wall:.1f} s, {ten.mib:.0f} MiB", "no more memory", ten.mib < 1.1 * mib
