"""`--slurm`: one launcher for a whole allocation, on a real Slurm."""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest
from jobs import LONG_PATIENCE, SLURM, BatchJob, await_long, salloc, slurm

import rankpump
from emulated_terminal import Terminal
from support import (
    ROOT,
    SAVING_FOR_TEN_SECONDS,
    Background,
    await_files,
    both_engines,
    command,
    command_lines,
    eventually,
    fast_rankpump,
    is_alive,
    peak_mib,
    py,
    read_pid,
    script,
)

pytestmark = [both_engines, pytest.mark.timeout(300)]

# Each rank says who it is, and its parent is its node's relay.
WAITING = py("touch(f'relay{RANK}', os.getppid()); touch(f'pid{RANK}', os.getpid()); out('up\\n'); hang()")


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_ranks_get_their_places_and_one_folder_has_them_all():
    show = "echo $SLURMD_NODENAME $RANK $LOCAL_RANK $GROUP_RANK $WORLD_SIZE $OWN $MASTER_ADDR $MASTER_PORT"
    flags = "--prefix", "{host} ", "--log-dir", "logs", "--env", "OWN=x"
    with BatchJob([*SLURM, "-n", 2, *flags, "sh", "-c", show]) as job:
        rows = sorted((line.split() for line in job.finish().splitlines()), key=lambda row: row[2])
    assert [row[:2] for row in rows] == [[host, host] for host in job.hosts for _ in range(2)]
    assert [" ".join(row[2:7]) for row in rows] == ["0 0 0 4 x", "1 1 0 4 x", "2 0 1 4 x", "3 1 1 4 x"]
    assert {tuple(row[7:]) for row in rows} == {("127.0.0.1", rows[0][8])}
    report = command("report", "logs")
    assert report.returncode == 0
    assert f"Slurm job {job.id}: 4 ranks on {', '.join(job.hosts)}" in report.stdout


def test_the_library_runs_on_it_with_functions_input_and_another_size():
    launcher = script("""
        import rankpump
        def args(rank): return ["sh", "-c", f"echo {rank} $WORD $WORLD_SIZE"]
        with rankpump.Job(args, slurm=True, env=lambda rank: {"WORD": "ab"[rank % 2]}) as job:
            for n in (1, 2):
                job.reconfigure(n)
                job.wait().check(complete=True)
    """)
    lines = salloc(*launcher).stdout.splitlines()
    assert sorted(lines[:2]) == ["[0] 0 a 2", "[1] 1 b 2"]
    assert sorted(lines[2:]) == ["[0] 0 a 4", "[1] 1 b 4", "[2] 2 a 4", "[3] 3 b 4"]


def test_input_reaches_ranks_on_every_node():
    data = random.Random(1).randbytes(1 << 20)
    Path("input").write_bytes(data)
    program = py("import zlib; print(zlib.crc32(sys.stdin.buffer.read()))")
    with open("input", "rb") as file:
        done = salloc(*SLURM, "--stdin", "all", "--prefix", "", *program, stdin=file)
    assert done.stdout.split() == [str(zlib.crc32(data))] * 2


def test_each_node_counts_its_own_gpus():
    Path("node").write_text('CUDA_VISIBLE_DEVICES=$(seq -s, 0 "$SLURM_NODEID") exec "$@"\n')
    done = salloc(*SLURM, "-n", "gpu", "--srun", "srun sh node", "--prefix", "", "printenv", "LOCAL_WORLD_SIZE")
    assert sorted(done.stdout.split()) == ["1", "2", "2"]


