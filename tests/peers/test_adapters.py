"""The installed mlx.launch and honcho, with their loops replaced by the adapters in this folder."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import pytest

from support import PATIENCE, await_files, both_engines, py, script, started

pytestmark = [both_engines, pytest.mark.timeout(600)]

HONCHO = [sys.executable, str(Path(__file__).with_name("honcho_adapter.py"))]


def mlx_launch(size, rank, *options):
    Path("rank.py").write_text(rank[-1].replace('"RANK"', '"MLX_RANK"'))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1] % 10_000 + 20_000  # below those that the system hands out
    flags = [*(options or ["-n", str(size)]), "--starting-port", str(port), "--python", sys.executable]
    return [sys.executable, str(Path(__file__).with_name("mlx_adapter.py")), *flags, "rank.py"]


def finished(args, **options):
    options = options or {"stdin": subprocess.DEVNULL}
    return subprocess.run(args, capture_output=True, text=True, timeout=5 * PATIENCE, check=False, **options)


def test_mlx_launch_runs_a_ring_and_passes_input_on():
    rank = script("""
        import mlx.core as mx
        mx.distributed.init(backend="ring")
        print(RANK, input(), mx.distributed.all_sum(mx.array([RANK + 1])).item())
    """)
    done = finished(mlx_launch(3, rank), input="sum\n")
    assert done.returncode == 0
    assert sorted(done.stdout.splitlines()) == [f"{rank} sum 6" for rank in range(3)]


def test_mlx_launch_loses_no_line_and_stops_the_others_when_a_rank_fails():
    rank = py("numbered(20000); touch(f'up{RANK}')\nif RANK: hang()\nawait_file('up1'); raise OSError('no disk')")
    done = finished(mlx_launch(2, rank))
    assert sorted(done.stdout.splitlines()) == sorted([f"{number:099}" for number in range(20000)] * 2)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "rank 1: stopped by the launcher"
    assert "rank 0 caused the failure" in done.stderr


def test_ctrl_c_lets_the_ranks_of_mlx_launch_save():
    rank = py("try: touch(f'up{RANK}'); hang()\nexcept KeyboardInterrupt: time.sleep(7); print('saved', RANK)")
    with started(mlx_launch(2, rank), start_new_session=True, text=True) as launcher:
        await_files("up0", "up1")
        os.killpg(launcher.pid, signal.SIGINT)
        assert sorted(launcher.communicate(timeout=PATIENCE)[0].splitlines()) == ["saved 0", "saved 1"]


def test_honchos_own_integration_tests_pass(monkeypatch):
    """Only its source distribution has them. They run whichever `honcho` is on the PATH."""
    wanted = f"honcho=={metadata.version('honcho')}"
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary=honcho", wanted], check=True
    )
    with tarfile.open(next(Path().glob("honcho-*.tar.gz"))) as archive:
        archive.extractall(filter="data")
    Path("bin").mkdir()
    Path("bin/honcho").write_text(f'#!/bin/sh\necho >> "{os.getcwd()}/calls"\nexec {shlex.join(HONCHO)} "$@"\n')
    Path("bin/honcho").chmod(0o755)
    for folder in (os.path.dirname(sys.executable), os.path.abspath("bin")):
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    done = finished([sys.executable, "-m", "pytest", "-q", *Path().glob("honcho-*/tests/integration")])
    assert done.returncode == 0, done.stdout
    assert len(Path("calls").read_text()) >= 10


def test_honcho_says_that_a_process_stopped_after_its_last_line():
    Path("web.py").write_text(py("numbered(5000); out('last words'); sys.exit(3)")[-1])
    Path("Procfile").write_text(f"web: {sys.executable} web.py\nworker: sleep 60\n")
    for _ in range(10):
        done = finished([*HONCHO, "start"])
        # On a busy machine, the worker's start may be announced after the other process has ended.
        lines = [line for line in done.stdout.splitlines() if " started (pid=" not in line]
        last = [line.split(maxsplit=1)[1] for line in lines[-3:]]
        assert last == [
            "web.1    | last words",
            "system   | web.1 stopped (rc=3)",
            "system   | worker.1 stopped (rc=-15)",
        ]
        assert done.returncode == 3
