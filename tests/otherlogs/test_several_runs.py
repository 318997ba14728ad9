"""Logs that hold several steps, attempts or jobs. The last is judged, and a mixture is never judged with certainty."""

import itertools
import os
import random
import re
from pathlib import Path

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
    assert "no exit of that rank before the job was cancelled" in text


def test_an_error_that_a_rank_outlived_does_not_come_before_anothers_exit():
    caught = traceback("OSError: cache miss", "0: ") + steps(50, "0: ")
    text = report(log=caught + exited(1, "Segmentation fault") + exited(0))
    assert re.match("rank 1 on n1 [a-z ]+: killed by SIGSEGV", text)


def test_two_jobs_with_names_of_the_users_own_give_no_certain_verdict():
    text = report(monday=exited(1, "Segmentation fault") + raises(0, GONE), tuesday=cancel("TIME LIMIT"))
    assert "caused the failure" not in text
    assert "from different jobs" in text


def test_the_files_of_earlier_jobs_are_named():
    files = {"slurm-7.out": by_srun(0, "KeyError: 'old'"), "slurm-8.out": by_srun(1, "ValueError: bad label")}
    assert report(**files).endswith("1 earlier one was left out\n  the files of earlier runs: slurm-7.out")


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


def test_the_first_to_fail_is_blamed_although_it_is_the_last_to_exit():
    first, second = traceback("ValueError: bad label", "0: "), traceback("KeyError: 'reply'", "1: ")
    text = report(log=first + second + exited(1) + exited(0))
    assert text.startswith("rank 0 on n1 is the likely cause")


def test_output_that_was_on_its_way_when_a_task_crashed_is_no_later_run():
    text = report(log=steps(9, "1: ") + exited(1, "Segmentation fault") + steps(900, "1: ") + exited(0))
    assert text.startswith("rank 1 on n1 failed first: killed by SIGSEGV")
    assert "earlier" not in text


def test_much_output_after_a_tasks_error_and_exit_is_a_later_run():
    text = report(log=by_srun(1, "KeyError: 'old'") + steps(900, "1: "))
    assert text.startswith("no failure was found")
    assert "1 earlier one was left out" in text


def test_an_error_that_comes_after_the_report_of_its_exit_is_certain():
    assert report(log=exited(1) + raises(1, "ValueError: bad label", "1: ")).startswith("rank 1 on n1 caused")


def test_output_between_two_exits_of_the_last_step_does_not_part_them():
    last = raises(0, "ValueError: bad label", "0: ") + exited(0) + steps(50, "1: ") + raises(1, GONE, "1: ") + exited(1)
    text = report(log=by_srun(0, "KeyError: 'old'") + last)
    assert text.startswith("rank 0 on n1 caused the failure")
    assert "1 earlier one was left out" in text


@pytest.mark.parametrize("order", [1, -1])
def test_pods_whose_logs_follow_each_other_are_one_run(order):
    start = "W0101 05:00:00.1 7 run.py:7] Setting OMP_NUM_THREADS environment variable for each process to be 1\n"
    pods = [start + raises(1, "ValueError: bad label") + summary(1, 0), start + raises(2, GONE) + summary(0, offset=2)]
    pods = [[f"[pod/job-{pod}/main] {line}" for line in log.splitlines(keepends=True)] for pod, log in enumerate(pods)]
    text = report(log="".join(itertools.chain(*pods[::order])))
    assert text.startswith("rank 1 on n1 caused the failure")
    assert "earlier" not in text


def test_the_end_of_one_nodes_summary_does_not_hide_the_rest_of_anothers():
    before, heading, rest = summary(1, 0, offset=2).replace("pid: 1", "pid: 3").partition("first observed failure):\n")
    text = report(log=raises(0, GONE) + before + heading + summary(0, 1) + rest.replace("code  : 1 ", "code  : -11 "))
    assert text.startswith("rank 3 on n1 caused the failure: killed by SIGSEGV"), text


def test_two_faults_in_one_summary_are_of_one_step():
    log = raises(1, "ValueError: bad label") + raises(0, "KeyError: 'lr'") + summary(1, 0).replace("-15", "1")
    assert "different steps" not in report(log=log)


def test_a_batch_scripts_own_output_after_labelled_tasks_raises_no_doubt():
    text = report(log=by_srun(1, "ValueError: bad label") + steps(900))
    assert text.startswith("rank 1 on n1 caused the failure")
    assert "output went on" not in text


def torchrun_folder(name, stderr, written_at):
    """Makes the folder of one run on one node, in which local rank 1 has printed this."""
    Path(f"logs/{name}/attempt_0/1").mkdir(parents=True)
    Path(f"logs/{name}/attempt_0/1/stderr.log").write_text(stderr)
    for path in Path(f"logs/{name}").rglob("*"):
        os.utime(path, (written_at, written_at))


def test_a_folder_of_torchruns_that_ended_before_the_newest_began_is_left_out():
    torchrun_folder("none_zz", raises(1, "ValueError: old"), written_at=1e9)
    torchrun_folder("none_aa", raises(1, "KeyError: 'new'"), written_at=1e9 + 60)
    text = report("logs", log=summary(1, 0))
    assert text.startswith("rank 1 on n1 caused the failure"), text
    assert "KeyError: 'new'" in text
    assert "1 earlier one was left out" in text


@pytest.mark.parametrize("output", [{}, {"log": summary(1, 0)}], ids=["alone", "with the summary"])
@pytest.mark.parametrize("second", ["step 1\n", raises(1, "KeyError: 'new'")], ids=["good", "failed"])
def test_copied_folders_of_torchruns_may_be_several_runs(second, output):
    torchrun_folder("none_aa", raises(1, "ValueError: old"), written_at=1e9)
    torchrun_folder("none_zz", second, written_at=1e9)
    text = report("logs", **output)
    assert "caused the failure" not in text
    assert "2 folders were read as the nodes of one run" in text
    assert "name only one, such as logs/none_zz/" in text


def test_rank_numbers_that_the_log_does_not_give_are_named_as_made_up():
    torchrun_folder("none_aa", raises(1, "ValueError: bad label"), written_at=1e9)
    torchrun_folder("none_zz", "step 1\n", written_at=1e9)
    assert "rankpump has numbered rank 2 itself" in report("logs")