def test_settings_of_the_batch_script_and_a_nodes_banner_do_no_harm(monkeypatch):
    for name in ("SLURM_LABELIO", "SLURM_UNBUFFEREDIO", "SLURM_KILL_BAD_EXIT"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("SLURM_EXPORT_ENV", "NONE")
    Path("node").write_text('printf "welcome"; exec "$@"\n')
    done = salloc("--ntasks-per-node=4", "--overcommit", *SLURM, "--srun", "srun sh node", "echo", "hello")
    assert sorted(done.stdout.splitlines()) == ["[0] hello", "[1] hello"]
    assert done.stderr == "rankpump: welcome\n" * 2


def test_ranks_keep_the_scripts_number_of_cpus():
    assert salloc("--cpus-per-task=1", *SLURM, "--prefix", "", "printenv", "SLURM_CPUS_PER_TASK").stdout == "1\n" * 2


def test_rank_0_gets_the_commands_own_input():
    assert salloc(*SLURM, "sh", input="exit 9\n").returncode == 9


def test_a_step_that_slurm_refuses_once_is_tried_again():
    Path("busy").write_text(
        '#!/bin/sh\n[ -e refused ] && exec srun "$@"\ntouch refused; echo "srun: error: busy" >&2\n'
    )
    done = salloc(*SLURM, "--srun", "sh busy", "echo", "hello")
    assert "srun: error: busy" in done.stderr
    assert done.stdout.count("hello") == 2


def test_quit_from_scancel_shows_the_stacks_and_kills_nobody():
    with BatchJob([*SLURM, *py("touch(f'up{RANK}'); await_file('go'); out('alive\\n')")]) as job:
        await_files("up0", "up1")
        slurm("scancel", "--signal=QUIT", job.id)
        eventually(lambda: "ranks 0-1 still running" in job.output(), job.output)
        Path("go").touch()
        assert job.finish().count("alive") == 2


def test_a_job_that_slurm_suspends_under_salloc_is_neither_lost_nor_hung():
    program = py(
        "touch(f'up{RANK}', os.environ['SLURM_JOB_ID'])\nwhile not os.path.exists('go'): out('.'); time.sleep(0.1)"
    )
    # On this clock, nodes are given up after 20 s.
    job = Background(lambda: salloc(*fast_rankpump(3), "run", "--slurm", "--hang-timeout", 19, *program))
    await_long(lambda: os.path.exists("up0") and os.path.exists("up1"))
    slurm("scontrol", "suspend", str(read_pid("up0")))
    job.join(25)
    slurm("scontrol", "resume", str(read_pid("up0")))
    Path("go").touch()
    assert job.result().returncode == 0


def test_a_relay_that_dies_in_a_flood_does_no_harm_to_the_other_nodes_output():
    flood = "echo $PPID >new$RANK; mv new$RANK relay$RANK; exec yes $RANK"
    with BatchJob(
        [*SLURM, "--contains", "nothing", "--log-dir", "logs", "--log-limit", "1M", "sh", "-c", flood]
    ) as job:
        await_files("relay0", "relay1", "logs/rank-1.stdout.log")
        eventually(lambda: os.path.getsize("logs/rank-1.stdout.log"))
        os.kill(read_pid("relay1"), signal.SIGKILL)
        job.finish()
    result = rankpump.open_logs("logs").result()
    assert result[0].stdout.reason == "eof"
    assert result[0].returncode == -signal.SIGTERM
    assert result.culprit.rank == 1


@pytest.mark.parametrize(
    ("version", "words"), [(None, "has no rankpump, neither in"), ("0.0.7", "has rankpump 0.0.7, but the launcher")]
)
@pytest.mark.parametrize("has_our_python", [True, False])
def test_a_node_without_this_rankpump_is_named_before_any_rank_starts(version, words, has_our_python):
    Path("other/rankpump").mkdir(parents=True)
    Path("other/rankpump/__init__.py").write_text(f"__version__ = {version!r}")
    if version and not has_our_python:
        Path("bin").mkdir()
        Path("bin/rankpump").write_text(f"#!/bin/sh\necho 'rankpump {version} (rust engine)'\n")
        Path("bin/rankpump").chmod(0o755)
    # On node 1 this replaces the path of our Python, which is the shell's fourth word, as a container would.
    python = "/no/python" if not has_our_python else sys.executable if version else "/usr/bin/python3"
    Path("node").write_text(f"""
        [ $SLURM_NODEID = 0 ] && exec "$@"
        echo $SLURMD_NODENAME >host; a=$1 b=$2 c=$3; shift 4
        PATH=$PWD/bin:/usr/bin:/bin PYTHONPATH={"other" if version else ""} exec "$a" "$b" "$c" {python} "$@"
    """)
    done = salloc(*SLURM, "--srun", "srun sh node", "touch", "started")
    assert f"rankpump: cannot start: {Path('host').read_text().strip()} {words}" in done.stderr
    assert done.returncode == 126
    assert os.path.exists("started") is False


def test_a_node_without_our_python_uses_the_rankpump_on_its_path():
    Path("node").write_text(
        f'a=$1 b=$2 c=$3; shift 4; PATH={Path(sys.executable).parent}:$PATH exec $a $b "$c" /no "$@"'
    )
    assert salloc(*SLURM, "--srun", "srun sh node", "echo", "hello").stdout.count("hello") == 2


def test_a_rank_that_has_died_and_not_exited_is_found_on_its_node():
    Path("train.py").write_text(
        "import os, threading\nthreading.Timer(200, print).start()\n1 / int(os.environ['RANK'])"
    )
    done = salloc(*fast_rankpump(2), "run", "--slurm", "train.py")
    assert "caused the failure: it raised an uncaught exception, did not exit" in done.stderr
    assert done.returncode == 1


def test_a_program_that_one_node_lacks_starts_nowhere():
    Path("node").write_text('[ $SLURM_NODEID = 1 ] || PATH=$PWD:$PATH; exec "$@"\n')
    Path("train").write_text("#!/bin/sh\ntouch started\n")
    Path("train").chmod(0o755)
    done = salloc(*SLURM, "--srun", "srun sh node", "train")
    assert "cannot start on n" in done.stderr
    assert done.returncode == 127
    assert os.path.exists("started") is False


@pytest.mark.parametrize(
    ("before", "flags", "words"),
    [
        (["srun"], [], "leave srun out"),
        ([], ["--nnodes", 3], "has only 2"),
        ([], ["--srun", "srun --label"], "cannot have --label"),
    ],
)
def test_what_cannot_work_is_refused(before, flags, words):
    done = salloc(*before, *SLURM, *flags, "touch", "started")
    assert words in done.stderr
    assert os.path.exists("started") is False


def test_a_job_that_prints_on_one_rank_is_not_taken_for_hung():
    program = py("for _ in range(100): RANK or out('.\\n'); time.sleep(0.1)")
    assert salloc(*SLURM, "--hang-timeout", 4, *program).returncode == 0


def end_by_cancel(job):
    slurm("scancel", job.id)


def end_by_time_limit(job):
    slurm("scontrol", "update", f"JobId={job.id}", "EndTime=now+2")


def end_by_requeue(job):
    slurm("scontrol", "requeue", job.id)


@pytest.mark.parametrize(
    ("end", "reason"),
    [(end_by_cancel, ""), (end_by_time_limit, " due to time limit"), (end_by_requeue, " due to job requeue")],
)
def test_when_slurm_ends_the_job_ranks_save_for_ten_seconds_and_the_report_says_why(end, reason):
    with BatchJob([*SLURM, "--log-dir", "logs", *SAVING_FOR_TEN_SECONDS]) as job:
        await_files("up0", "up1")
        end(job)
        output = job.finish()
    said = f"Slurm job {job.id} was cancelled{reason}\n"
    assert {"[0] saved", "[1] saved"} <= set(output.splitlines())
    assert f"the job was stopped by SIGTERM: {said}" in output
    assert said in command("report", "logs").stdout
    result = rankpump.open_logs("logs").result()
    assert result.outcome == "stopped"
    assert result.complete


COUNTING = py("""
    import signal
    for number in (signal.SIGUSR1, signal.SIGTERM): signal.signal(number, lambda number, _: out(f'got {number}\\n'))
    touch(f'relay{RANK}', os.getppid()); await_file('end')
""")


def to_all_processes(job, name):
    slurm("scancel", f"--signal={name}", job.id)


def to_the_launcher(job, name):
    slurm("scancel", "--batch", f"--signal={name}", job.id)


def to_the_tasks(job, name):
    """As on a cluster with proctrack/cgroup."""
    for rank in range(2):
        os.kill(read_pid(f"relay{rank}"), signal.Signals[f"SIG{name}"])


@pytest.mark.parametrize("name", ["USR1", "TERM"])
@pytest.mark.parametrize(
    "ways",
    [[to_all_processes], [to_the_launcher], [to_the_tasks], [to_all_processes, to_the_launcher]],
    ids=lambda ways: " and ".join(way.__name__ for way in ways),
)
def test_each_rank_gets_a_signal_once(ways, name):
    with BatchJob([*SLURM, *COUNTING]) as job:
        await_files("relay0", "relay1")
        for send in ways:
            send(job, name)
        eventually(lambda: job.output().count("] got") >= 2)
        with pytest.raises(TimeoutError):  # a second one would come within this time
            await_briefly(lambda: job.output().count("] got") > 2, seconds=2)
        Path("end").touch()
        lines = sorted(line for line in job.finish().splitlines() if line.startswith("["))
    assert lines == [f"[{rank}] got {signal.Signals[f'SIG{name}'].value}" for rank in range(2)]


def await_briefly(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


def test_ctrl_c_in_salloc_is_a_gentle_stop():
    program = py("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), out('saved\\n'), os._exit(0)))
        touch(f'up{RANK}'); hang()
    """)
    Path("launch").write_text(shlex.join([*SLURM, *program]))
    with Terminal(["salloc", "--quiet", "--nodes=2", "bash", "--norc"], HISTFILE=os.devnull) as terminal:
        terminal.type("sh launch\n")
        await_long(lambda: os.path.exists("up0") and os.path.exists("up1"))
        terminal.type("\x03")
        terminal.await_text("[0] saved")
        terminal.await_text("[1] saved")
        terminal.type("exit\n")
        terminal.finish()


def our_srun():
    found = command_lines().items()
    pids = [pid for pid, line in found if line.startswith(b"srun\0") and os.readlink(f"/proc/{pid}/cwd") == os.getcwd()]
    return next(pid for pid in pids if parent_of(pid) not in pids)


def test_a_killed_relay_is_named_by_its_host_and_its_ranks_are_gone_before_the_restart():
    program = py("""
        import signal
        if os.environ['RANKPUMP_ATTEMPT'] == '1': sys.exit(not os.path.exists('saved1'))
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(3 * RANK), touch(f'saved{RANK}'), os._exit(0)))
        touch(f'relay{RANK}', os.getppid()); hang()
    """)
    with BatchJob([*SLURM, "--log-dir", "logs", "--max-restarts", 1, *program]) as job:
        read_pid("relay0")
        os.kill(read_pid("relay1"), signal.SIGKILL)
        output = job.finish()
    host = job.hosts[1]
    assert (
        f"rank 1 on {host} failed first: exit code 255 (a stand-in for the real one, since the rankpump on {host}"
        in output
    )
    assert rankpump.open_logs("logs").result().outcome == "succeeded"


@pytest.mark.parametrize("victim", ["srun", "launcher"])
def test_no_rank_is_left_when_srun_or_the_launcher_is_killed(victim):
    launch = shlex.join([*SLURM, "--log-dir", "logs", *WAITING])
    with BatchJob(
        f"{launch} & echo $! >launcher.new; mv launcher.new launcher; wait $!; touch ended; sleep 100"
    ) as job:
        pids = [read_pid(f"pid{rank}") for rank in range(2)]
        eventually(lambda: job.output().count("] up") == 2)
        os.kill(our_srun() if victim == "srun" else read_pid("launcher"), signal.SIGKILL)
        await_files("ended")
        eventually(lambda: not any(map(is_alive, [*pids, read_pid("relay0"), read_pid("relay1")])))
    report = command("report", "logs")
    assert (
        "the launcher lost ranks 0-1 on several hosts at once"
        if victim == "srun"
        else "died before it could record an end"
    ) in report.stdout
    assert report.returncode == 1


def test_a_node_that_no_longer_answers_is_given_up():
    with BatchJob([*fast_rankpump(4), "run", "--slurm", *WAITING]) as job:
        pids = [read_pid(f"pid{rank}") for rank in range(2)]
        eventually(lambda: job.output().count("] up") == 2)
        os.kill(read_pid("relay1"), signal.SIGSTOP)
        assert f"the rankpump on {job.hosts[1]} has not answered for 60 s" in job.finish()
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_job_that_has_lost_a_node_is_not_restarted():
    Path("job").write_text(f"#!/bin/sh\nexec {shlex.join([*SLURM, '--max-restarts', '1', *WAITING])}\n")
    done = subprocess.run(
        [
            ROOT / "scripts" / "with-slurm",
            "sh",
            "-c",
            "sbatch --wait --no-kill -N2 -o out job & until [ -e pid1 ]; do sleep 0.1; done; "
            "scontrol update node=n2 state=down reason=test; wait",
        ],
        env={**os.environ, "NODES": "2"},
        timeout=LONG_PATIENCE,
    )
    assert "not starting again: Slurm job 1 has only 1 of its 2 nodes" in Path("out").read_text()
    assert "rank 1 on n2 " in Path("out").read_text()
    assert done.returncode == 0


def test_512_ranks_on_8_nodes_deliver_every_byte_and_every_line_whole():
    noise = random.Random(2)
    lines = [b"x" * 100_000, *(noise.randbytes(size).translate(None, b"\n\r") for size in range(1, 3000, 37))]
    Path("said").write_bytes(said := b"\n".join(lines) + b"\n")
    flags = "-n", 64, "--log-dir", "logs", "--contains", "xxxxxxxx"
    done = salloc(*SLURM, *flags, "sh", "-c", "cat said; echo $RANK >&2", nodes=8)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(f"[{rank}] {'x' * 100_000}" for rank in range(512))
    assert [rank for rank in range(512) if Path(f"logs/rank-{rank}.stdout.log").read_bytes() != said] == []
    assert [rank for rank in range(512) if Path(f"logs/rank-{rank}.stderr.log").read_text() != f"{rank}\n"] == []
    assert json.loads(Path("logs/result.json").read_text())["complete"] is True


def test_a_stalled_console_pauses_the_ranks_and_fills_no_memory():
    flood = ["sh", "-c", "echo $PPID >relay.$RANK; mv relay.$RANK relay$RANK; echo $$ >pid$RANK; yes | head -c 400M"]
    args = ["salloc", "--quiet", "--nodes=2", *SLURM, "--overflow", "block", "--prefix", "", *flood]
    with subprocess.Popen(args, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as launcher:
        await_long(lambda: os.path.exists("relay0") and os.path.exists("relay1"))
        relays, sent = [read_pid(f"relay{rank}") for rank in range(2)], []

        def has_stalled():
            sent.append([Path(f"/proc/{pid}/io").read_text().split()[1] for pid in relays])
            return len(sent) > 300 and sent[-1] == sent[-300]

        eventually(has_stalled)
        peak = max(map(peak_mib, relays))
        size = sum(iter(lambda: len(launcher.stdout.read1(1 << 20)), 0))
    assert peak < 150
    assert size == 800 << 20
    assert launcher.returncode == 0


def test_the_example_script_runs(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    examples = ROOT / "examples"
    args = ["sbatch", "--wait", "-o", "out", examples / "train.sbatch", examples / "train.py"]
    assert subprocess.run(args, timeout=LONG_PATIENCE).returncode == 0
    assert Path("out").read_text().count("the slope is 3.000") == 4
