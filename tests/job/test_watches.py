"""Trouble that no exit announces: a rank that has died and not exited, no progress, and silence before a stop."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from rankpump import Capture, Job, LogDir, open_logs, run
from rankpump._job.signs_of_life import output_of
from support import RANKPUMP, SLOW, await_files, both_engines, command, eventually, linux_only, py, started, unix_only

pytestmark = both_engines

STAYS = "import threading, time, traceback\nthreading.Timer(100, print).start()\n"
TORCHS_HOOK = """
import sys, traceback
sys.excepthook = lambda *error: sys.stderr.writelines(
    f"[rank0]: {line}\\n" for line in "".join(traceback.format_exception(*error)).splitlines()
)
"""
UNTIL_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"


def saved(code, name="train.py"):
    Path(name).write_text(code)
    return [sys.executable, "-S", name]


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(f"{STAYS}1 / 0", marks=unix_only("shell"), id="no try"),
        pytest.param(f"{STAYS}try: 1 / 0\nexcept KeyboardInterrupt: pass", marks=unix_only("shell"), id="another try"),
        pytest.param(f"{STAYS}{TORCHS_HOOK}try: 1 / 0\nexcept KeyError: pass", id="torch's prefix"),
    ],
)
def test_a_rank_that_has_died_and_not_exited_fails_the_job(clock, caplog, code):
    dying = saved(code)
    with Job(lambda rank: dying if rank else py("hang()"), sinks=[LogDir("logs")]) as job:
        job.reconfigure(2)
        pass_the_patience(job, clock, rank=1)
        result = job.wait()
    for each in (result, open_logs("logs").result()):
        assert each.outcome == "failed"
        assert each.returncode == 1
        assert each.report().startswith("rank 1 caused the failure: it raised an uncaught exception, did not exit")
        assert each.culprit.error.endswith("ZeroDivisionError: division by zero")
    assert "rank 1 raised an uncaught exception, and did not exit within 30 s" in caplog.text


def pass_the_patience(job, clock, rank=0):
    """Runs the clock fast, from the rank's traceback until the launcher has begun to look into that."""
    stream = job._parts.table.attempt.ranks[rank].streams["stderr"]
    eventually(lambda: b"by zero" in stream.receipt().tail)
    clock.set_rate(5)
    clock.jump(30)


@unix_only("shell")
def test_such_a_rank_is_restarted_and_with_keep_going_is_the_only_one_to_be_stopped(clock):
    dying = saved(f"import os\nif not os.path.exists('go'):\n    exec({STAYS!r})\n    1 / 0")
    with Job(lambda rank: py("await_file('go')") if rank else dying, sinks=[], keep_going=True, max_restarts=1) as job:
        job.reconfigure(2)
        first = job._parts.table.attempt
        pass_the_patience(job, clock)
        eventually(lambda: first.ranks[0].ended)
        Path("go").touch()
        assert job.wait().outcome == "succeeded"
    assert first.ranks[1].stopped is False
    assert first.ranks[0].has_died is True


CAUGHT = "try: 1 / 0\nexcept Exception: traceback.print_exc()\n"
SHIELD = """
class Shield:
    def __enter__(self): pass
    def __exit__(self, *error): return not traceback.print_exception(*error)
"""
LOGS_WHOLE_STACK = r"""
def step():
    try: 1 / 0
    except Exception:
        stack = "".join(traceback.format_stack())
        sys.stderr.write(f"Traceback (most recent call last):\n{stack}ZeroDivisionError: division by zero\n")
step()
"""
SURVIVORS = {
    "a try at the top": CAUGHT + UNTIL_GO,
    "a with at the top": f"{SHIELD}with Shield(): 1 / 0\n{UNTIL_GO}",
    "a thread goes on with the work": f"threading.Thread(target=exec, args=[{UNTIL_GO!r}]).start()\n{CAUGHT}",
    "its child died": f"subprocess.run([sys.executable, 'child.py'])\n{UNTIL_GO}",
    "its fork died": f"import os\nos.wait() if os.fork() else 1 / 0\nthreading.Event().wait(5)\n{UNTIL_GO}",
    "it logs the whole stack": f"{LOGS_WHOLE_STACK}threading.Event().wait(5)\n{UNTIL_GO}",
    "it calls the hook": f"{TORCHS_HOOK}try: 1 / 0\nexcept Exception: sys.excepthook(*sys.exc_info())\n{UNTIL_GO}",
    "a shell went on": None,
}


@unix_only("shell")
@pytest.mark.parametrize("kind", SURVIVORS)
def test_a_rank_that_has_outlived_a_traceback_and_works_in_silence_only_gets_a_warning(clock, caplog, kind):
    child = saved(f"{TORCHS_HOOK}1 / 0", "child.py")
    shell = ["sh", "-c", f"{shlex.join(child)}; until [ -e go ]; do sleep 0.05; done"]
    program = saved(f"import subprocess, sys, threading, traceback\n{SURVIVORS[kind]}") if SURVIVORS[kind] else shell
    with Job(program, sinks=[]) as job:
        job.reconfigure(1)
        pass_the_patience(job, clock)
        eventually(lambda: "may have been caught, so the job goes on" in caplog.text or "uncaught" in caplog.text)
        Path("go").touch()
        assert job.wait().outcome == "succeeded"


CHATTER = "for _ in range(2000): out('.'); time.sleep(0.02)"


def test_with_progress_other_output_is_no_sign_of_life():
    result = run(py(f"out('step 1')\n{CHATTER}"), sinks=[LogDir("logs")], hang_timeout=1, progress=r"step \d")
    for each in (result, open_logs("logs").result()):
        assert each.report().startswith(r"the job hung: no rank printed a line that matches step \d for 1 s")


