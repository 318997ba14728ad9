"""`rankpump report` on other launchers' logs, in the shapes and states in which people keep them."""

import gzip
import json
import os
import random
import re
import subprocess
import time
import tracemalloc
from pathlib import Path

import pytest
from made_logs import GONE, report, summary, traceback

from rankpump._otherlogs.report import LogReport
from support import command, py

# torchrun blames rank 0, which was only the first to exit.
STEPS = "".join(f"step {step}\n" for step in range(40))
LOG = STEPS + traceback("ValueError: bad label", "[rank2]: ") + traceback(GONE, "[rank0]: ") + summary(0, 1, 2)
LABELLED = "".join(f"0: {line}\n" for line in LOG.splitlines()) + "srun: error: n1: task 0: Exited with exit code 1\n"


def each_line(text, change):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


STATES = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "a byte order mark": lambda text: "\ufeff" + text,
    "colours": lambda text: each_line(text, lambda line: f"\x1b[1;31m{line[:5]}\x1b[0m{line[5:]}"),
    "progress bars": lambda text: text.replace("[rank2]: Trace", "\r 10%|#  | 1/9\r 20%|## | 2/9[rank2]: Trace"),
    "ISO times": lambda text: each_line(text, lambda line: f"2027-01-01T05:00:00.1234567Z {line}"),
    "times from ts": lambda text: each_line(text, lambda line: f"Jan 01 05:00:00 {line}"),
    "times in brackets": lambda text: each_line(text, lambda line: f"[2027-01-01 05:00:00] {line}"),
    "Latin-1": lambda text: text.replace("step ", "\xe9tape ").encode("latin-1"),
    "a hole of NULs": lambda text: text.replace("step 3\n", "\0" * 5000),
    "a cut first line": lambda text: text[5:],
    "a cut last line": lambda text: text[:-5],
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("log", [LOG, LABELLED], ids=["torchrun", "srun"])
def test_the_state_of_a_log_does_not_change_the_verdict(log, state):
    text = report(log=STATES[state](log))
    assert text.startswith("rank 2 on n1 caused the failure"), text
    assert re.search(r"ValueError: bad label\n  \(at log:4[34]\)\nrank 0 then lost its connection", text), text


def test_a_compressed_log_and_stdin_give_the_same_and_nothing_is_written():
    Path("log.gz").write_bytes(gzip.compress(LOG.encode()))
    packed, piped = command("report", "log.gz"), command("report", "-", input=LOG)
    assert packed.stdout.startswith("rank 2 on n1 caused the failure")
    assert (piped.stdout, piped.returncode) == (packed.stdout.replace("log.gz:", "stdin:"), 1)
    assert os.listdir() == ["log.gz"]


def test_json_has_the_fields_of_a_result():
    result = json.loads(command("report", "--json", "-", input=LOG).stdout)
    assert (result["outcome"], result["culprit"]) == ("failed", 2)
    assert [rank["returncode"] for rank in result["ranks"]] == [1, -15, -15]


def test_a_log_with_no_failure_is_never_called_a_success():
    done = command("report", "-", input=STEPS)
    assert (done.stdout, done.returncode) == ("no failure was found\n", 1)
    assert json.loads(command("report", "--json", "-", input=STEPS).stdout)["outcome"] != "succeeded"


def test_no_control_sequence_reaches_the_terminal():
    nasty = "\x1b]0;title\x07\x1b[2J\x9b1m\x08\x1bc"
    log = LOG.replace("bad label", f"bad{nasty} label").replace(": n1", f": n1{nasty}")
    for flags in [], ["--json"]:
        done = command("report", *flags, "-", input=log)
        assert "label" in done.stdout
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (random.Random(1).randbytes(999), "is binary"),
        (None, "cannot read the log ("),
    ],
    ids=["empty", "blank", "binary", "missing"],
)
def test_a_file_that_is_no_log_is_named(content, words):
    if content is not None:
        Path("night.out").write_bytes(content)
    done = command("report", "night.out")
    assert (done.returncode, done.stdout) == (2, "")
    assert "night.out" in done.stderr
    assert words in done.stderr


def test_a_damaged_gz_is_named():
    Path("log.gz").write_text(LOG)
    assert re.search(r"cannot read the log.*log\.gz|log\.gz.*cannot read the log", command("report", "log.gz").stderr)


def test_of_several_runs_the_last_is_judged():
    second = traceback("KeyError: 'lr'", "[rank1]: ") + summary(1, 0, 2)
    text = report(log=LOG + STEPS + second)
    assert text.startswith("rank 1 on n1 caused the failure: exit code 1")
    assert "bad label" not in text
    assert re.search(r"this is the last run: 1 earlier one was left out\n  the previous run ends at log:\d+$", text)


