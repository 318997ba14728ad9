"""Launchers that something else starts on each node must do each other no harm. Here the nodes are on one machine."""

import contextlib
import os
import re
import time
from pathlib import Path

import pytest

from rankpump import Job, LogDir, Pump, open_logs, run
from support import SLOW, await_files, both_engines, command, eventually, py

pytestmark = both_engines

PRINTING = "for _ in range(5000): os.path.exists('go') and os._exit(0); out('.\\n'); time.sleep(0.02)"


@contextlib.contextmanager
def two_nodes(program, folders=("logs", "logs"), sizes=(1, 1), **options):
    with contextlib.ExitStack() as stack:
        sinks = [[LogDir(folder)] if folder else [] for folder in folders]
        jobs = [Job(py(program), nnodes=2, node_rank=n, master_addr="a", sinks=sinks[n], **options) for n in range(2)]
        for job, size in zip(jobs, sizes, strict=True):
            stack.enter_context(job).reconfigure(size)
        yield jobs


def test_a_quiet_node_goes_on_while_another_prints():
    with two_nodes(f"if RANK: await_file('go')\nelse:\n    {PRINTING}", hang_timeout=SLOW) as jobs:
        quiet = jobs[1]._parts.table.ranks()[0]
        eventually(lambda: quiet.evidence().stdout.idle > 3 * SLOW)
        Path("go").touch()
        assert [job.wait().outcome for job in jobs] == ["succeeded"] * 2


def test_when_all_nodes_are_silent_all_stop_as_hung():
    with two_nodes("hang()", hang_timeout=0.5) as jobs:
        assert [job.wait().outcome for job in jobs] == ["timed out"] * 2
    assert open_logs("logs").result().report().startswith("the job hung")


@pytest.mark.parametrize(("folders", "unseen"), [((None, None), "the other nodes"), (("a", "b"), "node 0 in the log")])
def test_a_node_that_cannot_see_the_others_only_warns(folders, unseen, caplog):
    with two_nodes("await_file('go')", folders, hang_timeout=0.2) as jobs:
        eventually(lambda: f"on this node no rank printed for 0.2 s, but it cannot see {unseen}" in caplog.text)
        Path("go").touch()
        assert [job.wait().outcome for job in jobs] == ["succeeded"] * 2
    assert ("its hang timeout only warns" in caplog.text) == (folders[0] is None)


def test_a_node_of_victims_waits_out_the_time_for_the_cause(clock, caplog):
    clock.set_rate(0.08)
    with Job(py("raise RuntimeError('Connection closed by peer')"), nnodes=2, node_rank=1, master_addr="a") as job:
        job.reconfigure(1)
        eventually(lambda: clock.jump(0.02) or "a rank has lost a peer: waiting" in caplog.text)
        with pytest.raises(TimeoutError):
            job.wait(0)
        clock.jump(10)
        assert job.wait().returncode == 1
    assert run(py("1 / 0"), nnodes=2, node_rank=1, master_addr="a").returncode == 1


def test_nodes_that_disagree_on_their_size_are_reported_while_they_run_and_afterwards(caplog):
    with two_nodes("await_file('go')", sizes=(1, 2)):
        eventually(lambda: "the nodes disagree on -n" in caplog.text)
        Path("go").touch()
    report = command("report", "logs")
    assert "it is 1 on node 0, and 2 on node 1" in report.stdout
    assert report.returncode == 1


def kubeflow(node):
    given = {"NNODES": 2, "NODE_RANK": node, "NPROC_PER_NODE": 2, "MASTER_ADDR": "pod-0", "MASTER_PORT": 23456}
    return os.environ | {f"PET_{name}": str(value) for name, value in given.items()}


SHOW = py("print(*(os.environ[name] for name in ('WORLD_SIZE', 'MASTER_ADDR', 'MASTER_PORT')))")


def test_two_launchers_with_only_kubeflows_variables_make_one_job():
    shown = [command("run", "--log-dir", "logs", *SHOW, env=kubeflow(node)).stdout for node in range(2)]
    assert sorted("".join(shown).splitlines()) == [f"[{rank}] 4 pod-0 23456" for rank in range(4)]
    assert len(open_logs("logs").result()) == 4
    assert open_logs("logs").result().outcome == "succeeded"


def test_flags_win_over_those_variables_and_a_launcher_inside_a_rank_ignores_them():
    assert command("run", "-n", 1, "--master-port", 7, *SHOW, env=kubeflow(1)).stdout == "[1] 2 pod-0 7\n"
    assert command("run", *SHOW, env=kubeflow(1) | {"TORCHELASTIC_RUN_ID": "x"}).stdout.startswith("[0] 1 127.")
    assert "PET_NNODES: " in command("run", *SHOW, env=kubeflow(1) | {"PET_NNODES": "1:4"}).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--slurm", "needs an allocation"),
        ("--srun x", "needs --slurm"),
        ("--slurm --hosts a", "cannot be used together"),
    ],
)
def test_slurm_is_refused_where_it_cannot_work(flags, words, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    done = command("run", *flags.split(), *py("pass"))
    assert words in done.stderr or (os.name == "nt" and "on Linux" in done.stderr)
    assert done.returncode == 2


def test_the_report_on_a_running_job_says_how_long_its_ranks_have_been_silent():
    with Job(py("RANK == 2 or out(f'step {RANK}\\n'); await_file('go')"), sinks=[LogDir("logs")]) as job:
        job.reconfigure(3)
        eventually(lambda: all(Path(f"logs/rank-{rank}.stdout.log").stat().st_size for rank in range(2)))
        for rank in range(2):
            os.utime(f"logs/rank-{rank}.stdout.log", (then := time.time() - 700 - rank, then))
        eventually(lambda: "rank 2: nothing printed in " in command("report", "logs").stdout)
        report = command("report", "logs").stdout
        Path("go").touch()
    assert re.search(r"\nranks 0-1: silent for 1\d min \d+ s, after: step 0\n", report), report


@pytest.mark.parametrize("folder", ["logs", "logs/{run}"])
def test_the_report_lists_earlier_runs_with_their_failed_attempts(folder):
    run(py("1 / 0"), sinks=[LogDir(folder)])
    run(py("pass"), sinks=[LogDir(folder)])
    report = command("report", "logs")
    earlier = report.stdout.partition("earlier runs, which --run ID shows:\n")[2].splitlines()
    assert earlier[0].endswith(": the job failed")
    assert earlier[1].endswith("rank 0 caused the failure: exit code 1: ZeroDivisionError: division by zero")
    assert report.returncode == 0


def test_stacks_says_why_a_job_has_none():
    with Job(py("touch('up'); await_file('go')"), sinks=[LogDir("logs")], env={"PATH": os.defpath}) as job:
        job.reconfigure(1)
        await_files("up")
        assert command("stacks", "logs").stdout.startswith("no stack of rank 0: ")
        Path("go").touch()
    done = command("stacks", "logs")
    assert "no launcher of this run is alive" in done.stderr
    assert done.returncode == 1


def test_stacks_says_which_launcher_does_not_answer():
    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("await_file('go')"))
        done = command("stacks", "--timeout", 0.3, "logs")
        Path("go").touch()
    assert "has not answered within 0.3 s" in done.stderr
    assert done.returncode == 1
