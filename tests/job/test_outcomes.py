"""Every account of how a job has ended agrees with every other, and with what happened."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rankpump import Job, LogDir, Pump, RankError, open_logs, run
from rankpump._cli.dispatch import dispatch
from rankpump._util.clock import CLOCK
from support import RANKPUMP, await_files, both_engines, command, eventually, py, started, unix_only

pytestmark = both_engines

FOLDERS = (f"logs{number}" for number in itertools.count())
CODES = st.sampled_from([0, 0, 0, 1, 7, 42])


def check_folder(folder, outcome, code):
    stored = json.loads(Path(folder, "result.json").read_text())
    assert stored["outcome"] == outcome
    assert stored["returncode"] == code
    check_result(open_logs(folder).result(), outcome, code)
    assert (dispatch(["report", folder]) == 0) == (outcome == "succeeded")


def check_result(result, outcome, code):
    assert result.outcome == outcome
    assert result.returncode == code
    with contextlib.nullcontext() if code == 0 else pytest.raises(RankError):
        result.check()


@unix_only("sh")
@settings(max_examples=40)
@given(st.lists(st.tuples(CODES | st.sampled_from(["stopped", "unknown"]), st.booleans()), min_size=1, max_size=4))
@example([(7, True)])
@example([("unknown", True), (0, False)])
def test_a_pump_of_ranks_that_exit_are_stopped_or_are_forgotten(ranks):
    with Pump(LogDir(folder := next(FOLDERS), "{rank}-{label}.{stream}")) as pump:
        for number, (fate, is_forgotten) in enumerate(ranks):
            if fate == "unknown":
                read_end, write_end = os.pipe()
                os.close(write_end)
                rank = pump.add_pipes(read_end, rank=number)
            else:
                rank = pump.spawn(["sleep", "100"] if fate == "stopped" else ["sh", "-c", f"exit {fate}"], rank=number)
            rank.stop() if fate == "stopped" else rank.wait()
            if is_forgotten:
                rank.forget()
        result = pump.wait()
    fates = [fate for fate, _ in ranks]
    if failures := [fate for fate in fates if isinstance(fate, int) and fate]:
        assert result.returncode in failures
        expected = "failed", result.returncode
    else:
        expected = ("unknown", None) if "unknown" in fates else ("stopped" if "stopped" in fates else "succeeded", 0)
    check_result(result, *expected)
    check_folder(folder, *expected)


@unix_only("sh")
@settings(max_examples=12)
@given(
    failures=st.lists(st.sampled_from([1, 7]), max_size=2),
    restarts=st.integers(0, 2),
    ending=st.sampled_from(["exit", "timeout", "SIGTERM", "stop"]),
    is_command=st.booleans(),
)
@example([7], 1, "exit", True)
@example([1, 7], 1, "exit", True)
@example([], 0, "timeout", True)
@example([], 0, "timeout", False)
@example([1], 1, "SIGTERM", True)
@example([1], 1, "stop", False)
def test_a_job_that_fails_restarts_and_then_ends_somehow(failures, restarts, ending, is_command):
    """Rank 1 fails once with each code. A rank that is stopped exits with 0, which must not look like success."""
    folder, is_exhausted = next(FOLDERS), len(failures) > restarts
    ending = "exit" if is_exhausted else {"stop": "SIGTERM"}.get(ending, ending) if is_command else ending
    ending = "stop" if ending == "SIGTERM" and not is_command else ending
    cases = "".join(f"1-{attempt}) exit {code};; " for attempt, code in enumerate(failures))
    last = (
        ""
        if ending == "exit"
        else f"[ $RANKPUMP_ATTEMPT != {len(failures)} ] || touch {folder}.$RANK; sleep 100 & wait"
    )
    args = ["sh", "-c", f"trap 'exit 0' TERM; case $RANK-$RANKPUMP_ATTEMPT in {cases}esac; {last}"]
    endings = {
        "exit": ("succeeded", 0),
        "timeout": ("timed out", 124),
        "SIGTERM": ("stopped", 143),
        "stop": ("stopped", 0),
    }
    expected = ("failed", failures[restarts]) if is_exhausted else endings[ending]
    if is_command:
        timeout = (3 if failures else 0.2) if ending == "timeout" else "inf"
        flags = ["-n", "2", f"--max-restarts={restarts}", f"--timeout={timeout}", "--log-dir", folder]
        with started([*RANKPUMP, "run", *flags, *args]) as launcher:
            if ending == "SIGTERM":
                await_files(f"{folder}.0", f"{folder}.1")
                launcher.terminate()
            assert launcher.wait() == expected[1]
    else:
        with Job(args, max_restarts=restarts, timeout=1000, sinks=[LogDir(folder)]) as job:
            job.reconfigure(2)
            if ending != "exit":
                await_files(f"{folder}.0", f"{folder}.1")
                job.stop() if ending == "stop" else CLOCK.jump(1000)
            check_result(job.wait(), *expected)
    check_folder(folder, *expected)


def test_a_stop_during_a_restart_leaves_a_result():
    with Job(py("os._exit(3)"), max_restarts=1, restart_delay=1000, sinks=[]) as job:
        job.reconfigure(1)
        eventually(lambda: not job.is_initialized)
        job.stop()
        assert job.wait().returncode == 3


def test_an_unknown_outcome_says_how_to_give_the_code():
    with started(py("os._exit(7)"), stderr=None) as process, Pump() as pump:
        pump.add_pipes(process.stdout)
    with pytest.raises(RankError, match="finish"):
        pump.snapshot().check()


def test_an_exception_of_the_launcher_is_no_success():
    with pytest.raises(ZeroDivisionError), Pump(LogDir("logs")) as pump:
        pump.spawn(py("pass")).wait()
        raise ZeroDivisionError
    check_folder("logs", "failed", 1)


def test_the_status_is_the_culprits_and_not_that_of_a_victim_who_exits_first():
    program = py("""
        if RANK == 0: touch('lost'); raise RuntimeError('[gloo/transport/tcp/pair.cc:534] Connection closed by peer')
        await_file('lost'); time.sleep(0.5); err('ValueError: bad batch\\n'); os._exit(42)
    """)
    assert command("run", "-n", 2, "--log-dir", "logs", *program).returncode == 42
    check_folder("logs", "failed", 42)


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["--hostfile", "missing"], id="no host file"),
        pytest.param(["-n", "gpu", "--env", "CUDA_VISIBLE_DEVICES="], id="no GPU"),
        pytest.param(["--stdin", "5"], id="no such rank"),
        pytest.param(["--json", "logs"], id="another sink"),
        pytest.param(["--fold", "--group"], id="flags that clash"),
        pytest.param(["-n", "many"], id="a bad value"),
        pytest.param(["--no-such-flag"], id="a bad flag"),
    ],
)
def test_a_rerun_that_cannot_start_does_not_leave_the_folder_saying_succeeded(flags):
    run(py("pass"), sinks=[LogDir("logs")])
    assert command("run", *flags, "--log-dir", "logs", *py("pass")).returncode == 2
    check_folder("logs", "failed", 2)


def test_a_refused_run_of_the_library_marks_the_folder_and_leaves_the_sink_usable():
    run(py("pass"), sinks=[LogDir("logs")])
    with pytest.raises((FileNotFoundError, NotImplementedError)):
        run(py("pass"), hostfile="missing", sinks=[logs := LogDir("logs")])
    check_folder("logs", "failed", 2)
    run(py("pass"), sinks=[logs])
    check_folder("logs", "succeeded", 0)


@unix_only("link that any user may make")
@pytest.mark.parametrize("flags", [["--hostfile", "missing"], ["--no-such-flag"]])
def test_a_refused_run_becomes_the_latest(flags):
    run(py("pass"), sinks=[LogDir("logs/job-{run}")])
    assert command("run", *flags, "--log-dir", "logs/job-{run}", *py("pass")).returncode == 2
    check_folder("logs/latest", "failed", 2)


def test_a_programs_own_log_dir_flag_is_not_taken_for_ours():
    assert command("run", "--no-such-flag", "train.py", "--log-dir", "board").returncode == 2
    assert not os.path.exists("board")


@pytest.mark.parametrize("way", ["nested", "standalone"])
def test_a_job_does_not_take_another_jobs_master(way, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "1234")
    monkeypatch.setenv("MASTER_ADDR", "elsewhere")
    inner = [*RANKPUMP, "run", "--prefix=", *["--standalone"] * (way == "standalone")]
    inner += py("out(os.environ['MASTER_ADDR'] + ' ' + os.environ['MASTER_PORT'])")
    address, port = subprocess.check_output([*[*RANKPUMP, "run", "--prefix="] * (way == "nested"), *inner]).split()
    assert address == b"127.0.0.1"
    assert port != b"1234"
