"""`rankpump report` on what real torchrun, srun and mpirun have printed for a gloo job with a fault."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from support import command

pytestmark = pytest.mark.timeout(300)

PYTHON = str(Path(os.environ["TEST_FRAMEWORKS"], "bin", "python"))
JOB = str(Path(__file__).with_name("gloo_job.py"))
TORCHRUN = f"{PYTHON} -m torch.distributed.run --master-addr 127.0.0.1 --master-port $MASTER_PORT"
SRUN = "srun --label --kill-on-bad-exit --overcommit -N 2"
LAUNCHERS = {
    "torchrun": f"{TORCHRUN} --nproc-per-node 3 $JOB",
    "tee": f"{TORCHRUN} --nproc-per-node 3 --tee 3 $JOB",
    "log-dir": f"{TORCHRUN} --nproc-per-node 3 --redirects 3 --log-dir logs $JOB",
    "srun": f"{SRUN} -n 3 sh -c 'RANK=$SLURM_PROCID exec {PYTHON} $JOB'",
    "srun-torchrun": f"{SRUN} sh -c 'exec {TORCHRUN} --nnodes 2 --node-rank $SLURM_PROCID --nproc-per-node 2 $JOB'",
    "mpirun": "mpirun --allow-run-as-root --oversubscribe --tag-output -n 3"
    f" sh -c 'RANK=$OMPI_COMM_WORLD_RANK exec {PYTHON} $JOB'",
}
SHAPES = "mat1 and mat2 shapes cannot be multiplied"
CAUSES = dict.fromkeys(["exception", "destroy", "cleanup", "atexit"], SHAPES)
CAUSES |= {"sigkill": "SIGKILL", "segfault": "SIGSEGV", "sleep": "timed out"}
# Each job imports torch four times or more, so the default is one fault for each launcher.
PAIRS = [(launcher, fault) for launcher in LAUNCHERS for fault in CAUSES]
PAIRS = PAIRS if os.environ.get("TEST_VERDICT_RUNS") else PAIRS[:: len(CAUSES) + 1]


def run_job(launcher, fault, guilty):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"JOB": f"{JOB} {fault} {guilty}", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "3"}
    script = f"{LAUNCHERS[launcher]} > job.out 2>&1 < /dev/null"
    assert subprocess.run(script, shell=True, env=os.environ | env, check=False).returncode


@pytest.mark.parametrize(("launcher", "fault"), PAIRS)
def test_the_log_gives_the_live_verdict_or_says_what_is_missing(launcher, fault):
    guilty = PAIRS.index((launcher, fault)) % 3
    run_job(launcher, fault, guilty)
    report = command("report", "job.out", *["logs"] * (launcher == "log-dir")).stdout
    blamed = re.match(r"rank (\d+) (?:on \S+ )?(?:caused the failure|is the likely cause|failed first)", report)
    if blamed or (fault, launcher) not in [("sleep", "mpirun"), ("sleep", "srun-torchrun")]:
        assert blamed, report
        assert int(blamed[1]) == guilty, report
    else:  # these logs need not mention the stuck rank at all
        assert "a rank that was killed or stuck may have printed nothing" in report
    # In "cleanup", the guilty rank is stopped in its `finally`, before Python has printed the error.
    assert CAUSES[fault] in report or (fault == "cleanup" and SHAPES not in Path("job.out").read_text())
