"""How often a job logs in to a real sshd, and what it leaves behind."""

import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from servers import SSH, own_server

from rankpump import Capture, Job, run
from support import (
    PATIENCE,
    RANKPUMP,
    await_files,
    both_engines,
    command,
    command_lines,
    eventually,
    is_alive,
    numbered,
    py,
    read_pid,
    script,
    started,
)

HELLO = ["sh", "-c", "echo $RANK; echo err $RANK >&2"]


@pytest.fixture
def sockets(monkeypatch):
    """Where the launcher makes its folders. It is short, as the path of a socket must be."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def logins_of(n, ssh):
    """It also checks that each rank ran once, and got nothing of ssh's own into its output."""
    Path("logins").write_text("")
    result = run(HELLO, n, hosts="node1", ssh=ssh, sinks=[], check=True)
    assert [(rank.stdout.tail, rank.stderr.tail) for rank in result] == [
        (b"%d\n" % k, b"err %d\n" % k) for k in range(n)
    ]
    return Path("logins").read_text().count("\n")


def processes_naming(text):
    return [pid for pid, words in command_lines().items() if str(text).encode() in words]


@pytest.mark.parametrize(
    ("ranks", "sessions", "logins"), [(8, None, 1), (19, None, 2), (32, None, 4), (3, 1, 4), (8, 3, 3), (16, 50, 1)]
)
def test_a_host_takes_as_few_logins_as_its_server_allows(sockets, ranks, sessions, logins):
    assert logins_of(ranks, own_server("UsePAM=yes", *[f"MaxSessions={sessions}"] * bool(sessions))) == logins
    assert os.listdir(sockets) == []
    # A master's watcher is not our child, so nobody waits for it to die of its SIGKILL.
    eventually(lambda: not processes_naming(sockets))


@pytest.mark.parametrize("refusal", ["-o ControlPath=none", "-S none", "-oControlMaster=no"])
def test_the_user_can_turn_sharing_off(refusal):
    assert logins_of(2, f"{own_server('UsePAM=yes')} {refusal}") == 3


def test_a_jump_host_is_passed_once(sockets):
    # The proxy's own ssh gets the same -F.
    ports = run(["printenv", "SSH_CONNECTION"], 12, hosts="node1", ssh=f"{SSH} -J node2", sinks=[], check=True)
    assert len({rank.stdout.tail for rank in ports}) == 2


@pytest.mark.parametrize("how", ["no", "auto"])
def test_a_users_own_master_is_used_and_lives_on(sockets, how):
    ssh = f"{own_server('UsePAM=yes')} -o ControlPath={sockets}/%C"
    with started([*shlex.split(ssh), "-M", "-N", "node1"]) as master:
        eventually(lambda: os.listdir(sockets))
        ssh += " -o ControlMaster=auto" * (how == "auto")
        assert logins_of(8, ssh) == 0
        assert logins_of(12, ssh) == 1
        check = subprocess.run([*shlex.split(ssh), "-O", "check", "node1"], capture_output=True, check=False)
        assert check.returncode == 0
        assert master.poll() is None


@pytest.mark.parametrize("name", ["remote", "ssh"])
def test_a_command_that_is_not_openssh_gets_the_host_and_the_script_alone(name):
    Path(name).write_text('#!/bin/sh\necho "$*" >>calls\n[ "$1" = -V ] && exit 1\nexec sh\n')
    os.chmod(name, 0o755)
    assert command("run", "-n", 2, "--hosts", "node1", "--ssh", f"./{name}", "true").returncode == 0
    assert Path("calls").read_text().splitlines() == ["-V"] * (name == "ssh") + ["node1 exec sh"] * 3


@both_engines
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_master_socket_or_rank_outlives_the_launcher(sockets, ending):
    rank = "echo $$ >new$RANK; mv new$RANK pid$RANK; exec sleep 100"
    with started([*RANKPUMP, "run", "-n", "10", "--hosts", "node1", "--ssh", SSH, "sh", "-c", rank]) as launcher:
        pids = [read_pid(f"pid{rank}") for rank in range(10)]
        assert [stat.S_IMODE(path.parent.stat().st_mode) for path in sockets.glob("*/ssh")] == [0o700] * 2
        pids += processes_naming(sockets)
        launcher.send_signal(ending)
        launcher.wait()
    eventually(lambda: not (os.listdir(sockets) or any(map(is_alive, pids))))


