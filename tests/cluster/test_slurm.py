"""Jobs under a real Slurm, which scripts/with-slurm starts on loopback with the nodes n1 and n2."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from emulated_terminal import Terminal
from support import (
    PATIENCE,
    RANKPUMP,
    SAVING_FOR_TEN_SECONDS,
    await_files,
    both_engines,
    eventually,
    py,
    started,
)

pytestmark = both_engines

SHOW = ["sh", "-c", "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR $MASTER_PORT"]


def slurm(*args):
    return subprocess.run(args, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_each_node_takes_its_place_and_they_share_a_log_folder():
    flags = "--prefix", "{host} ", "--log-dir", "logs", "--json", "json"
    done = slurm("srun", "-N2", *RANKPUMP, "run", "-n", "2", *flags, *SHOW)
    rows = sorted(line.split() for line in done.stdout.splitlines())
    assert [" ".join(row[:5]) for row in rows] == ["n1 0 0 4 2", "n1 1 1 4 2", "n2 2 0 4 2", "n2 3 1 4 2"], done.stderr
    assert {tuple(row[5:]) for row in rows} == {("127.0.0.1", rows[0][6])}
    stored = [json.loads(Path(f"logs/result.node-{node}.json").read_text())["ranks"] for node in range(2)]
    assert [[rank["rank"] for rank in ranks] for ranks in stored] == [[0, 1], [2, 3]]
    assert all(Path(f"logs/rank-{rank}.stdout.log").read_text().startswith(f"{rank} ") for rank in range(4))
    assert sorted(json.loads(line)["host"] for line in Path("json").read_text().splitlines()) == [
        "n1",
        "n1",
        "n2",
        "n2",
    ]


def test_a_batch_script_without_srun_is_a_local_run():
    Path("job").write_text(
        f"#!/bin/sh\n{sys.executable} -m rankpump run -n 2 --log-dir logs sh -c 'echo $WORLD_SIZE'\n"
    )
    assert slurm("sbatch", "--wait", "-N2", "-o", "out", "job").returncode == 0
    assert sorted(Path("out").read_text().splitlines()) == ["[0] 2", "[1] 2"]
    assert os.path.exists("logs/result.json") is True


@pytest.mark.parametrize(
    ("srun", "flags", "message"),
    [(["-N1", "-n2", "--overcommit"], [], "--ntasks-per-node=1"), (["-N2"], ["--max-restarts", "1"], "cannot restart")],
)
def test_what_cannot_work_is_refused(srun, flags, message):
    done = slurm("srun", *srun, *RANKPUMP, "run", *flags, "touch", "started")
    assert done.returncode == 2
    assert message in done.stderr
    assert os.path.exists("started") is False


def test_scancel_lets_ranks_save_for_ten_seconds():
    launcher = [*RANKPUMP, "run", "--stop-timeout", "30", "--log-dir", "logs", *SAVING_FOR_TEN_SECONDS]
    with started(["srun", "-N2", "--job-name", "saving", *launcher]) as srun:
        await_files("up0", "up1")
        assert slurm("scancel", "--name", "saving").returncode == 0
        output = srun.stdout.read()
    assert sorted(output.splitlines()) == [b"[0] saved", b"[1] saved"]
    assert [Path(f"logs/rank-{rank}.stdout.log").read_text() for rank in range(2)] == ["saved\n"] * 2


def test_srun_typed_in_an_interactive_shell_makes_one_job_and_the_command_alone_a_local_one():
    launch = shlex.join([*RANKPUMP, "run", "-n", "2", "sh", "-c", "echo $0 $WORLD_SIZE"])
    with Terminal(["srun", "-N2", "--pty", "bash", "--norc"], columns=200, HISTFILE=os.devnull) as terminal:
        terminal.await_text("bash-")
        terminal.type(f"{launch} alone; srun --overlap -N2 {launch} nested; exit\n")
        terminal.finish()
        shown = sorted(line for line in terminal.lines() if line.startswith("["))
    assert shown == ["[0] alone 2", "[0] nested 4", "[1] alone 2", "[1] nested 4", "[2] nested 4", "[3] nested 4"]


def test_a_batch_job_that_a_step_has_submitted_is_a_local_run():
    Path("job").write_text(f"#!/bin/sh\nexec {shlex.join([*RANKPUMP, 'run', '-n', '2'])} printenv WORLD_SIZE\n")
    slurm("srun", "-N2", "sh", "-c", "[ $SLURM_NODEID = 0 ] || sbatch -N2 -o out job")
    eventually(lambda: os.path.exists("out") and Path("out").read_text().count("\n") >= 2)
    assert sorted(Path("out").read_text().splitlines()) == ["[0] 2", "[1] 2"]


def test_a_heterogeneous_steps_master_is_the_node_of_rank_0():
    # The two nodes have one address here, so this stand-in for scontrol gives each its name for an address.
    Path("scontrol").write_text('#!/bin/sh\necho "NodeAddr=$3"\n')
    os.chmod("scontrol", 0o755)
    show = "echo $RANK $SLURMD_NODENAME $MASTER_ADDR $MASTER_PORT"
    launch = ["env", f"PATH={os.getcwd()}:{os.environ['PATH']}", *RANKPUMP, "run", "--prefix", "", "sh", "-c", show]
    rows = sorted(
        line.split() for line in slurm("srun", "-w", "n2", *launch, ":", "-w", "n1", *launch).stdout.splitlines()
    )
    assert rows == [["0", "n2", "n2", rows[0][3]], ["1", "n1", "n2", rows[0][3]]]


def test_an_unbuffered_step_writes_plain_lines():
    done = slurm("srun", "--unbuffered", *RANKPUMP, "run", *py("out('\\r1'); time.sleep(0.2); out('\\r2\\n')"))
    assert done.stdout.splitlines() == ["[0] 1", "[0] 2"]


def test_a_command_that_srun_pty_runs_behind_a_wrapper_is_one_job():
    rank = "sh", "-c", "echo $WORLD_SIZE >size$RANK; until [ -s size1 ]; do sleep 0.1; done"
    with Terminal(["srun", "-N2", "--pty", "timeout", "--foreground", "20", *RANKPUMP, "run", *rank]) as terminal:
        terminal.finish()
    assert [Path(f"size{rank}").read_text() for rank in range(2)] == ["2\n"] * 2
