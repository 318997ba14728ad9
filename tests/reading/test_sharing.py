"""Which run has a folder: reruns, runs at the same time, and the nodes of one job."""

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path

import pytest

from folders import record_of, runs_in, stored, texts, write
from rankpump import Job, JsonLog, LogDir, Pump, open_logs, run
from support import (
    PATIENCE,
    RANKPUMP,
    Background,
    await_files,
    both_engines,
    command,
    eventually,
    linux_only,
    py,
    started,
    unix_only,
)

pytestmark = both_engines


def subfolders():
    return sorted(Path("logs").glob("concurrent-*"))


@contextlib.contextmanager
def running(word):
    """A launcher whose rank prints a line, and another when the block ends."""
    program = py(f"out('{word} 1\\n'); touch('up'); await_file('go'); out('{word} 2\\n')")
    with started([*RANKPUMP, "run", "--log-dir", "logs", *program]) as launcher:
        try:
            await_files("up")
            yield launcher
        finally:
            Path("go").touch()
        launcher.communicate()


def test_the_folder_is_the_new_runs_as_soon_as_it_opens():
    run(py("out('old\\n')"), sinks=[LogDir("logs")])
    with pytest.raises(KeyError), Pump(LogDir("logs")):
        assert stored()["outcome"] == open_logs("logs").result().outcome == "running"
        raise KeyError
    assert stored()["outcome"] == open_logs("logs").result().outcome == "failed"
    assert texts() == []
    assert command("report", "logs").stdout.startswith("the job failed")


def test_a_run_whose_other_sink_cannot_open_has_failed():
    run(py("pass"), sinks=[LogDir("logs")])
    with pytest.raises(OSError, match="cannot write the JSON log"):
        Pump(LogDir("logs"), JsonLog("logs"))
    assert stored()["outcome"] == open_logs("logs").result().outcome == "failed"


def test_a_run_that_finds_another_alive_writes_to_a_subfolder_and_says_so():
    with running("first"):
        second = command("run", "--log-dir", "logs", *py("out('second\\n'); os._exit(3)"))
    (subfolder,) = subfolders()
    assert second.stderr.count(f"rankpump: another run is using logs, so this one writes to {subfolder}\n") == 1
    assert texts() == ["first 1", "first 2"]
    assert texts(subfolder) == texts(run=runs_in(subfolder)[0]) == ["second"]
    assert stored()["returncode"] == 0
    assert stored(subfolder / "result.json")["returncode"] == 3
    assert str(subfolder) in command("report", "logs").stdout
    assert str(subfolder) in command("logs", "logs").stderr
    write(b"third\n")
    assert texts() == ["third"]
    assert str(subfolder) not in command("report", "logs").stdout


def test_of_runs_that_begin_at_once_exactly_one_gets_the_folder():
    def launch(word):
        together.wait()
        with Pump(LogDir("logs")) as pump:
            pump.spawn(py(f"out('{word}')"))
            together.wait()

    together = threading.Barrier(6, timeout=PATIENCE)
    for launcher in [Background(lambda word=word: launch(word)) for word in "abcdef"]:
        launcher.result()
    assert sorted(texts(folder) for folder in ["logs", *subfolders()]) == [[word] for word in "abcdef"]


@linux_only
def test_a_launcher_that_was_killed_does_not_keep_the_folder():
    with running("first") as launcher:
        launcher.kill()
        launcher.wait()
    write(b"second\n")
    assert texts() == ["second"]


@pytest.mark.parametrize(("age", "is_kept"), [(30, True), (90, False)])
def test_a_launcher_on_another_host_keeps_the_folder_for_a_minute_after_its_last_sign(age, is_kept):
    write(b"first\n")
    when = time.time() - age
    (sign := record_of().with_name("alive.txt")).write_text(f"{when} {when} far 1 1\n")
    os.utime(sign, (when, when))
    write(b"second\n")
    assert texts() == ["first" if is_kept else "second"]


@unix_only("deleting of a folder whose files are open")
def test_a_run_keeps_a_folder_that_it_has_made_again():
    with running("first"):
        os.rename("logs", "gone")
        shutil.rmtree("gone")
        eventually(lambda: list(Path().glob("logs/.rankpump/*/events.jsonl")))
        write(b"second\n")
    assert texts(*subfolders()) == ["second"]


def node(number, code):
    return Job(py(code), sinks=[LogDir("logs")], nnodes=2, node_rank=number, master_addr="first")


def run_on_two_nodes(first, then=lambda: None):
    with node(first, "out('hi\\n')") as one:
        then()
        with node(1 - first, "out('hi\\n')") as other:
            for job in (one, other):
                job.reconfigure(1)


@pytest.mark.parametrize("first", [0, 1])
def test_after_one_node_has_failed_alone_the_next_try_is_a_run_of_its_own(first):
    with node(0, "out('alone\\n'); os._exit(1)") as job:
        job.reconfigure(1)
    run_on_two_nodes(first)
    assert open_logs("logs").result().outcome == "succeeded"
    assert texts() == ["hi", "hi"]
    assert texts(run=runs_in()[0]) == ["alone"]


def test_a_node_that_joins_the_end_of_an_earlier_try_makes_no_success_of_it():
    with node(0, "pass") as job:
        job.reconfigure(1)
    with node(1, "pass") as joined, node(0, "os._exit(9)") as kept_out:
        for job in (joined, kept_out):
            job.reconfigure(1)
    assert open_logs("logs").result().outcome == "unknown"
    assert "an earlier try" in command("report", "logs").stdout


def test_a_node_that_comes_after_the_others_have_failed_names_their_run():
    for number in range(2):
        with node(number, "os._exit(1)") as job:
            job.reconfigure(1)
    assert f"the run before it, {runs_in()[0]}, had only nodes that it lacks" in command("report", "logs").stdout


def test_the_nodes_of_a_job_share_one_subfolder_though_the_other_run_ends_between_their_starts():
    with Pump(LogDir("logs")) as other:
        run_on_two_nodes(0, then=other.close)
    (subfolder,) = subfolders()
    assert texts(subfolder) == ["hi", "hi"]
    assert open_logs(subfolder).result().outcome == "succeeded"


@unix_only("links for all")
def test_the_link_to_the_latest_run_moves_where_it_cannot_be_renamed_onto(monkeypatch):
    def replace_as_on_windows(source, target):
        if os.path.isdir(target):
            raise PermissionError(target)
        replace(source, target)

    replace = os.replace
    monkeypatch.setattr(os, "replace", replace_as_on_windows)
    for word in (b"first\n", b"second\n"):
        write(word, path="logs/{run}")
    assert texts("logs/latest") == ["second"]
    assert len(os.listdir("logs")) == 3
