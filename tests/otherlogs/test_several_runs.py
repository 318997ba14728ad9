"""Logs that hold several steps, attempts or jobs. The last is judged, and a mixture is never judged with certainty."""

import itertools
import os
import random
import re

import pytest
from made_logs import GONE, report, summary, traceback

from support import command, unix_only

STEP_ENDS = "srun: launch/slurm: _step_signal: Terminating StepId=7.0\n"


def steps(count, prefix=""):
    return "".join(f"{prefix}step {step} of the training\n" for step in range(count))


def exited(task, how="Exited with exit code 1"):
    return f"srun: error: n1: task {task}: {how}\n"


def cancel(reason):
    return f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T05:00:00 DUE TO {reason} ***\n"


def raises(rank, error, label=""):
    return traceback(error, f"{label}[rank{rank}]: ")


def by_srun(guilty, error):
    other = 1 - guilty
    return raises(guilty, error, f"{guilty}: ") + exited(guilty) + raises(other, GONE, f"{other}: ") + exited(other)


def by_srun_that_kills(guilty, error):
    return raises(guilty, error, f"{guilty}: ") + exited(guilty) + STEP_ENDS + exited(1 - guilty, "Terminated")


def by_torchrun(guilty, error):
    return raises(guilty, error) + summary(guilty).replace("(pid: 10", f"(pid: {len(error)}0")


def by_mpirun(guilty, error):
    return f"{raises(guilty, error)}{raises(1 - guilty, GONE)}  Process name: [[1,1],{guilty}]\n  Exit code:    1\n"


@pytest.mark.parametrize("run", [by_srun, by_srun_that_kills, by_torchrun, by_mpirun])
@pytest.mark.parametrize("between", [0, 3, 500])
def test_of_two_failed_runs_the_last_is_judged(run, between):
    for first, last in itertools.product(range(2), repeat=2):
        text = report(log=run(first, "KeyError: 'old'") + steps(between) + run(last, "ValueError: bad label"))
        assert text.startswith(f"rank {last} "), text
        assert "bad label" in text
        assert "old" not in text
        assert "1 earlier one was left out" in text


def test_a_failed_step_of_one_task_does_not_hide_the_next_steps_culprit():
    text = report(log=exited(0) + steps(5) + exited(1, "Segmentation fault") + raises(0, GONE) + exited(0))
    assert text.startswith("rank 1 on n1 caused the failure: killed by SIGSEGV")


def test_an_earlier_steps_end_does_not_make_a_kill_a_stop():
    log = by_srun_that_kills(1, "KeyError: 'old'") + exited(1, "Killed") + STEP_ENDS + exited(0, "Terminated")
    text = report(log=log)
    assert text.startswith("rank 1 on n1 failed first: killed by SIGKILL")
    assert "rank 0: stopped by the launcher" in text


def test_two_different_faults_that_may_be_of_two_steps_give_no_certain_verdict():
    text = report(log=raises(0, "KeyError: 'old'") + exited(0) + steps(20) + exited(1, "Segmentation fault"))
    assert text.startswith("rank 0 on n1 is the likely cause")
    assert "rank 1 also failed: killed by SIGSEGV" in text
    assert "perhaps in different steps" in text


@pytest.mark.parametrize(("count", "verb"), [(20, "caused the failure"), (5000, "is the likely cause")])
def test_output_after_the_last_failure_is_pointed_out(count, verb):
    text = report(log=by_torchrun(1, "ValueError: bad label") + steps(count))
    assert text.startswith(f"rank 1 on n1 {verb}")
    assert "output went on after the last failure" in text


def test_much_tagged_output_after_mpiruns_end_is_another_run():
    log = by_mpirun(1, "ValueError: bad label") + steps(500, "[1,0]<stdout>:")
    assert report(log=log).startswith("no failure was found")


