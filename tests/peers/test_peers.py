"""rankpump with the real mlx, submitit and torch. `make test-peers` installs them, and starts sshd and Slurm."""

import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rankpump import compat
from support import RANKPUMP, ROOT, both_engines, popen, py, script

pytestmark = [both_engines, pytest.mark.timeout(600), pytest.mark.filterwarnings("default")]

ALL_REDUCE = script("""
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))
    print("sum", total.item())
    dist.destroy_process_group()
""")


def output_of(args):
    done = subprocess.run(args, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_every_rank_of_an_mlx_ring_shows_its_final_line_in_50_runs():
    for _ in range(50):
        shown = output_of([sys.executable, ROOT / "examples" / "mlx_ring.py", "4"]).stdout
        assert sorted(shown.splitlines()) == [f"[{rank}] sum: 10" for rank in range(4)]


@pytest.mark.parametrize("where", ["local", "ssh", "slurm"])
def test_a_torch_all_reduce_gives_the_right_sum(where):
    ssh = f"ssh -F {shlex.quote(os.environ['TEST_SSH_CONFIG'])}"
    launcher = {
        "local": [*RANKPUMP, "run", "-n", "4"],
        "ssh": [*RANKPUMP, "run", "-n", "2", "--hosts", "node1,node2", "--ssh", ssh],
        "slurm": ["srun", "-N2", *RANKPUMP, "run", "-n", "2"],
    }[where]
    shown = output_of([*launcher, "--env", "GLOO_SOCKET_IFNAME=lo", *ALL_REDUCE]).stdout
    assert sorted(shown.splitlines()) == [f"[{rank}] sum 10" for rank in range(4)]


def test_submitits_own_tests_pass_with_our_function():
    done = output_of(
        script("""
        import pytest, rankpump.compat, submitit.core.utils as utils
        calls = []
        utils.copy_process_streams = lambda *args: (calls.append(1), rankpump.compat.copy_process_streams(*args))
        chosen = ["--pyargs", "submitit.core.test_utils", "-k", "command_function"]
        status = pytest.main(["-q", "-p", "no:cacheprovider", *chosen])
        sys.exit(status or not calls)
        """)
    )
    assert " passed" in done.stdout


def test_our_function_copies_what_submitits_does():
    from submitit.core.utils import copy_process_streams

    copies = []
    for copy in (copy_process_streams, compat.copy_process_streams):
        stdout, stderr = io.StringIO(), io.StringIO()
        with popen(py("numbered(9999); err('a\\r\\nb\\rc')")) as process:
            copy(process, stdout, stderr)
            copies.append((stdout.getvalue(), stderr.getvalue(), process.stdout.closed))
    assert copies[0] == copies[1]


def test_torchrun_shows_the_same_lines_with_our_tail():
    Path("worker.py").write_text(py("numbered(200, 9); err(f'warning {RANK}\\n\\n'); out('10%\\r20%\\r\\né\\n')")[-1])
    flags = ["--master-addr", "127.0.0.1", "--nproc-per-node", "3", "--tee", "3", "--log-dir", "logs", "worker.py"]
    shown = []
    for swap in ("", "import rankpump.compat; api.TailLog = rankpump.compat.TailLog"):
        imports = "import torch.distributed.elastic.multiprocessing.api as api, torch.distributed.run as run"
        code = f"{imports}\n{swap}\nrun.main()"
        done = output_of([sys.executable, "-c", code, *flags])
        tagged = [
            [line for line in text.splitlines() if line.startswith("[default")] for text in (done.stdout, done.stderr)
        ]
        shown.append([sorted(lines, key=lambda line: line.partition(":")[0]) for lines in tagged])
    assert shown[0] == shown[1]
    assert len(shown[0][0]) == 3 * 203
