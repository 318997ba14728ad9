"""Real torch jobs on two nodes, with one launcher or with one on each node."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from jobs import SLURM, BatchJob, salloc

from support import RANKPUMP, ROOT, await_files, both_engines, command, eventually, py

pytestmark = [both_engines, pytest.mark.timeout(300)]

PYTHON = str(Path(os.environ["TEST_FRAMEWORKS"], "bin", "python"))
SHAPES = "mat1 and mat2 shapes cannot be multiplied"
ON_EACH_NODE = ["srun", "--kill-on-bad-exit", *RANKPUMP, "run"]
either_way = pytest.mark.parametrize("launch", [SLURM, ON_EACH_NODE], ids=["one launcher", "one on each node"])


@pytest.fixture
def guilty(engine):
    """The two engines take different nodes."""
    shutil.copy(ROOT / "tests" / "frameworks" / "gloo_job.py", ".")
    return int(engine == "rust")


@pytest.fixture
def py_spy(monkeypatch):
    monkeypatch.setenv("PATH", os.environ["TEST_PY_SPY"], prepend=os.pathsep)


@pytest.mark.parametrize(
    ("fault", "verdict", "cause"),
    [
        *((fault, "caused the failure", SHAPES) for fault in ("exception", "destroy", "cleanup", "atexit")),
        ("sigkill", "caused the failure", "SIGKILL"),
        ("segfault", "caused the failure", " in go_wrong"),
        ("sleep", "is the likely cause of a hang", " in load_batch"),
    ],
)
def test_the_verdict_is_that_of_one_machine(fault, verdict, cause, guilty):
    with BatchJob([*SLURM, "--contains", "nothing", PYTHON, "gloo_job.py", fault, guilty]) as job:
        report = job.finish().rpartition("rankpump: ")[2]
    # A kill that has stopped the job before its peer has noticed is only the first failure.
    verdicts = [verdict, "failed first"] if fault == "sigkill" else [verdict]
    assert report.startswith(tuple(f"rank {guilty} on {job.hosts[guilty]} {one}" for one in verdicts)), job.output()
    assert cause in report


def test_with_a_launcher_on_each_node_a_culprit_that_cleans_up_first_keeps_its_error(guilty):
    salloc(*ON_EACH_NODE, "--log-dir", "logs", PYTHON, "gloo_job.py", "cleanup", guilty)
    report = command("report", "logs").stdout
    assert f"\nrank {guilty} on n" in report
    assert "caused the failure" in report
    assert SHAPES in report


@either_way
@pytest.mark.parametrize("has_py_spy", [False, True])
def test_a_hang_has_the_stacks_of_all_nodes(launch, has_py_spy, guilty, request):
    if has_py_spy:
        request.getfixturevalue("py_spy")
    job = shlex.join([PYTHON, "gloo_job.py", "hang", str(guilty)])
    rank = "sh", "-c", f"(until [ -e stuck ]; do echo starting; sleep 0.2; done) & {job}; exit $?"
    salloc(*launch, "--log-dir", "logs", "--hang-timeout", 4, *rank)
    report = command("report", "logs").stdout
    assert report.startswith("the job hung"), report
    assert f"\nrank {guilty} on n" in report
    assert "gloo_job.py:25 in load_batch" in report
    assert "waiting in all_reduce" in report


def test_a_launcher_on_each_node_does_not_take_a_job_that_prints_on_one_rank_for_hung():
    program = py("for _ in range(100): RANK or out('.\\n'); time.sleep(0.1)")
    done = salloc(*ON_EACH_NODE, "--log-dir", "logs", "--hang-timeout", 3, *program)
    assert done.returncode == 0
    assert done.stderr == ""


@either_way
def test_stacks_come_from_all_nodes_through_the_folder_and_the_job_goes_on(launch, py_spy):
    Path("waiting.py").write_text(
        "import os, time\nopen('up' + os.environ['RANK'], 'w')\nwhile not os.path.exists('go'): time.sleep(0.1)\n"
    )
    with BatchJob([*launch, "-n", 2, "--log-dir", "logs", "waiting.py"]) as job:
        await_files(*(f"up{rank}" for rank in range(4)))
        eventually(lambda: "ranks 0-3: nothing printed" in command("report", "logs").stdout)
        shown = command("stacks", "logs")
        Path("go").touch()
        job.finish()
    assert shown.stdout.startswith(f"ranks 0-3 at {os.path.abspath('waiting.py')}:3 in <module>:")
    assert shown.returncode == 0
    assert command("report", "logs").returncode == 0


DDP = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
model, first = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1)), 0
if os.path.exists("checkpoint"):
    first, weights = torch.load("checkpoint")
    model.load_state_dict(weights)
print("from step", first)
for step in range(first, 6):
    if step == 3 and not first and dist.get_rank() == 1:
        raise ValueError("a bad batch")
    model(torch.ones(2)).sum().backward()
    if dist.get_rank() == 0:
        torch.save((step + 1, model.state_dict()), "checkpoint")
    dist.barrier()
dist.destroy_process_group()
"""


def test_a_ddp_job_restarts_on_all_nodes_and_resumes():
    Path("ddp.py").write_text(DDP)
    done = salloc(*SLURM, "--max-restarts", 1, "--log-dir", "logs", PYTHON, "ddp.py")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"[{rank}] from step {step}" for rank in (0, 1) for step in (0, 3)]
    attempts = [line for line in command("report", "logs").stdout.splitlines() if line.startswith("attempt ")]
    assert attempts[0].endswith("caused the failure: exit code 1: ValueError: a bad batch")
    assert attempts[1].endswith(": succeeded")
