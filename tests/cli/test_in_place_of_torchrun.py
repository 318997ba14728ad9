"""What a user of torchrun types. It is all read before an engine is chosen, so one engine is enough."""

import os
import sys
from pathlib import Path

import pytest

from rankpump._cli.arguments import parse
from rankpump._os import processors
from support import both_engines, command, py, unix_only

SHOW_PYTHON = "import sys; print(sys.executable, *sys.argv[1:])\n"
SHOW_SIZE = py("RANK or out(os.environ['WORLD_SIZE'])")


@pytest.mark.parametrize(
    "words", [["pkg/train.py"], ["./pkg/train.py"], ["-m", "pkg.train"], ["--module", "--", "pkg.train"]]
)
def test_a_script_or_a_module_runs_on_the_launchers_python(words):
    os.mkdir("pkg")
    Path("pkg/train.py").write_text(SHOW_PYTHON)
    assert command("run", *words, "-m", "--tee").stdout == f"[0] {sys.executable} -m --tee\n"


@unix_only("#! lines")
def test_a_script_that_can_run_itself_does():
    for name, text in (("own.py", "#!/bin/sh\necho by sh\n"), ("bare.py", SHOW_PYTHON)):
        Path(name).write_text(text)
        os.chmod(name, 0o755)
    assert command("run", "./own.py").stdout == "[0] by sh\n"
    assert command("run", "./bare.py").stdout == f"[0] {sys.executable}\n"
    assert command("run", "missing.py").returncode == 127
    os.rename("own.py", "job.sh")
    assert "write ./job.sh" in command("run", "job.sh").stderr


@pytest.mark.parametrize(
    ("value", "count"), [("0,3, 5", 3), ("GPU-8932f937,MIG-1a", 2), ("1,-1,2", 1), ("", 0), ("NoDevFiles", 0)]
)
def test_gpus_are_counted_as_cuda_reads_its_variable(value, count):
    assert processors.visible_gpus({"CUDA_VISIBLE_DEVICES": value})[0] == count


@unix_only("#! lines")
def test_n_counts_gpus_or_cores(monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A'; echo '  MIG 1g Device 0'; echo 'GPU 1: A'\n")
    os.chmod("nvidia-smi", 0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    assert command("run", "--nproc_per_node=gpu", *SHOW_SIZE).stdout == "[0] 2\n"
    assert command("run", "-n", "auto", "--env", "CUDA_VISIBLE_DEVICES=0,1,2", *SHOW_SIZE).stdout == "[0] 3\n"
    none = command("run", "-n", "gpu", "--env", "CUDA_VISIBLE_DEVICES=", *SHOW_SIZE)
    assert none.returncode == 2
    assert "-n gpu finds no GPU (CUDA_VISIBLE_DEVICES is '')" in none.stderr
    if sys.platform == "linux":
        one = {min(os.sched_getaffinity(0))}
        assert (
            command("run", "-n", "cpu", *SHOW_SIZE, preexec_fn=lambda: os.sched_setaffinity(0, one)).stdout == "[0] 1\n"
        )


def test_torchruns_spellings_set_our_options():
    line = "--standalone --nnodes=1:1 --nproc_per_node=3 --shutdown_timeout 30"
    line += " --max_restarts=2 --log_dir d --master_port 9 train.py"
    options = vars(parse(["run", *line.split()]))
    expected = {"n": 3, "stop_timeout": 30, "max_restarts": 2, "log_dir": "d", "master_port": 9, "nnodes": 1}
    assert {name: options[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--tee 3", "--tee --log-dir"),
        ("-r3", "-r --log-dir"),
        ("--rdzv_endpoint=a:1", "--rdzv_endpoint --master-addr --logs-specs"),
        ("--local-ranks-filter 0", "--ranks"),
        ("--no-python", "--no-python"),
        ("--nnodes 1:4", "--nnodes --logs-specs"),
        ("-n 2 --nproc-per-node 3", "-n --nproc-per-node"),
        ("--stop-timeout 1 --shutdown-timeout 2", "--stop-timeout --shutdown-timeout"),
        ("--standalone --nnodes 2", "--standalone --nnodes"),
        ("--standalone --hosts a", "--standalone --hosts"),
        ("--master-port 1 --env MASTER_PORT=2", "--master-port --env"),
        ("--master-port 0", "--master-port"),
        ("--restart-delay 1", "--restart-delay --max-restarts"),
        ("--merge-stderr --stderr-ranks all", "--merge-stderr --stderr-ranks"),
        ("--stdin some", "--stdin prompt"),
    ],
)
def test_a_flag_that_is_foreign_or_contradicted_is_named(capsys, flags, named):
    with pytest.raises(SystemExit, match="2"):
        parse(["run", *flags.split(), "train.py"])
    message = capsys.readouterr().err.splitlines()[0]
    assert [name for name in named.split() if name not in message] == []


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--nnodes 2 --node-rank 2", "--nnodes --node-rank"),
        ("--node-rank 1", "--nnodes --node-rank"),
        ("--nnodes 2", "--nnodes --node-rank"),
        ("--nnodes 2 --node-rank 0", "--nnodes --master-addr"),
        ("--nnodes 2 --node-rank 0 --max-restarts 1", "--nnodes --max-restarts"),
        ("--nnodes 2 --hostfile a", "--nnodes --hostfile"),
        ("--hosts a --hostfile b", "--hosts --hostfile"),
        ("-n gpu --hosts a", "-n --hosts"),
        ("--ssh ssh", "--ssh --hosts"),
        ("--ready-timeout 1", "--ready-timeout --ready:"),
        ("-n 2 --stdin 2", "--stdin"),
    ],
)
@pytest.mark.long
def test_a_place_that_cannot_be_is_a_usage_error_before_anything_starts(flags, named):
    done = command("run", "--log-dir", "logs", *flags.split(), *py("touch('started')"))
    assert done.returncode == 2
    assert not os.path.exists("started")
    assert [name for name in named.split() if name not in done.stderr] == []


def test_the_first_screen_of_the_help_is_enough_to_start():
    screen = "\n".join(command("run", "--help").stdout.splitlines()[:23])
    assert [
        text for text in ("-n 4 train.py", "  -n N", "  --log-dir", "  --hosts", "  --ranks") if text not in screen
    ] == []


@both_engines
@pytest.mark.parametrize(
    ("flags", "stdout", "stderr"),
    [("--ranks 0 --stderr-ranks all", "0", "012"), ("--stderr-ranks 1-2", "012", "12"), ("--ranks 1", "1", "1")],
)
def test_stderr_can_be_chosen_apart_live_and_afterwards(flags, stdout, stderr):
    program = py("out(f'o{RANK}\\n'); err(f'e{RANK}\\n')")
    done = command("run", "-n", 3, "--prefix", "", "--log-dir", "logs", *flags.split(), *program)
    expected = [f"o{rank}" for rank in stdout], [f"e{rank}" for rank in stderr]
    assert (sorted(done.stdout.split()), sorted(done.stderr.split())) == expected
    assert sorted(command("logs", "logs", "--prefix", "", *flags.split()).stdout.split()) == expected[1] + expected[0]
