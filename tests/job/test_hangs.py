"""Hangs and stacks without py-spy. tests/frameworks has them with it."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Job, RankError, run
from support import (
    RANKPUMP,
    SLOW,
    Gate,
    await_files,
    await_pause,
    both_engines,
    command,
    eventually,
    linux_only,
    py,
    started,
    unix_only,
)

pytestmark = both_engines

# Rank 0 prints until all are in place, so that a slow start is not taken for the hang.
TRAIN = """\
import os, sys, time
rank = int(os.environ["RANK"])
def arrive():
    open(f"up{rank}", "w").close()
    while rank == 0 and not all(os.path.exists(f"up{other}") for other in range(3)): print("."); time.sleep(0.02)
def load_batch():
    time.sleep(100)
def all_reduce():
    time.sleep(100)
arrive()
load_batch() if rank == 1 else all_reduce()
"""
HANG_TIMEOUT = 1.0


@pytest.fixture(autouse=True)
def _no_py_spy_on_the_path(monkeypatch):
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "py-spy").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))


@pytest.fixture
def train():
    Path("train.py").write_text(TRAIN)
    return [sys.executable, "-S", "train.py"]


@linux_only
@pytest.mark.parametrize("merge_stderr", [False, True])
def test_a_hang_under_a_shell_names_the_stuck_rank_and_leaves_no_core(train, merge_stderr):
    wrapped = ["sh", "-c", f"ulimit -c $(ulimit -H -c); {shlex.join(train)}; touch next; exit $?"]
    result = run(wrapped, 3, sinks=[], hang_timeout=HANG_TIMEOUT, merge_stderr=merge_stderr)
    place = f"{os.path.abspath('train.py')}:7 in load_batch"
    assert result.report().splitlines()[:2] == [
        "the job hung: no rank printed for 1 s",
        f"rank 1 is the likely cause: it was stuck at {place}",
    ]
    assert "ranks 0,2 at " in result.report()
    assert result.timed_out is True
    assert result.culprit.rank == 1
    assert result.culprit.error is None
    assert result[1].stack.endswith(
        f'> File "{os.path.abspath("train.py")}", line 7, in load_batch\n    time.sleep(100)'
    )
    assert list(Path().glob("core*")) == []
    assert os.path.exists("next") is False
    with pytest.raises(RankError, match=r"^the job hung"):
        result.check()


def test_a_hang_gives_status_124(train):
    done = command("run", "-n", 3, "--hang-timeout", HANG_TIMEOUT, *train)
    assert done.returncode == 124
    assert "rankpump: the job hung: no rank printed for 1 s" in done.stderr


@pytest.mark.parametrize("ready", [None, "READY"], ids=["running", "not yet ready"])
def test_a_hang_uses_a_restart(caplog, ready):
    attempts = []

    def program(rank):
        attempts.append(rank)
        return py("out('READY\\n')") if attempts[1:] else py("hang()")

    result = run(program, sinks=[], hang_timeout=3 * SLOW, max_restarts=1, ready=ready)
    assert result.returncode == 0
    assert result.timed_out is False
    assert len(attempts) == 2
    assert "the job hung" in caplog.text


def test_a_hang_before_the_marker_fails_a_reconfigure():
    with Job(py("hang()"), sinks=[], hang_timeout=0.2, ready="READY") as job:
        with pytest.raises(TimeoutError, match=r"^the job hung"):
            job.reconfigure(2)


def test_one_rank_that_prints_keeps_a_job_from_being_hung():
    program = py(f"""
        for _ in range(0 if RANK else {200 * SLOW}): out('.'); time.sleep(0.02)
        await_file('done') if RANK else touch('done')
    """)
    assert not run(program, 2, sinks=[], hang_timeout=3 * SLOW).timed_out


def test_ranks_that_a_slow_sink_has_paused_are_not_hung():
    sink = Callback(gate := Gate(), raw=True, overflow="block")
    with Job(py("numbered(200_000)"), sinks=[sink], hang_timeout=2 * SLOW) as job:
        job.reconfigure(1)
        await_pause(job)
        eventually(lambda: job._parts.table.attempt.ranks[0].evidence().stdout.idle > 2 * SLOW + 1)
        gate.open()
        assert not job.wait().timed_out


@linux_only
def test_a_plain_timeout_sends_no_abort_and_says_what_to_install(clock):
    program = py("import signal; signal.signal(15, lambda *_: (out('saved'), os._exit(0))); touch('up'); hang()")
    with Job(program, sinks=[capture := Capture()], timeout=1000) as job:
        job.reconfigure(1)
        await_files("up")
        clock.jump(1000)
        result = job.wait()
    assert capture.stdout(0) == b"saved"
    assert capture.stderr(0) == b""
    assert result[0].stack is None
    assert "py-spy is not installed: pip install py-spy" in result.report()


@linux_only
def test_a_rank_without_a_fault_handler_or_without_python_is_not_aborted(train):
    def program(rank):
        return ["sh", "-c", "touch up2; sleep 100"] if rank == 2 else train

    result = run(program, 3, sinks=[], hang_timeout=HANG_TIMEOUT, env={"PYTHONFAULTHANDLER": ""})
    assert [rank.returncode for rank in result] == [-signal.SIGTERM] * 3
    assert result.culprit is None
    assert "no stack of ranks 0-1: Python's fault handler is off, and py-spy is not installed" in result.report()
    assert "no stack of rank 2: stacks are taken only of Python programs" in result.report()


def test_a_look_at_the_stacks_says_why_there_are_none_and_the_job_goes_on():
    with Job(py("touch('up'); await_file('go')"), sinks=[]) as job:
        assert job.stacks() == "no rank is running"
        job.reconfigure(1)
        await_files("up")
        assert job.stacks().startswith("no stack of rank 0: ") is True
        assert "py-spy" in job.stacks()
        Path("go").touch()
        assert job.wait().returncode == 0


@unix_only("SIGSTOP")
def test_time_for_which_the_command_was_suspended_is_no_hang():
    program = py("touch('up')\nwhile not os.path.exists('go'): out('.'); time.sleep(0.01)")
    with started([*RANKPUMP, "run", "--hang-timeout", "2", *program], start_new_session=True) as launcher:
        await_files("up")
        launcher.send_signal(signal.SIGTSTP)
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(3)
        launcher.send_signal(signal.SIGCONT)
        Path("go").touch()
        assert launcher.wait() == 0


def test_a_warning_comes_when_all_are_silent_and_accuses_no_rank_that_never_printed(caplog):
    program = py("RANK or out('step 1\\n'); await_file('go')")
    with Job(program, sinks=[], warn_silent=0.2) as job:
        job.reconfigure(3)
        eventually(lambda: "all running ranks have been silent for 0.2 s" in caplog.text)
        Path("go").touch()
    assert caplog.text.count("silent") == 1
    assert caplog.text.count("last line") == 1
    assert "rank 0: last line: step 1" in caplog.text


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_a_hang_timeout_must_be_a_time(seconds):
    with pytest.raises(ValueError, match="hang_timeout"):
        Job(["x"], hang_timeout=seconds)