def test_ranks_that_cannot_be_told_apart_get_the_first_real_error():
    text = report(log=traceback(GONE) + traceback("ValueError: bad label") + traceback(GONE))
    assert text.startswith("the log does not say which rank printed which error; the first that is not about")
    assert "ValueError: bad label\n  (at log:8)" in text


def test_slurms_time_limit_blames_no_rank():
    cancel = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T05:00:00 DUE TO TIME LIMIT ***\n"
    text = report(log=STEPS + cancel + traceback(GONE, "[rank1]: ") + "srun: error: n1: tasks 0-1: Terminated\n")
    assert text.startswith("Slurm ended the job: time limit (at log:41)")
    assert "cause" not in text


def test_slurms_memory_limit_is_the_cause():
    kill = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nsrun: error: n2: task 1: Out Of Memory\n"
    text = report(log=traceback(GONE, "0: ") + kill + "srun: error: n1: task 0: Exited with exit code 1\n")
    assert text.startswith("rank 1 on n2 caused the failure: killed by SIGKILL\n  Slurm says that the job ran out of")


def test_of_submitits_folder_the_last_job_is_judged_and_no_pickle_is_opened():
    os.mkdir("logs")
    errors = {"9_0": "KeyError: 'old'", "10_0": GONE, "10_1": "ValueError: bad label"}
    for name, error in errors.items():
        Path(f"logs/{name}_log.err").write_text(traceback(error))
    os.mkdir("logs/10_1_result.pkl")  # opening it would fail
    text = command("report", "logs").stdout
    assert text.startswith("rank 1 ")
    assert f"bad label\n  (at {os.path.join('logs', '10_1_log.err')}:4)" in text


def test_of_torchruns_folder_the_last_attempt_is_judged():
    for attempt, guilty in enumerate([0, 1]):
        for local in range(2):
            os.makedirs(folder := f"logs/none_ab/attempt_{attempt}/{local}")
            Path(folder, "stderr.log").write_text(traceback("ValueError: bad label" if local == guilty else GONE))
    text = command("report", "logs").stdout
    assert text.startswith("rank 1 ")
    assert "1 earlier one was left out" in text


def test_a_folder_with_no_logs_is_named():
    os.mkdir("photos")
    assert "photos has no logs of a known kind" in command("report", "photos").stderr


