"""Training scripts that were written for torchrun run unchanged, wherever rankpump can start them."""

import contextlib
import os
import shlex
import socket
import sys
import time
from pathlib import Path

import pytest

from support import RANKPUMP, started

pytestmark = pytest.mark.timeout(600)

SCRIPTS = Path(__file__).with_name("training")
RUN = [*RANKPUMP, "run", "--env", "GLOO_SOCKET_IFNAME=lo"]


def launchers_for(where):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        placed = [*RUN, "--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
    return {
        "one node": [[*RUN, "--standalone", "--nproc_per_node=4"]],
        "two launchers": [[*placed, "--nproc_per_node=2", f"--node_rank={node}"] for node in range(2)],
        "ssh": [
            [*RUN, "-n", "2", "--hosts", "node1,node2", "--ssh", f"ssh -F {shlex.quote(os.environ['TEST_SSH_CONFIG'])}"]
        ],
        "slurm": [["srun", "-N2", *RUN, "-n", "2"]],
    }[where]


def lines_of(commands):
    with contextlib.ExitStack() as stack:
        with open("output", "ab") as output:
            launchers = [stack.enter_context(started(args, stdout=output, stderr=output)) for args in commands]
        assert [launcher.wait() for launcher in launchers] == [0] * len(commands), Path("output").read_text()
    return Path("output").read_text().splitlines()


def places_in(lines):
    return sorted(line.split() for line in lines if "] place " in line)


@pytest.mark.parametrize("where", ["one node", "two launchers", "ssh", "slurm"])
@pytest.mark.parametrize("name", ["ddp", "with_lightning", "with_accelerate"])
def test_a_script_trains_one_model_with_the_right_ranks(name, where):
    each = 4 if where == "one node" else 2
    script = [str(SCRIPTS / f"{name}.py"), *([str(4 // each), str(each)] if name == "with_lightning" else [])]
    places = places_in(lines_of([[*launcher, *script] for launcher in launchers_for(where)]))
    assert places == [[f"[{rank}]", "place", str(rank), str(rank % each), "4", places[0][-1]] for rank in range(4)]


@pytest.mark.parametrize("where", ["one node", "ssh"])
def test_a_restart_resumes_from_the_checkpoint_and_reaches_the_same_model(where):
    (launcher,) = launchers_for(where)
    unbroken = places_in(lines_of([[*launcher, str(SCRIPTS / "ddp.py")]]))
    os.remove("output")
    lines = lines_of([[*launcher, "--max-restarts=1", "--restart-delay=1", str(SCRIPTS / "ddp.py"), "--crash"]])
    assert places_in(lines) == unbroken
    assert sum("resumed at step 3" in line for line in lines) == 4
    assert any(line.startswith("rankpump: rank 1") and "caused the failure" in line for line in lines)


TRAINER = [sys.executable, str(SCRIPTS / "with_trainer.py")]


@pytest.mark.parametrize("case", ["alone", "under a script", "over ssh", "after a peer's failure"])
def test_a_trainer_with_workers_leaves_a_whole_checkpoint_when_it_is_stopped(case):
    Path("job.sh").write_text(f"echo starting\n{shlex.join(TRAINER)}\necho went on\n")
    # The third rank stands for a part of the job outside the group: a Trainer cannot save once its group is broken.
    with_peer = (
        f"[ $RANK = 2 ] || WORLD_SIZE=2 exec {shlex.join(TRAINER)}; until [ -e fail ]; do sleep 0.1; done; exit 3"
    )
    args = {
        "alone": [*RUN, "-n", "2", *TRAINER],
        "under a script": [*RUN, "-n", "2", "bash", "job.sh"],
        "over ssh": [*RUN, "--hosts", "node1,node2", *launchers_for("ssh")[0][-2:], *TRAINER],
        "after a peer's failure": [*RUN, "-n", "3", "sh", "-c", with_peer],
    }[case]
    with open("said", "wb") as said, started(args, stdout=said, stderr=said) as launcher:
        while not (os.path.exists("training0") and os.path.exists("training1")):
            assert launcher.poll() is None, Path("said").read_text()
            time.sleep(0.1)
        Path("fail").touch() if "failure" in case else launcher.terminate()
        assert launcher.wait() == (3 if "failure" in case else 143), Path("said").read_text()
    assert "killed" not in Path("said").read_text()
    (checkpoint,) = Path("output").glob("checkpoint-*")
    names = {path.name for path in checkpoint.iterdir()}
    assert names >= {"model.safetensors", "optimizer.pt", "trainer_state.json", "rng_state_0.pth", "rng_state_1.pth"}
    assert not any("incomplete" in name for name in names)
