"""rankpump beside the real torchrun, and inside it."""

import importlib.metadata
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import tutorial
from rankpump import open_logs
from support import PATIENCE, ROOT, await_files, both_engines, command, py, started

PYTHON = str(Path(os.environ["TEST_FRAMEWORKS"], "bin", "python"))
TORCHRUN = [PYTHON, "-m", "torch.distributed.run"]
PLUGGED = [*TORCHRUN, "--logs-specs", "rankpump", "--log-dir", "logs", "--no-python"]


@pytest.fixture
def installed(monkeypatch):
    """Shows torch's Python this build of the package, with the entry points that the build has recorded."""
    metadata = (
        next(file for file in importlib.metadata.files("rankpump") if file.name == "entry_points.txt").locate().parent
    )
    os.mkdir("site")
    os.symlink(metadata, f"site/{metadata.name}")
    os.symlink(ROOT / "python" / "rankpump", "site/rankpump")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))


def finish(args):
    return subprocess.run(args, capture_output=True, text=True, timeout=PATIENCE * 2, check=False)


@pytest.mark.timeout(400)
def test_the_pytorch_tutorial(installed, monkeypatch):
    os.mkdir("site/bin")
    Path("site/bin/rankpump").write_text(f'#!/bin/sh\nexec {PYTHON} -m rankpump "$@"\n')
    os.chmod("site/bin/rankpump", 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("site/bin"), prepend=os.pathsep)
    tutorial.follow(ROOT / "docs" / "tutorial-pytorch.md")


def test_the_docs_list_each_variable_that_differs_from_torchruns(monkeypatch):
    monkeypatch.setenv("PWD", os.getcwd())
    Path("dump.py").write_text("import json, os; json.dump(dict(os.environ), open('env' + os.environ['RANK'], 'w'))")
    flags = ["--nproc_per_node=2", "--max_restarts=3", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    assert finish([*TORCHRUN, *flags, "dump.py"]).returncode == 0
    theirs = json.loads(Path("env1").read_text())
    assert command("run", *flags, PYTHON, "dump.py").returncode == 0
    ours = json.loads(Path("env1").read_text())
    table = (
        (ROOT / "docs" / "torchrun.md").read_text().partition("## Where the variables differ")[2].partition("\n#")[0]
    )
    listed = {name for row in re.findall(r"^\|(.*?)\|", table, re.MULTILINE) for name in re.findall(r"`(\w+)`", row)}
    assert {name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)} - listed == set()
    assert {"GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_MAX_RESTARTS", "MASTER_PORT"} <= theirs.keys() - listed


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@both_engines
def test_under_torchrun_a_killed_ranks_last_words_survive_a_restart(installed):
    rank = py("""
        attempt = os.environ['TORCHELASTIC_RESTART_COUNT']
        numbered(2000); err(f'last of {RANK} in {attempt}'); touch(f'{attempt}-{RANK}')
        if RANK == 1: await_file(f'{attempt}-0'); await_file(f'{attempt}-2'); os.kill(os.getpid(), 9)
        hang()
    """)
    flags = "--standalone", "--nproc-per-node=3", "--max-restarts=1", "--local-ranks-filter=0,1"
    done = finish([*PLUGGED, *flags, *rank])
    assert done.returncode == 1
    assert done.stdout.count("\n") == 8000
    assert ("[2] " in done.stdout + done.stderr) is False
    assert {f"[{rank}] last of {rank} in {attempt}" for rank in (0, 1) for attempt in (0, 1)} <= set(
        done.stderr.split("\n")
    )
    assert "stopped reading" not in done.stderr
    stored = [(line.attempt, line.rank, line.text) for line in open_logs("logs").lines(streams="stderr")]
    assert sorted(stored) == [
        (attempt, rank, f"last of {rank} in {attempt}") for attempt in (0, 1) for rank in range(3)
    ]
    assert command("logs", "logs").stdout.count("\n") == 12006
    assert open_logs("logs").result().outcome == "failed"
    report = command("report", "logs")
    assert report.returncode == 1
    assert re.search(r"rank 1 on \S+ failed first: killed by SIGKILL", report.stdout)
    assert re.search(r"rankpump: rank 1 on \S+ failed first: killed by SIGKILL", done.stderr)


def test_two_torchruns_write_one_run_that_claims_no_success(installed):
    place = ["--nnodes=2", "--nproc-per-node=2", f"--master-port={free_port()}", "--redirects=1:1"]
    program = py("out(f'{RANK}\\n')")
    with started([*PLUGGED, *place, "--node-rank=1", *program]) as second:
        first = finish([*PLUGGED, *place, "--node-rank=0", *program])
        assert first.stdout == "[0] 0\n"
        assert second.communicate(timeout=PATIENCE)[0] == b"[2] 2\n"
        assert second.returncode == 0
    assert sorted(command("logs", "logs", "--prefix", "{local_rank}:").stdout.split()) == ["0:0", "0:2", "1:1", "1:3"]
    assert command("report", "logs").stdout.startswith("the job is not known to have succeeded")
    assert json.loads(Path("logs/result.node-0.json").read_text())["returncode"] is None


def test_ranks_that_save_when_torchrun_is_stopped_are_heard(installed, monkeypatch):
    os.mkdir("temporary")
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))
    rank = py("import signal; signal.signal(15, lambda *_: (out('saved'), os._exit(0))); touch('up'); hang()")
    with started([*PLUGGED, "--standalone", *rank]) as torchrun:
        await_files("up")
        torchrun.send_signal(signal.SIGTERM)
        assert torchrun.communicate(timeout=PATIENCE)[0] == b"[0] saved\n"
    assert list(Path("temporary").glob("rankpump-*")) == []


def test_a_flag_that_needs_files_is_refused(installed):
    assert "--run-path cannot be used with" in finish([*PLUGGED[:-1], "--run-path", "train.py"]).stderr


def test_nothing_else_imports_torch(installed):
    program = (
        "from rankpump import *; import rankpump.compat, rankpump._cli.dispatch, sys; print('torch' in sys.modules)"
    )
    assert finish([PYTHON, "-c", program]).stdout == "False\n"
