"""Jobs under a real Slurm, which scripts/with-slurm starts on loopback with the nodes n1 and n2."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, RANKPUMP, ROOT, both_engines, command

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
    assert (sorted(Path("out").read_text().splitlines()), os.path.exists("logs/result.json")) == (
        ["[0] 2", "[1] 2"],
        True,
    )


def test_the_example_script_runs_and_its_files_can_be_followed(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    examples = ROOT / "examples"
    assert slurm("sbatch", "--wait", examples / "train.sbatch", sys.executable, examples / "train.py").returncode == 0
    assert command("follow", "--once", "train-*.out").stdout.count("the slope is 3.000") == 4


@pytest.mark.parametrize(
    ("srun", "flags", "message"),
    [(["-N1", "-n2", "--overcommit"], [], "--ntasks-per-node=1"), (["-N2"], ["--max-restarts", "1"], "cannot restart")],
)
def test_what_cannot_work_is_refused(srun, flags, message):
    done = slurm("srun", *srun, *RANKPUMP, "run", *flags, "touch", "started")
    assert (done.returncode, message in done.stderr, os.path.exists("started")) == (2, True, False)