@pytest.mark.parametrize("line", [r"step 1\n", r"\r\x1b[32mstep\x1b[0m 1"], ids=["lines", "a coloured bar"])
def test_progress_keeps_a_job_alive(line):
    program = py(f"""
        for piece in ['{line}'[:3], '{line}'[3:]] * {150 * SLOW}: err(piece); time.sleep(0.015)
    """)
    result = run(program, sinks=[], hang_timeout=3 * SLOW, progress=r"^step \d")
    assert result.outcome == "succeeded"
    assert result.complete


def test_progress_counts_for_the_warning_too(caplog):
    with Job(py(f"out('step 1\\n')\n{CHATTER}"), sinks=[], warn_silent=0.2, progress="step") as job:
        job.reconfigure(1)
        eventually(lambda: "all running ranks have been without progress for 0.2 s" in caplog.text)
        job.stop()


def test_a_progress_that_no_line_matches_is_pointed_out(caplog):
    with Job(py(CHATTER), sinks=[], warn_silent=0.2, progress="stpe") as job:
        job.reconfigure(1)
        eventually(lambda: "no line has matched stpe" in caplog.text)
        job.stop()


@pytest.mark.parametrize(
    ("flags", "words"),
    [("step", "--hang-timeout or --warn-silent"), ("( --hang-timeout 9", "--progress is not a valid")],
)
def test_a_progress_that_cannot_work_is_refused(flags, words):
    done = command("run", "--progress", *flags.split(), *py("touch('ran')"))
    assert done.returncode == 2
    assert words in done.stderr
    assert os.path.exists("ran") is False


@pytest.fixture
def py_spy_that(monkeypatch):
    def make(script):
        Path("py-spy").write_text(f"#!/bin/sh\n{script}\n")
        Path("py-spy").chmod(0o755)
        monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)

    return make


@linux_only
def test_a_job_whose_output_resumes_while_its_stacks_are_taken_goes_on(py_spy_that, caplog):
    py_spy_that(f"cd {shlex.quote(os.getcwd())}; touch go; until grep -q resumed logs/*stdout.log; do sleep 0.02; done")
    program = py("await_file('go')\nwhile not os.path.exists('end'): out('resumed\\n'); time.sleep(0.01)")
    with Job(program, sinks=[LogDir("logs")], hang_timeout=1) as job:
        job.reconfigure(1)
        eventually(lambda: "the output has resumed, so the job goes on" in caplog.text)
        Path("end").touch()
        assert job.wait().outcome == "succeeded"


@linux_only
@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_rank_that_waits_for_its_worker_is_shown_with_that_workers_line(how):
    program = saved(f"""\
import multiprocessing, os, time
def load(_):
    open("stuck", "w").close()
    time.sleep(100)
if __name__ == "__main__":
    job = multiprocessing.get_context({how!r}).Pool(2).map_async(load, [1])
    while not os.path.exists("stuck"): print("."); time.sleep(0.02)
    job.get()
""")
    result = run(program, sinks=[], hang_timeout=2)
    assert result[0].stack.endswith('train.py", line 4, in load\n    time.sleep(100)')
    assert "train.py:4 in load, in a worker process" in result.report()


def test_a_stop_after_a_minute_of_silence_records_that(clock):
    with Job(py("touch('up'); hang()"), sinks=[LogDir("logs")]) as job:
        job.reconfigure(1)
        await_files("up")
        clock.set_rate(60)
        eventually(lambda: output_of(job._parts.table.ranks()[0]).idle > 1)
        job.stop(timeout=600)
        assert job._parts.table.ranks()[0].exited
        result = job.wait()
    for each in (result, open_logs("logs").result()):
        assert each.report().startswith("before the stop, no rank printed for ")
        assert each.outcome == "stopped"
        assert each.culprit is None


@unix_only("signals")
def test_the_command_tells_of_a_crash_during_its_stop():
    program = py("import signal; signal.signal(15, lambda *_: open('no/such/folder', 'w')); touch('up'); hang()")
    with started([*RANKPUMP, "run", *program], text=True) as launcher:
        await_files("up")
        launcher.send_signal(signal.SIGTERM)
        said = launcher.communicate()[1]
    assert "rank 0 crashed during the stop, so a checkpoint from then may be broken\n  rank 0: FileNotFound" in said
    assert launcher.returncode == 143


@unix_only("signals")
def test_ranks_that_one_signal_from_outside_ends_in_turn_have_no_culprit(clock):
    clock.set_rate(0.02)
    result = run(py("time.sleep(RANK / 10); os.kill(os.getpid(), 15)"), 3, sinks=[])
    assert result.report().startswith("the job was ended from outside: ranks 0-2 died of SIGTERM")


def test_the_stop_waits_for_the_cause_after_an_unclear_end(clock):
    clock.set_rate(0.08)
    program = py("""
        import atexit
        if RANK == 0: atexit.register(touch, 'failed'); raise RuntimeError('[zorp] operation 7 is void')
        await_file('failed'); time.sleep(0.5); 1 / 0
    """)
    assert run(program, 2, sinks=[]).report().startswith("rank 1 caused the failure")


def test_attempts_that_fail_alike_are_pointed_out_live_and_from_the_folder():
    result = run(py("1 / 0"), sinks=[LogDir("logs"), Capture()], max_restarts=2)
    assert "the last 3 attempts failed with the same error" in result.report()
    assert "the last 3 attempts failed with the same error" in command("report", "logs").stdout


def test_the_folders_report_has_the_last_lines_of_a_culprit_that_exited_with_0():
    program = py("RANK or (out('done early\\n'), os._exit(0)); raise RuntimeError('Connection closed by peer')")
    run(program, 2, sinks=[LogDir("logs")])
    assert "    done early" in command("report", "logs").stdout
