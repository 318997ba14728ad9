"""Jobs through a real sshd, which scripts/with-sshd starts on loopback as the hosts node1 and node2."""

import json
import os
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from servers import SSH, own_server

from rankpump import Capture, Console, Job, run
from support import (
    RANKPUMP,
    SAVING_FOR_TEN_SECONDS,
    await_files,
    both_engines,
    command,
    eventually,
    is_alive,
    numbered,
    process_state,
    py,
    read_pid,
    started,
    with_descendant,
)

pytestmark = both_engines

REMOTE = ["--hosts", "node[1-2]", "--ssh", SSH, "--env", "MASTER_ADDR=127.0.0.1"]  # both hosts are this machine
STUBBORN = with_descendant(
    """
    import signal; signal.signal(15, signal.SIG_IGN)
    os.close(1); os.close(2); touch(f'child{RANK}', os.getpid()); hang()
    """,
    """
    import signal; signal.signal(15, lambda *_: (out('bye\\n'), os._exit(0)))
    touch(f'pid{RANK}', os.getpid()); hang()
    """,
)


def everyone():
    return [read_pid(f"{name}{rank}") for name in ("pid", "child") for rank in range(2)]


def test_ranks_get_their_place_and_everything_as_typed(monkeypatch):
    os.mkdir(folder := "it's $HOME; here")
    monkeypatch.setenv("NOT_PASSED", "1")
    Path("hosts").write_bytes(b"\xef\xbb\xbf# mine\r\nnode1 slots=1\r\n\r\nroot@node2\r\n")
    words = ["--x=a b", "$HOME", "it's", ";", "", "`id`", "two\nlines", "é\\"]
    value = "a 'b' \"c\" $d\n\\e\n"
    program = py("import json; out(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()])); err('apart')")
    result = run(
        [*program, *words], 2, hostfile="hosts", ssh=SSH, cwd=folder, env={"V": value}, sinks=[capture := Capture()]
    )
    assert [(rank.host, rank.returncode) for rank in result] == [("node1", 0), ("node2", 0), ("node2", 0)]
    (_, first, _), _, (argv, env, cwd) = (json.loads(capture.stdout(rank)) for rank in range(3))
    assert argv == words
    assert cwd == os.path.abspath(folder)
    assert capture.stderr(2) == b"apart"
    assert result.complete is True
    expected = {"RANK": "2", "LOCAL_RANK": "1", "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    expected |= {"MASTER_PORT": first["MASTER_PORT"], "PYTHONUNBUFFERED": "1", "V": value, "NOT_PASSED": None}
    assert {name: env.get(name) for name in expected} == expected


def test_40_ranks_all_start_once():
    done = command("run", "-n", 20, *REMOTE, "sh", "-c", "echo $RANK >> started; echo up")
    assert done.returncode == 0
    assert done.stdout.count("up\n") == 40
    assert done.stderr == ""
    assert sorted(map(int, Path("started").read_text().split())) == list(range(40))


def test_a_connection_that_is_reset_is_tried_again():
    reset = 'echo "kex_exchange_identification: Connection reset" >&2; exit 255'
    Path("flaky").write_text(f'if mkdir first 2>/dev/null; then {reset}; fi\nexec {SSH} "$@"')
    done = command("run", "--hosts", "node1", "--ssh", "sh flaky", "sh", "-c", "echo once >> started")
    assert done.returncode == 0
    assert Path("started").read_text() == "once\n"


def test_the_host_shows_in_prefixes_logs_and_the_report():
    program = py("out('hi\\n'); os.kill(os.getpid(), 9) if RANK == 3 else hang()")
    done = command("run", "-n", 2, *REMOTE, "--prefix", "{host}/{local_rank} ", "--json", "json", *program)
    assert done.returncode == 137
    assert "node2/1 hi\n" in done.stdout
    assert done.stderr.startswith("rankpump: rank 3 on node2 failed first: exit code 137 (a shell's code for SIGKILL)")
    assert {entry["rank"]: entry["host"] for entry in map(json.loads, Path("json").read_text().splitlines())}[
        3
    ] == "node2"


def test_an_unreachable_host_is_reported_and_no_rank_starts():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = f"Host down\n HostName 127.0.0.1\n Port {closed.getsockname()[1]}\n"
        Path("config").write_text(config + Path(os.environ["TEST_SSH_CONFIG"]).read_text())
        done = command("run", "--hosts", "node1,down", "--ssh", "ssh -F config", "touch", "started")
    assert done.returncode == 126
    assert os.path.exists("started") is False
    assert done.stderr.startswith("rankpump: cannot reach down: ssh: connect to host 127.0.0.1")


def test_a_missing_program_or_folder_is_named():
    for program in ("no-such-program", "./no-such-program"):
        done = command("run", *REMOTE, program)
        assert done.returncode == 127
        assert "no-such-program: not found" in done.stderr
    with pytest.raises(OSError, match=r"(?s)cannot start on node1.*working directory"):
        run(["true"], hosts="node1", ssh=SSH, cwd="nowhere")


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_nothing_stays_running_on_the_hosts(name):
    with started([*RANKPUMP, "run", *REMOTE, "--stop-timeout", "2", *STUBBORN]) as launcher:
        pids = everyone()
        launcher.send_signal(getattr(signal, name))
        if name == "SIGINT":
            assert sorted(launcher.stdout) == [b"[0] bye\n", b"[1] bye\n"]
            assert launcher.wait() == 130
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_rank_that_ignores_the_request_is_killed():
    program = py("import signal; signal.signal(15, signal.SIG_IGN); touch('pid', os.getpid()); hang()")
    with Job(program, hosts=["node1"], ssh=SSH, sinks=[]) as job:
        job.reconfigure(1)
        pid = read_pid("pid")
        job.stop(0.2)
        (rank,) = job.wait()
    assert rank.returncode == -9
    assert rank.killed
    eventually(lambda: not is_alive(pid))


def test_usr1_and_ctrl_z_reach_remote_ranks():
    trap = "import signal; signal.signal(signal.SIGUSR1, lambda *_: out('saved\\n')); touch(f'pid{RANK}', os.getpid())"
    program = with_descendant("touch(f'child{RANK}', os.getpid()); await_file('go')", trap + "; sys.exit(child.wait())")
    with started([*RANKPUMP, "run", *REMOTE, *program], preexec_fn=os.setpgrp) as launcher:
        pids = everyone()
        launcher.send_signal(signal.SIGUSR1)
        assert {launcher.stdout.readline(), launcher.stdout.readline()} == {b"[0] saved\n", b"[1] saved\n"}
        launcher.send_signal(signal.SIGTSTP)
        eventually(lambda: all(process_state(pid) == "T" for pid in [launcher.pid, *pids]))
        launcher.send_signal(signal.SIGCONT)
        Path("go").touch()
        assert launcher.wait() == 0


def test_input_and_output_are_exact():
    data = numbered(30_000).decode()
    done = command("run", *REMOTE, "--stdin", 0, "--merge-stderr", "--prefix", "", "sh", "-c", "cat >&2", input=data)
    assert done.stdout == data
    assert done.stderr == ""


def test_a_remote_descendant_that_holds_the_pipe_is_left_after_the_grace():
    program = with_descendant("await_file('go'); touch('survived')", "out('hi'); os._exit(0)")
    result = run(program, hosts="node1", ssh=SSH, grace=0, sinks=[capture := Capture()])
    assert result.returncode == 0
    assert result[0].stdout.reason == "grace"
    assert capture.stdout(0) == b"hi"
    Path("go").touch()
    await_files("survived")


def test_a_lost_connection_is_a_failure_and_ends_its_rank():
    def note_ssh(rank):
        connections.append(rank.process.pid)
        return ""

    connections = []
    with Job(py("touch('pid', os.getpid()); hang()"), hosts="node1", ssh=SSH, sinks=[Console(note_ssh)]) as job:
        job.reconfigure(1)
        pid = read_pid("pid")
        os.kill(connections[0], signal.SIGHUP)
        assert "the connection may have been lost" in job.wait().report()
    eventually(lambda: not is_alive(pid))


def test_a_job_on_hosts_restarts_and_leaves_no_files_there():
    before = set(Path("/tmp").glob("rankpump-*"))
    program = ["sh", "-c", "echo try; ! mkdir failed 2>/dev/null"]
    run(program, hosts="node1", ssh=SSH, max_restarts=1, check=True, sinks=[capture := Capture()])
    assert capture.stdout(0) == b"try\ntry\n"
    assert set(Path("/tmp").glob("rankpump-*")) <= before


def test_the_children_of_the_rank_that_failed_are_ended():
    child = "os.close(1); os.close(2); touch('child', os.getpid()); hang()"
    assert (
        command(
            "run", "--hosts", "node1", "--ssh", SSH, *with_descendant(child, "await_file('child'); os._exit(3)")
        ).returncode
        == 3
    )
    eventually(lambda: not is_alive(read_pid("child")))


def test_a_remote_terminal_is_refused_before_any_secret_is_sent():
    done = command("run", "--hosts", "node1", "--ssh", f"{SSH} -tt", "--env", "TOKEN=s3cret", "true")
    assert done.returncode == 126
    assert "gave it a terminal" in done.stderr
    assert ("s3cret" in done.stdout) is False


def test_a_stop_over_ssh_gives_a_whole_session_the_time_to_save():
    # The wrapper dies at once. The worker is in another group, and does not hold the connection open.
    wrapped = ["sh", "-c", 'timeout 100 "$@" >log$RANK 2>&1; echo done', "-", *SAVING_FOR_TEN_SECONDS]
    with started([*RANKPUMP, "run", *REMOTE, "--stop-timeout", "30", *wrapped]) as launcher:
        await_files("up0", "up1")
        launcher.terminate()
        said = launcher.stderr.read()
        assert launcher.wait() == 143
        assert b"waiting up to" in said
        assert (b"killed" in said) is False
    assert [Path(f"log{rank}").read_text() for rank in range(2)] == ["saved\n"] * 2


def test_a_remote_rank_is_where_the_user_is_by_that_name(monkeypatch):
    os.makedirs("real/sub")
    os.symlink("real", "link")
    monkeypatch.setenv("PWD", named := os.path.abspath("link"))
    monkeypatch.chdir("link")
    run(["printenv", "PWD"], hosts="node1", ssh=SSH, cwd="sub", sinks=[capture := Capture()])
    assert capture.stdout(0).decode() == f"{named}/sub\n"


def test_a_remote_script_with_crlf_has_its_cause_named():
    Path("program").write_bytes(b"#!/bin/sh\r\n")
    os.chmod("program", 0o755)
    done = command("run", *REMOTE, "./program")
    assert done.returncode == 127
    assert "ends in CRLF" in done.stderr


def test_ranks_go_on_when_the_first_on_a_shared_connection_ends():
    with tempfile.TemporaryDirectory() as short:  # a socket's path has only about 100 bytes
        sharing = f"{SSH} -o ControlMaster=auto -o ControlPath={short}/%n"
        program = py("[await_file(f'ended{other}') for other in range(RANK)]; out('ok')")
        with Job(program, hosts="node1", ssh=sharing, sinks=[capture := Capture()]) as job:
            job.reconfigure(12)  # more than the server's MaxSessions
            assert os.listdir(short) == ["node1"]
            for rank in range(12):
                eventually(lambda: job._parts.table.attempt.ranks[rank].ended)  # noqa: B023
                Path(f"ended{rank}").touch()
            result = job.wait()
    assert result.returncode == 0
    assert result.complete is True
    assert {(capture.stdout(rank), capture.stderr(rank)) for rank in range(12)} == {(b"ok", b"")}


def test_a_login_that_pam_refuses_is_tried_twice_at_most():
    os.mkdir("pam")
    Path("pam/sshd").write_text("account required pam_deny.so\nauth required pam_permit.so\n")
    in_private = """unshare --mount sh -c 'mount --bind pam /etc/pam.d && exec "$@"' -"""
    done = command("run", "-n", 8, "--hosts", "node1", "--ssh", own_server("UsePAM=yes", before=in_private), "true")
    assert done.returncode == 126
    assert done.stderr.startswith("rankpump: cannot reach node1: Connection closed") is True
    assert Path("logins").read_text() == "\n\n"


def test_a_banner_shows_once_and_is_no_ranks_output():
    Path("banner").write_text("Authorised users only\n")
    ssh = own_server(f"Banner={os.path.abspath('banner')}", "UsePAM=yes")
    done = command(
        "run", "-n", 3, "--hosts", "node1", "--ssh", ssh, "--log-dir", "logs", "sh", "-c", "echo own >&2; exit 1"
    )
    assert done.stderr.startswith("rankpump: the login to node1 said:\n  Authorised users only\n")
    assert done.stderr.count("Authorised") == 1
    assert {path.read_text() for path in Path("logs").glob("*.stderr.log")} - {""} == {"own\n"}


def test_hosts_that_are_all_reached_on_loopback_get_a_warning():
    done = command("run", "--hosts", "node[1-2]", "--ssh", SSH, "true")
    assert done.returncode == 0
    assert "MASTER_ADDR=127.0.0.1 may not lead there" in done.stderr
    assert command("run", "-n", 2, "--hosts", "node1", "--ssh", SSH, "true").stderr == ""


def test_a_start_fails_in_time_while_another_process_holds_the_pipes_of_ssh():
    Path("wrapper").write_text("setsid sh -c 'until [ -e go ]; do sleep 0.1; done' &\necho no route >&2; exit 255")
    try:
        done = command("run", "--hosts", "node1", "--ssh", "sh wrapper", "true")
    finally:
        Path("go").touch()
    assert done.returncode == 126
    assert done.stderr == "rankpump: cannot reach node1: no route\n"


def test_many_ranks_on_a_host_are_all_asked_to_end_before_any_is_killed():
    rank = "trap 'echo saved; exit' TERM; touch up$RANK; sleep 100 & wait"
    with Job(["sh", "-c", rank], hosts="node1", ssh=SSH, sinks=[capture := Capture()]) as job:
        job.reconfigure(32)
        await_files(*(f"up{rank}" for rank in range(32)))
        job.stop()
        assert [(rank.killed, capture.stdout(rank.rank)) for rank in job.wait()] == [(False, b"saved\n")] * 32