def test_a_launcher_that_is_killed_while_it_logs_in_leaves_nothing(sockets):
    Path("silent").write_text("echo $$ >new; mv new pid; exec sleep 100")
    with started([*RANKPUMP, "run", "--hosts", "node1", "--ssh", f"{SSH} -o 'ProxyCommand=sh silent'", "true"]):
        proxy = read_pid("pid")
    eventually(lambda: not (os.listdir(sockets) or processes_naming(sockets) or is_alive(proxy)))


def test_a_master_that_dies_fails_its_ranks_and_a_restart_logs_in_again(sockets):
    program = py("os.environ['RANKPUMP_ATTEMPT'] == '1' or (touch(f'pid{RANK}', os.getpid()), hang())")
    with Job(program, hosts="node1", ssh=SSH, sinks=[], max_restarts=1) as job:
        job.reconfigure(2)
        pids = [read_pid(f"pid{rank}") for rank in range(2)]
        for pid in processes_naming(f"\0-N\0-S\0{sockets}"):
            os.kill(pid, signal.SIGTERM)
        assert job.wait().returncode == 0
    eventually(lambda: not any(map(is_alive, pids)))
    assert os.listdir(sockets) == []


@both_engines
def test_ranks_that_flood_one_connection_lose_nothing(monkeypatch):
    os.mkdir(odd := "a 100% ${long} folder")
    monkeypatch.setenv("TMPDIR", os.path.abspath(odd))
    result = run(py("numbered(50_000)"), 4, hosts="node1", ssh=f"{SSH} -vvv", sinks=[capture := Capture()])
    assert result.complete is True
    assert {capture.stdout(rank) for rank in range(4)} == {numbered(50_000)}


def test_a_schedulers_file_gives_the_ranks_and_each_host_shares_its_own_cores():
    Path("hosts").write_text("node1\nnode2\nnode2\n")
    show = ["sh", "-c", "echo $GROUP_RANK $GROUP_WORLD_SIZE ${OMP_NUM_THREADS-unset}"]
    result = run(show, hostfile="hosts", ssh=SSH, master_addr="first", sinks=[])
    share = max(1, int(subprocess.check_output(["nproc"])) // 2)
    assert [rank.stdout.tail.decode() for rank in result] == ["0 2 unset\n", *[f"1 2 {share}\n"] * 2]


def test_a_remote_breakpoint_can_be_driven():
    program = script("RANK == 1 and breakpoint()\npass")
    done = command(
        "run", "-n", 2, "--hosts", "node1", "--ssh", SSH, "--stdin", "prompt", *program, input="p RANK + 41\nc\n"
    )
    assert done.returncode == 0
    assert "[1] (Pdb) 42\n" in done.stdout


def test_the_report_has_the_masters_reason_for_a_lost_connection():
    ssh = own_server("UsePAM=yes", before="sh -c 'echo $$ >pid; exec \"$@\"' -")
    with Job(py("touch('up'); hang()"), hosts="node1", ssh=ssh, sinks=[]) as job:
        job.reconfigure(1)
        await_files("up")
        os.kill(read_pid("pid"), signal.SIGKILL)
        assert re.search(r"may have been lost: .*(closed|reset|pipe)", job.wait().report())


def test_a_stalled_master_of_the_users_does_not_hold_up_a_stop(sockets):
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.bind(f"{sockets}/stalled")
        stalled.listen()
        stalled.settimeout(PATIENCE)
        with started(
            [*RANKPUMP, "run", "--hosts", "node1", "--ssh", f"{SSH} -S {sockets}/stalled", "true"]
        ) as launcher:
            with stalled.accept()[0]:
                launcher.terminate()
                assert launcher.wait(8) == 143
