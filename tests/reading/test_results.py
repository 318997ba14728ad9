"""The `result.json` files of a folder, and their order with the record."""

import shutil
import threading
from pathlib import Path

import pytest

from folders import events_of, record_of, stored, texts
from rankpump import Job, LogDir, Pump, open_logs, run
from support import PATIENCE, RANKPUMP, Background, await_files, both_engines, command, py, started, unix_only

pytestmark = both_engines


def exiting_with(*codes):
    """A rank that has one of these codes in each attempt."""
    return py(f"n = int(os.environ['RANKPUMP_ATTEMPT']); out(f'attempt {{n}}\\n'); os._exit({codes}[n])")


def without_record():
    shutil.copytree("logs", "copy", ignore=shutil.ignore_patterns(".rankpump"), copy_function=shutil.copyfile)
    return open_logs("copy").result()


@pytest.mark.parametrize(("last", "outcome"), [(0, "succeeded"), (5, "failed")])
def test_the_top_result_is_the_last_attempts_and_each_attempt_keeps_its_own(last, outcome):
    run(exiting_with(3, 4, last), sinks=[LogDir("logs")], max_restarts=2)
    top = stored()
    assert top["outcome"] == outcome
    assert top["returncode"] == last
    assert top["attempt"] == 2
    assert top["run"] == record_of().parent.name
    assert [stored(f"logs/attempt-{n}/result.json")["returncode"] for n in range(3)] == [3, 4, last]
    assert without_record().returncode == last
    assert texts("copy") == ["attempt 0", "attempt 1", "attempt 2"]
    assert "attempt 0: rank 0 failed first: exit code 3" in command("report", "copy").stdout


def test_between_attempts_the_top_result_has_no_outcome():
    with Job(exiting_with(3), sinks=[LogDir("logs")], max_restarts=1, restart_delay=10 * PATIENCE) as job:
        job.reconfigure(1)
        await_files("logs/attempt-0/result.json")
        assert stored("logs/attempt-0/result.json")["outcome"] == "failed"
        assert stored()["outcome"] == "running"
        assert stored()["returncode"] is None
        job.stop()
    assert stored()["returncode"] == 3


def test_the_attempts_of_an_earlier_run_are_not_this_runs():
    run(exiting_with(3, 4), sinks=[LogDir("logs")], max_restarts=1)
    run(exiting_with(0), sinks=[LogDir("logs")])
    assert not list(Path("logs").glob("attempt-*/result.json"))
    assert without_record().outcome == "succeeded"


def test_a_copy_has_the_code_of_the_rank_that_failed_first():
    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("os._exit(7)"), rank=1).wait()
        pump.spawn(py("os._exit(3)"), rank=0).wait()
    assert without_record().returncode == stored()["returncode"] == 7


def test_a_copy_has_the_launchers_error():
    command("run", "--log-dir", "logs", "no-such-program")
    copied = without_record()
    assert copied.returncode == 127
    assert "no-such-program" in copied.report()


@unix_only("SIGTERM")
def test_a_copy_has_the_signal_that_stopped_the_job():
    with started([*RANKPUMP, "run", "--log-dir", "logs", *py("touch('up'); hang()")]) as launcher:
        await_files("up")
        launcher.terminate()
        launcher.wait()
    copied = without_record()
    assert copied.outcome == "stopped"
    assert copied.returncode == 143


def test_a_rank_that_is_forgotten_while_a_result_is_stored_stays_forgotten(monkeypatch):
    def store_late(*arguments, **keywords):
        is_storing.set()
        assert is_forgotten.wait(PATIENCE)
        store(*arguments, **keywords)

    store, is_storing, is_forgotten = LogDir._store, threading.Event(), threading.Event()
    monkeypatch.setattr(LogDir, "_store", store_late)
    with Pump(LogDir("logs")) as pump:
        rank = pump.spawn(py("os._exit(3)"))
        waiter = Background(pump.wait)
        assert is_storing.wait(PATIENCE)
        rank.forget()
        is_forgotten.set()
        waiter.result()
    assert [event["event"] for event in events_of()] == [
        "run",
        "attempt",
        "rank",
        "exit",
        "result",
        "forget",
        "result",
        "end",
    ]
    assert len(open_logs("logs").result()) == 0
