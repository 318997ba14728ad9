"""Failures and hangs of real torch, mlx, Rust and C++ programs. `make test-frameworks` sets up all that they need."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import rankpump
from rankpump import Job, run
from support import PATIENCE, RANKPUMP, await_files, both_engines, command, eventually, py, started

pytestmark = both_engines

FRAMEWORKS, SPY_FOLDER = Path(os.environ["TEST_FRAMEWORKS"]), os.environ["TEST_PY_SPY"]
PYTHON = str(FRAMEWORKS / "bin" / "python")
SSH = ["--hosts", "node1:2,node2:1", "--ssh", f"ssh -F {shlex.quote(os.environ['TEST_SSH_CONFIG'])}"]
SSH += ["--env", "MASTER_ADDR=127.0.0.1"]
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SHAPES = "mat1 and mat2 shapes cannot be multiplied"


@pytest.fixture(autouse=True)
def _jobs():
    for name in ("gloo_job.py", "mlx_job.py"):
        shutil.copy(Path(__file__).with_name(name), name)


@pytest.fixture
def py_spy(monkeypatch):
    monkeypatch.setenv("PATH", SPY_FOLDER, prepend=os.pathsep)


def line_of(code, file="gloo_job.py"):
    return next(number for number, line in enumerate(Path(file).read_text().splitlines(), 1) if code in line)


def hanging(*args):
    """Under a shell, which prints until the hang, so that a slow import is not taken for it. A restart succeeds."""
    chatter = "while [ ! -e stuck ]; do echo starting; sleep 0.2; done"
    return ["sh", "-c", f"[ -e stuck ] && exit; ({chatter}) & ulimit -c unlimited; {shlex.join(args)}; exit $?"]


def check_hang_report(stderr, rank):
    report = stderr[stderr.index("rankpump: the job hung: no rank printed for 2 s") :].splitlines()
    assert report[1].startswith(f"{rank} is the likely cause: it was stuck at "), stderr
    assert report[1].endswith(f"gloo_job.py:{line_of('time.sleep(600)')} in load_batch")
    groups = [line for line in report if line.startswith("rank") and line.endswith(":")]
    assert [(line.split(" at ")[0], "waiting in all_reduce" in line) for line in groups] == [
        ("rank 2", False),
        ("ranks 0-1", True),
    ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sleep", "in load_batch"),
        ("atexit", SHAPES),
        ("exception", SHAPES),
        ("destroy", SHAPES),
        ("cleanup", SHAPES),
        ("sigkill", "killed by SIGKILL"),
        ("segfault", "line {} in go_wrong"),
    ],
)
def test_a_gloo_jobs_culprit_is_named_with_its_cause(fault, cause):
    result = run([PYTHON, "gloo_job.py", fault, "1"], 3, sinks=[])
    assert result.culprit is result[1], result.report()
    assert cause.format(line_of("string_at")) in result.report()
    assert "also failed" not in result.report()


def test_a_gloo_hang_is_shown_by_py_spy_and_then_restarted(py_spy):
    done = command(
        "run", "-n", 3, "--hang-timeout", 2, "--max-restarts", 1, *hanging(PYTHON, "gloo_job.py", "hang", "2")
    )
    check_hang_report(done.stderr, "rank 2")
    assert done.returncode == 0
    assert "restart 1 of 1" in done.stderr
    assert ("Aborted" in done.stderr) is False


@pytest.mark.parametrize("has_py_spy", [False, True])
def test_a_gloo_hang_is_shown_over_ssh(has_py_spy):
    path = ["--env", f"PATH={SPY_FOLDER}:/usr/bin:/bin"] * has_py_spy
    done = command("run", *SSH, *path, "--hang-timeout", 2, *hanging(PYTHON, "gloo_job.py", "hang", "2"))
    check_hang_report(done.stderr, "rank 2 on node2")
    assert done.returncode == 124
    assert ("Aborted" in done.stderr) == (not has_py_spy)
    assert list(Path().glob("core*")) == []


def test_a_gloo_hang_is_shown_without_py_spy_to_a_user_with_no_privilege():
    """Root's folders are closed to that user, so the programs are mounted in an open one, for this run alone."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        shutil.copy("gloo_job.py", folder)
        shutil.copytree(Path(rankpump.__file__).parent, Path(folder, "rankpump"))
        os.mkdir(Path(folder, "env"))
        mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" env && exec "$@"', FRAMEWORKS]
        launcher = [python := f"{folder}/env/bin/python", "-m", "rankpump", "run", "-n", "3", "--hang-timeout", "2"]
        args = [*mounted, *AS_NOBODY, *launcher, *hanging(python, "gloo_job.py", "hang", "2")]
        done = subprocess.run(args, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
        check_hang_report(done.stderr, "rank 2")
        assert Path(folder, "stuck").stat().st_uid == 65534
        assert list(Path(folder).glob("core*")) == []


def test_a_py_spy_that_may_not_trace_is_explained(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        real = shutil.copy(Path(SPY_FOLDER, "py-spy"), Path(folder, "real"))
        Path(folder, "py-spy").write_text(f'#!/bin/sh\nexec {shlex.join(AS_NOBODY)} {real} "$@"\n')
        Path(folder, "py-spy").chmod(0o755)
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
        with Job(py("touch('up'); hang()"), sinks=[]) as job:
            job.reconfigure(1)
            await_files("up")
            stacks = job.stacks()
            job.stop()
    assert stacks.startswith("no stack of rank 0: py-spy may not trace it")


WAITING = """\
import os, time
def wait_for_go():
    open("up" + os.environ["RANK"], "w").close()
    while not os.path.exists("go"): time.sleep(0.1)
print("started")
wait_for_go()
"""


@pytest.fixture
def waiting():
    Path("waiting.py").write_text(WAITING)
    return ["sh", "-c", f"{shlex.quote(sys.executable)} waiting.py; exit $?"]


def test_ctrl_backslash_shows_stacks_and_the_job_goes_on(py_spy, waiting):
    with open("said", "wb") as said, started([*RANKPUMP, "run", "-n", "3", *waiting], stderr=said) as launcher:
        await_files("up0", "up1", "up2")
        launcher.send_signal(signal.SIGQUIT)
        eventually(lambda: "waiting.py:4 in wait_for_go" in Path("said").read_text())
        Path("go").touch()
        assert launcher.wait() == 0


def test_the_stacks_command_asks_through_the_folder_and_the_job_goes_on(py_spy, waiting):
    with started([*RANKPUMP, "run", "-n", "2", "--log-dir", "logs", *waiting]) as launcher:
        await_files("up0", "up1")
        shown = command("stacks", "logs")
        Path("go").touch()
        assert launcher.wait() == 0
    assert "waiting.py:4 in wait_for_go" in shown.stdout
    assert shown.returncode == 0


def test_a_silence_and_a_timeout_come_with_stacks(py_spy, waiting, caplog):
    result = run(waiting, 2, sinks=[], warn_silent=1, timeout=5)
    assert "ranks 0-1 at " in caplog.text.partition("all running ranks have been silent")[2]
    assert [(rank.returncode, "line 4, in wait_for_go" in rank.stack) for rank in result] == [(-15, True)] * 2


def run_mlx(args, **options):
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    Path("ring.json").write_text(json.dumps([[f"127.0.0.1:{port}"] for port in ports]))
    return run(args, 3, env=lambda rank: {"MLX_RANK": str(rank), "MLX_HOSTFILE": "ring.json"}, sinks=[], **options)


def test_an_mlx_rings_culprit_is_named():
    result = run_mlx([PYTHON, "mlx_job.py", "exception", "2"])
    assert result.culprit is result[2], result.report()
    assert "ValueError: [matmul]" in result.culprit.error


def test_an_mlx_rings_stuck_rank_is_named():
    result = run_mlx(hanging(PYTHON, "mlx_job.py", "hang", "2"), hang_timeout=2)
    assert result.culprit is result[2], result.report()
    assert f"mlx_job.py:{line_of('time.sleep(600)', 'mlx_job.py')} in <module>" in result.report().splitlines()[1]


RUST = """
fn main() {
    let rows: Vec<usize> = std::env::args().map(|word| word.len()).collect();
    std::thread::spawn(move || println!("{}", rows[9])).join().expect("the loader died");
}
"""
CPP = "#include <vector>\nint main(int count, char**) { return std::vector<int>(count).at(9); }\n"


@pytest.mark.parametrize(
    ("compiler", "file", "source", "words"),
    [
        ("rustc", "rank.rs", RUST, ["index out of bounds: the len is 1 but the index is 9", "the loader died"]),
        ("c++", "rank.cpp", CPP, ["std::out_of_range", "what():  vector::_M_range_check"]),
    ],
    ids=["Rust", "C++"],
)
def test_a_native_programs_error_is_the_cause(compiler, file, source, words):
    Path(file).write_text(source)
    subprocess.run([compiler, file, "-o", "rank"], check=True)
    victim = py("touch(f'failed{RANK}'); raise RuntimeError('Connection closed by peer')")
    guilty = ["sh", "-c", "until [ -e failed0 ]; do sleep 0.05; done; ulimit -c 0; exec ./rank"]
    for backtrace in "01":
        result = run(lambda rank: guilty if rank else victim, 2, sinks=[], env={"RUST_BACKTRACE": backtrace})
        assert result.report().startswith("rank 1 caused the failure")
        assert [word for word in words if word not in result.culprit.error] == []


def test_a_torch_jobs_folder_on_two_slurm_nodes_names_the_culprit_and_has_one_order_of_time():
    job = [*RANKPUMP, "run", "-n", "2", "--log-dir", "logs/{run}", PYTHON, "gloo_job.py", "destroy", "3"]
    subprocess.run(["srun", "-N2", "--overlap", *job], capture_output=True, timeout=PATIENCE * 2)
    report = command("report", "logs/latest")
    assert "\n\nrank 3 on n2 caused the failure: exit code 1\n  Traceback" in report.stdout
    assert report.returncode == 1
    assert SHAPES in report.stdout
    assert "4 ranks on n1, n2" in report.stdout
    rows = [line.split() for line in command("logs", "logs", "--prefix", "{time} {host} ").stdout.splitlines()]
    assert sorted(row[1] for row in rows if row[2:] == ["step", "2"]) == ["n1", "n1", "n2", "n2"]
    times = [line.time for line in rankpump.open_logs("logs").lines()]
    assert len(times) == len(rows)
    assert times == sorted(times)


@pytest.mark.parametrize("mode", ["well", "crash"])
def test_the_workers_of_torch_multiprocessing_spawn_become_ranks(mode, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(rankpump.__file__).parent.parent))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    args = [PYTHON, Path(__file__).with_name("spawn_job.py"), mode]
    shown = set(subprocess.check_output(args, text=True, timeout=2 * PATIENCE).splitlines())
    ending = {"rankpump: rank 1 gave 0"} if mode == "well" else {"[1] last words from C", "rankpump: rank 1 gave 7"}
    assert shown - {"torch: rank 1 gave 7"} == {"[0] sum 3", "[1] sum 3", *ending}