def test_a_batch_scripts_own_output_after_mpiruns_end_hides_no_failure():
    text = report(log=by_mpirun(1, "ValueError: bad label") + steps(500))
    assert "rank 1" in text.splitlines()[0]
    assert "ValueError: bad label" in text


def test_after_a_requeue_the_last_cancel_counts():
    text = report(log=by_srun(1, "KeyError: 'old'") + cancel("JOB REQUEUE") + steps(3) + cancel("TIME LIMIT"))
    assert text.startswith("Slurm ended the job: time limit")
    assert "old" not in text


@pytest.mark.parametrize(("how", "words"), [("Segmentation fault", "SIGSEGV"), ("Out Of Memory", "out of memory")])
def test_a_crash_after_a_cancel_is_shown(how, words):
    text = report(log=cancel("PREEMPTION") + exited(1, how))
    assert "in a later run, task 1 on n1 failed" in text
    assert words in text


def test_an_error_just_before_a_cancel_may_be_its_effect():
    error = raises(0, "RuntimeError: DataLoader worker (pid 5) is killed by signal: Terminated.")
    text = report(log=error + cancel("TIME LIMIT") + exited(0))
    assert "caused the failure" not in text
    assert "may be an effect of the end" in text


def test_an_error_that_may_have_been_caught_does_not_come_before_an_earlier_exit():
    text = report(log=traceback("OSError: cache miss", "0: ") + exited(1, "Segmentation fault") + exited(0))
    assert text.startswith("rank 1 on n1 failed first: killed by SIGSEGV")


def test_two_jobs_with_names_of_the_users_own_give_no_certain_verdict():
    text = report(monday=exited(1, "Segmentation fault") + raises(0, GONE), tuesday=cancel("TIME LIMIT"))
    assert "caused the failure" not in text
    assert "from different jobs" in text


def test_the_files_of_earlier_jobs_are_named():
    files = {"slurm-7.out": by_srun(0, "KeyError: 'old'"), "slurm-8.out": by_srun(1, "ValueError: bad label")}
    assert report(**files).endswith("1 earlier one was left out\n  not read: slurm-7.out")


def test_a_summary_that_is_cut_short_is_no_restart():
    log = raises(2, "ValueError: bad label") + summary(2, 0, 1).partition("Root Cause")[0]
    text = report(log=log)
    assert text.startswith("rank 2 ")
    assert "earlier" not in text


def test_a_task_that_spawns_ranks_is_not_called_a_rank():
    error = "torch.multiprocessing.spawn.ProcessExitedException: process 3 terminated with signal SIGSEGV"
    text = report(log=traceback(error, "1: ") + exited(1))
    assert "rank 1" not in text
    assert "task 1 on n1 failed" in text
    assert error in text


def test_a_summary_alone_does_not_point_to_its_only_host():
    assert "points to that host" not in report(log=summary(2, 0).replace("-15", "1"))


@unix_only("preexec_fn")
def test_a_closed_stdin_is_named():
    done = command("report", "-", preexec_fn=lambda: os.close(0))
    assert "Traceback" not in done.stderr
    assert "stdin" in done.stderr
    assert done.returncode == 2


def test_two_nodes_summaries_that_are_mixed_line_by_line_give_no_rank_anothers_code():
    victim = summary(0, 1).splitlines(keepends=True)
    guilty = summary(1, 0, offset=2).replace("code  : 1 ", "code  : -11 ").replace("pid: 1", "pid: 3")
    guilty = guilty.replace("00.1 7 ", "00.1 8 ").replace("code: 1)", "code: -11)").splitlines(keepends=True)
    for seed in range(200):
        turns = random.Random(seed).sample([0, 1] * len(victim), 2 * len(victim))
        sources = iter(victim), iter(guilty)
        text = report(log=raises(0, GONE) + "".join(next(sources[turn]) for turn in turns))
        assert not re.search(r"rank [012] .*(caused the failure|SIGSEGV)", text), f"{seed}: {text}"
        assert "SIGSEGV" in text, f"{seed}: {text}"
