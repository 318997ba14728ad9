"""Slurm's variables as recorded from Slurm 22.05, for what a test cluster cannot show, such as a container's view."""

import pytest

from support import both_engines, command, py

pytestmark = both_engines

SHOW = py("out(' '.join(os.environ[name] for name in ('RANK', 'WORLD_SIZE', 'MASTER_ADDR')))")
RECORDED = """
    JOB_ID=4 JOB_NUM_NODES=2 TASKS_PER_NODE=1(x2) NODEID=1 TASK_PID=99999999
    STEP_ID=1 STEP_NODELIST=127.0.0.[1-2] STEP_NUM_NODES=2 STEP_NUM_TASKS=2 STEP_TASKS_PER_NODE=1(x2)
"""
STEP = dict(word.split("=") for word in RECORDED.split())


@pytest.fixture
def launch(monkeypatch):
    def with_variables(node="127.0.0.2", environment="", flags=(), **changes):
        for name, value in (STEP | changes).items():
            monkeypatch.setenv(f"SLURM_{name}", value)
        monkeypatch.setenv("SLURMD_NODENAME", node)
        monkeypatch.setenv("ENVIRONMENT", environment)
        return command("run", "--prefix", "", *flags, *SHOW, start_new_session=True)

    return with_variables


def test_a_step_that_inherits_the_pty_variable_is_still_a_step(launch):
    assert launch(PTY_PORT="37509").stdout == "1 2 127.0.0.1\n"


@pytest.mark.parametrize("changes", [{"JOB_NUM_NODES": "1"}, {"TASKS_PER_NODE": "4(x2)"}])
@pytest.mark.long
def test_a_batch_script_with_an_old_steps_variables_is_a_local_run(launch, changes):
    assert launch(environment="BATCH").stdout == "1 2 127.0.0.1\n"
    assert launch(environment="BATCH", **changes).stdout == "0 1 127.0.0.1\n"


@pytest.mark.parametrize("word", ["HET", "PACK"])
@pytest.mark.long
def test_a_heterogeneous_steps_master_is_in_its_first_component(launch, word):
    groups = {f"JOB_NODELIST_{word}_GROUP_{group}": f"127.0.0.{2 - group}" for group in range(2)}
    assert launch(NODEID="0", HET_SIZE="2", **groups).stdout == "0 2 127.0.0.2\n"
    assert launch("127.0.0.1", NODEID="1", HET_SIZE="2", **groups).stdout == "1 2 127.0.0.2\n"


@pytest.mark.long
def test_a_step_whose_first_node_is_not_known_is_refused_unless_it_is_named(launch):
    done = launch(NODEID="0")
    assert done.returncode == 2
    assert "Set MASTER_ADDR" in done.stderr
    assert launch(NODEID="0", flags=["--env", "MASTER_ADDR=there"]).stdout == "0 2 there\n"


@pytest.mark.parametrize(
    ("flags", "changes", "shown"),
    [
        ("--nnodes 2", {}, "1 2 127.0.0.1"),
        ("--master-addr there", {}, "1 2 there"),
        ("--node-rank 0 --master-addr there", {}, "0 2 there"),
        ("--nnodes 5 --node-rank 3 --master-addr there", {}, "3 5 there"),
        ("--nnodes 2 --node-rank 1 --master-addr there", {"STEP_NUM_TASKS": "8"}, "1 2 there"),
        ("--standalone", {}, "0 1 127.0.0.1"),
        ("--nnodes 1", {}, "0 1 127.0.0.1"),
    ],
)
@pytest.mark.long
def test_flags_win_over_slurms_variables_which_fill_in_the_rest(launch, flags, changes, shown):
    assert launch(flags=flags.split(), **changes).stdout == f"{shown}\n"