def test_an_error_long_before_the_end_is_found_in_bounded_memory():
    with open("log", "w") as log:
        log.write(traceback("ValueError: bad label", "[rank2]: "))
        log.writelines(f"{'waiting ' * 500}\n" for _ in range(25_000))
        log.write(traceback(GONE, "[rank0]: ") + summary(0, 1, 2))
    tracemalloc.start()
    text, peak = report("log"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text.startswith("rank 2 on n1 caused the failure")
    assert peak < 80 << 20


PIECES = [
    *re.split(r"(?<=[\n:(])", LOG[len(STEPS) :] + LABELLED[-60:]),
    *["\n", "\n", "\r", " ", "0", "999999", "-", "[", "(", "\x1b[", "\x1b]", "\xff", "0: ", "n1: ", "[1] ", "tasks "],
    *["[default1]:", "[1,2]<stderr>:", "[pod/a/b] ", "(Worker_TP1 pid=3) ", "05:00:00 ", "Fatal Python error: "],
    *["*** JOB 7 ON n1 CANCELLED AT 0", "Process name: [[1,1],2]", "Exit code:    3", "exits with return code = -9"],
    *["srun: error: n: tasks 0-999999: Killed\n", "terminate called after throwing an instance of 'x'\n"],
]


def outcome_of(data):
    Path("log").write_bytes(data)
    try:
        return LogReport(["log"]).text()
    except ValueError as refusal:
        return re.fullmatch(r"log is (empty|binary, .*)", str(refusal))[0]


@pytest.mark.parametrize("seed", range(4))
def test_any_bytes_get_a_report_or_a_refusal(seed):
    chance = random.Random(seed)
    for _ in range(100):
        pieces = chance.choices(chance.sample(PIECES[:-2], 20), k=chance.randrange(300))
        data = bytearray("".join(pieces).encode("latin-1") + chance.choice([LOG, LABELLED, ""]).encode())
        for _ in range(chance.choice([0, 0, 3, 30]) if data else 0):
            data[chance.randrange(len(data))] = chance.randrange(256)
        assert "succeeded" not in outcome_of(data)


@pytest.mark.long
def test_no_repeated_piece_takes_more_than_linear_time():
    """In quadratic time, any of these would take many minutes."""
    chance = random.Random(0)
    for piece in [*dict.fromkeys(PIECES), *("".join(chance.sample(PIECES, 3)) for _ in range(30))]:
        began = time.process_time()
        assert outcome_of((piece * (300_000 // max(1, len(piece)))).encode("latin-1"))
        assert time.process_time() - began < 20, piece


def test_a_crash_with_no_traceback_shows_the_lines_before_it():
    cancel = "error: *** STEP 7.0 ON n1 CANCELLED AT 2027-01-01T05:00:00 DUE TO TASK FAILURE ***\n"
    text = report(log=f"{STEPS}the GPU fell off\nsrun: error: n1: task 1: Aborted\n{cancel}")
    assert text.startswith("rank 1 on n1 is the likely cause: killed by SIGABRT")
    assert "  step 39\n  the GPU fell off" in text
    assert "Slurm ended" not in text


def test_an_error_without_a_prefix_ends_at_sruns_line():
    exits = "srun: error: n1: tasks 0-1: Exited with exit code 1\n"
    assert "bad label\n  (at log:4)" in report(log=f"{traceback('ValueError: bad label')}{exits}next\n")


def test_deepspeeds_runs_are_told_apart():
    def run(error):
        return traceback(error, "[rank0]: ") + "[launch.py:322] ['train.py'] exits with return code = 1\n"

    text = report(log=run("KeyError: 'old'") + run("ValueError: bad label"))
    assert "bad label" in text
    assert "old" not in text


# What must not be claimed:

RESTARTED = traceback("ValueError: flaky", "[default1]:") + summary(1).partition("Traceback")[0]
PREEMPTED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T05:00:00 DUE TO PREEMPTION ***\n"
EXITED = "srun: error: n1: task 1: Exited with exit code 1\n"


@pytest.mark.parametrize(
    "log",
    [
        RESTARTED + "[default0]:done\n[default1]:done\n",
        "0: step\n1: CUDA out of memory, retrying with a smaller batch\n1: done\n",
        traceback("FileNotFoundError: last.pt", "1: ") + "1: step\n" * 5,
        traceback("FileNotFoundError: last.pt") + STEPS,
    ],
    ids=["restarted", "a warning", "caught", "caught with no prefix"],
)
def test_a_job_that_went_on_is_not_called_failed(log):
    assert report(log=log).startswith("no failure was found")
    assert json.loads(command("report", "--json", "log").stdout)["outcome"] == "unknown"


def test_no_cut_makes_a_victim_the_cause():
    log = each_line(traceback(GONE, "[rank0]: ") + traceback("ValueError: bad label", "[rank2]: "), str) + summary(
        0, 1, 2
    )
    for end in range(1, len(log)):
        assert not re.search("rank [01] .*caused the failure", report(log=log[:end])), log[:end]


def test_with_two_nodes_and_no_summary_a_local_rank_is_not_taken_for_a_global_one():
    first_line = summary(0).partition("Traceback")[0]
    stopping = "0: W0101 05:00:00.1 7 torch/distributed/elastic/api.py:8] Sending process 5 closing signal SIGTERM\n"
    assert "(local rank 0 of task 1)" in report(log=f"1: {first_line}{stopping}")


def test_an_error_with_no_prefix_is_given_to_a_rank_only_if_it_is_near_the_exit_and_never_for_certain():
    assert report(log=traceback("KeyError: 'lr'") + summary(1, 0)).startswith("rank 1 on n1 is the likely cause")
    text = report(log=f"{traceback('FileNotFoundError: caught')}{STEPS}the loss is NaN\n{summary(1, 0)}")
    assert "the loss is NaN" in text
    assert "caught" not in text


def test_runs_are_told_apart_in_a_pair_of_files_in_either_order():
    Path("job.out").write_text("[default1]:step\n" * 50)
    Path("job.err").write_text(
        RESTARTED + traceback("KeyError: 'lr'", "[default0]:") + summary(0, 1).replace("(pid: 10", "(pid: 20")
    )
    text = report("job.out", "job.err")
    assert text == report("job.err", "job.out")
    assert text.startswith("rank 0 on n1 caused the failure")
    assert "flaky" not in text


def test_two_jobs_logs_give_no_certain_verdict():
    log = traceback("ValueError: bad label", "1: ") + EXITED
    assert "not certain: these files seem to be from different jobs" in report(monday=log, tuesday=log)


def test_a_job_arrays_tasks_are_refused():
    for task in range(2):
        Path(f"slurm-7_{task}.out").write_text(LOG)
    assert "several tasks of job array 7" in command("report", ".").stderr


def test_an_error_after_a_preemption_is_shown():
    text = report(log="1: step\n" + PREEMPTED + traceback("ValueError: bad label", "1: ") + EXITED)
    assert text.startswith("Slurm ended the job: preemption")
    assert "bad label" in text


def test_one_nodes_cancel_does_not_hide_anothers_crash():
    cancelled = traceback(GONE, "0: ") + PREEMPTED.replace(" DUE TO PREEMPTION", "").replace("JOB 7", "STEP 7.0")
    assert report(first=cancelled, second="srun: error: n2: task 1: Killed\n").startswith("rank 1 on n2 caused the")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("srun: error: n1: task 0: User defined signal 1", "killed by SIGUSR1"),
        ("srun: error: Node failure on n3", "Slurm ended the job: node failure on n3"),
        ("job.sh: line 9: 1234 Killed    python train.py", "also says (at log:1): job.sh: line 9: 1234 Killed"),
        ("job.sh: line 9: torchrun: command not found", "torchrun: command not found"),
        ("slurmstepd-n1: error: couldn't chdir to `/a'", "couldn't chdir"),
        ("srun: error: Unable to create step for job 7", "Unable to create step"),
        ("W0101 05:00:00.1 7 api.py:7] Received 2 death signal", "torchrun was stopped from outside, by SIGINT"),
    ],
)
def test_a_failure_in_one_line_is_found(log, words):
    assert words in report(log=log)


def test_the_stdout_that_torchrun_flushes_at_its_exit_is_no_later_run():
    log = traceback("ValueError: bad label", "[default1]:") + summary(1, 0) + "[default1]:step\n" * 500
    text = report(log=log)
    assert text.startswith("rank 1 on n1 caused the failure: exit code 1")
    assert "bad label" in text


def test_the_commands_own_output_gives_its_verdict():
    rank = py("assert RANK == 0, 'bad label'; hang()")
    output = command("run", "-n", 2, *rank, stderr=subprocess.STDOUT).stdout
    assert report(log=output).startswith("rank 1 caused the failure: exit code 1")


def mpich_banner(code, how):
    return f"""
{"=" * 83}
=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES
=   PID 9374 RUNNING AT n2
=   EXIT CODE: {code}
=   CLEANING UP REMAINING PROCESSES
=   YOU CAN IGNORE THE BELOW CLEANUP MESSAGES
{"=" * 83}
YOUR APPLICATION TERMINATED WITH THE EXIT STRING: {how} (signal {code})
This typically refers to a problem with your application.
Please see the FAQ page for debugging suggestions
"""


def test_the_signal_in_mpichs_banner_is_quoted():
    finding, quote = report(log="step 1\n" + mpich_banner(11, "Segmentation fault")).split("\n")
    assert finding == "no rank is known to have failed"
    assert quote.endswith(
        "(at log:10): YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Segmentation fault (signal 11)"
    )


def test_mpichs_banner_is_no_part_of_the_error_before_it():
    text = report(log="[0] step 1\n" + traceback("ValueError: bad shard", "[1] ") + mpich_banner(9, "Killed"))
    assert text.startswith("rank 1 is the likely cause")
    assert "  ValueError: bad shard\n  (at log:" in report(
        log=traceback("ValueError: bad shard") + mpich_banner(9, "Killed")
    )


def test_a_rank_with_no_exit_before_a_cancel_is_not_said_to_have_been_stopped():
    text = report(log="0: done\n" + traceback("ValueError: bad label", "1: ") + EXITED + PREEMPTED)
    assert "rank 0: output ended, exit unknown" in text


def test_a_lost_peer_is_quoted_if_no_other_error_is_known():
    text = report(log=traceback(GONE) * 2 + "srun: error: n1: tasks 0-1: Exited with exit code 1\n")
    assert "Connection closed by peer" in text


def test_labelled_tasks_are_not_advised_to_use_labels():
    text = report(log=each_line(traceback("KeyError: 'lr'") * 2 + summary(0, 1).replace("-15", "1"), "0: {}".format))
    assert "--tee 3" in text
    assert "--label" not in text


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_lines_that_are_in_torchruns_folder_and_in_its_output_are_quoted_once(ending):
    os.makedirs("logs/none_ab/attempt_0/1")
    Path("logs/none_ab/attempt_0/1/stdout.log").write_bytes(b"loading shard 7" + ending)
    text = report("logs", log="[default1]:loading shard 7\n" + summary(1, 0).replace("code  : 1 ", "code  : -11 "))
    assert text.startswith("rank 1 on n1 failed first: killed by SIGSEGV")
    assert text.count("loading shard 7") == 1
