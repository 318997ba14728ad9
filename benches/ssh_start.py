"""The time of a job that does nothing, over ssh. Run it inside scripts/with-sshd, as `make bench-ssh` does."""

import os
import shlex
import sys

from measure import Paired

SSH = ["ssh", "-F", os.environ["TEST_SSH_CONFIG"]]
ROUNDS = int(sys.argv[1])


def job(ranks, *options):
    ssh = shlex.join([*SSH, *options])
    flags = ["-n", str(ranks), "--hosts", "node1,node2", "--master-addr", "127.0.0.1", "--ssh", ssh]
    return [sys.executable, "-m", "rankpump", "run", *flags, "true"]


print("| 2 hosts with | Shared | A login for each rank | Ratio | One bare login |\n|---|---|---|---|---|")
for ranks in (1, 8, 32):
    lines = {"shared": job(ranks), "each": job(ranks, "-S", "none"), "bare": [*SSH, "node1", "true"]}
    paired = Paired(lines, ROUNDS)
    shared, each, bare = (f"{paired.median(name, 'wall'):.2f} s" for name in lines)
    ratio = paired.ratio("shared", "each", field="wall")
    print(f"| {ranks} rank{'s' * (ranks > 1)} each | {shared} | {each} | {ratio:.2f} | {bare} |", flush=True)
