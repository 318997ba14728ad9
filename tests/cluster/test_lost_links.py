"""Hosts whose connections end or go silent, and ssh commands of the user's own."""

import contextlib
import os
import re
import selectors
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from servers import SSH

from rankpump import open_logs
from support import (
    RANKPUMP,
    await_files,
    both_engines,
    command,
    eventually,
    fast_rankpump,
    is_alive,
    process_state,
    py,
    read_pid,
    started,
)

pytestmark = both_engines

RATE = 10  # so a host's minute of patience takes 6 s


class Relay:
    """Passes connections on to the sshd. Those that it has silenced stay open, and carry nothing more."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sshd = "127.0.0.1", int(re.search(r"Port (\d+)", Path(os.environ["TEST_SSH_CONFIG"]).read_text())[1])
        port = self._server.getsockname()[1]
        self.ssh = f"{SSH} -p {port} -o HostKeyAlias=[127.0.0.1]:{self._sshd[1]}"
        self._sockets, self._must_silence, self._must_end = [], False, False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def go_silent(self):
        self._must_silence = True
        eventually(lambda: not self._must_silence)

    def close(self):
        self._must_end = True
        self._thread.join()
        for end in [self._server, *self._sockets]:
            end.close()

    def _serve(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._server, selectors.EVENT_READ)
            while not self._must_end:
                for key, _ in selector.select(0.01):
                    if key.data is None:
                        self._sockets += self._connect(selector)
                    elif not _pass_on(key.fileobj, key.data):
                        selector.unregister(key.fileobj)
                if self._must_silence:
                    for key in [key for key in selector.get_map().values() if key.data]:
                        selector.unregister(key.fileobj)
                    self._must_silence = False

    def _connect(self, selector):
        ends = self._server.accept()[0], socket.create_connection(self._sshd)
        for source, target in (ends, ends[::-1]):
            selector.register(source, selectors.EVENT_READ, target)
        return ends


def _pass_on(source, target):
    with contextlib.suppress(OSError):
        if data := source.recv(1 << 16):
            target.sendall(data)
            return True
        target.shutdown(socket.SHUT_WR)
    return False


@pytest.fixture
def relay():
    with contextlib.closing(Relay()) as relay:
        yield relay


@pytest.mark.parametrize("reaction", ["os._exit(0)", "None"], ids=["it saves", "it must be killed"])
@pytest.mark.parametrize("may_ask", [True, False], ids=["a new login tells", "only the time tells"])
def test_a_rank_behind_a_silent_link_has_ended_before_its_restart_begins(relay, reaction, may_ask):
    program = py(f"""
        import signal
        if os.environ['RANKPUMP_ATTEMPT'] == '1':
            sys.exit(os.path.exists(f"/proc/{{open('pid').read()}}/fd/1"))
        signal.signal(15, lambda *_: (out('saving\\n'), touch('asked'), {reaction}))
        touch('pid', os.getpid()); hang()
    """)
    flags = ["--hosts", "node1", "--ssh", relay.ssh, "--max-restarts", "1"]
    before = (
        ""
        if may_ask
        else "from rankpump._launch.lost_ranks import LostRanks; LostRanks._is_confirmed = lambda *_: False\n"
    )
    with started([*fast_rankpump(RATE, before), "run", *flags, *program]) as launcher:
        await_files("pid")
        relay.go_silent()
        said = launcher.stderr.read().decode()
        assert launcher.wait() == 0, said
    assert os.path.exists("asked")
    assert "the connection may have been lost" in said
    assert "rank 0 on node1 may still run" in said
    assert "killed" not in said


def test_a_rank_that_cannot_be_reached_is_not_called_killed(relay):
    flags = ["--hosts", "node1", "--ssh", relay.ssh, "--stop-timeout", "1", "--log-dir", "logs"]
    with started([*fast_rankpump(RATE), "run", *flags, *py("touch('pid', os.getpid()); hang()")]) as launcher:
        rank = read_pid("pid")
        relay.go_silent()
        launcher.terminate()
        said = launcher.stderr.read().decode()
    assert "rank 0 on node1 may still run" in said
    assert "killed" not in said
    assert not open_logs("logs").result()[0].killed
    eventually(lambda: not is_alive(rank))


@pytest.mark.parametrize("name", ["SIGSTOP", "SIGTSTP"])
def test_a_launcher_that_is_suspended_for_longer_loses_no_rank(name):
    program = py("touch('up'); await_file('go'); out('done')")
    args = [*fast_rankpump(RATE), "run", "--hosts", "node1", "--ssh", SSH, *program]
    with started(args, preexec_fn=os.setpgrp) as launcher:
        await_files("up")
        launcher.send_signal(getattr(signal, name))
        eventually(lambda: process_state(launcher.pid) == "T")
        time.sleep(100 / RATE)  # the minute, and the stop timeout after it
        launcher.send_signal(signal.SIGCONT)
        Path("go").touch()
        assert launcher.communicate() == (b"[0] done\n", b"")
        assert launcher.wait() == 0


def test_a_rank_whose_host_has_given_us_up_is_no_success():
    Path("ssh-noting").write_text(f'echo $$ >>logins; exec {SSH} "$@"')
    program = py("import signal; signal.signal(15, lambda *_: os._exit(0)); touch('pid', os.getpid()); hang()")
    with started([*fast_rankpump(RATE), "run", "--hosts", "node1", "--ssh", "sh ssh-noting", *program]) as launcher:
        rank = read_pid("pid")
        os.kill(int(Path("logins").read_text().split()[0]), signal.SIGKILL)
        assert launcher.wait() == 255
    eventually(lambda: not is_alive(rank))


def test_no_rank_starts_if_a_host_is_lost_while_another_logs_in():
    slow = 'case "$*" in *node2*) until [ -e go ]; do sleep 0.01; done;; *) echo $$ >>logins;; esac'
    Path("ssh-slow").write_text(f'{slow}; exec {SSH} "$@"')
    with started([*RANKPUMP, "run", "--hosts", "node[1-2]", "--ssh", "sh ssh-slow", "touch", "started"]) as launcher:
        eventually(lambda: os.path.exists("logins") and len(Path("logins").read_text().split()) == 2)
        os.kill(int(Path("logins").read_text().split()[0]), signal.SIGKILL)
        Path("go").touch()
        assert launcher.stderr.read().startswith(b"rankpump: cannot reach node1: the connection was lost")
        assert launcher.wait() == 126
    assert not os.path.exists("started")


def test_a_remote_command_in_sshs_configuration_does_not_keep_us_out():
    config = "RemoteCommand tmux attach\nRequestTTY force\n" + Path(os.environ["TEST_SSH_CONFIG"]).read_text()
    Path("config").write_text(config)
    assert command("run", "--hosts", "node1", "--ssh", "ssh -F config", "echo", "in").stdout == "[0] in\n"


@pytest.mark.parametrize(("own", "interval"), [("", "15"), ("-o ServerAliveInterval=99", "99")])
def test_our_options_apply_to_the_users_ssh_unless_that_contradicts_them(own, interval):
    os.mkdir("bin")
    Path("bin/ssh").write_text('#!/bin/sh\ncase "$*" in *"exec sh") ssh -G "$@" >settings;; esac; exec ssh "$@"')
    os.chmod("bin/ssh", 0o755)
    assert command("run", "--hosts", "node1", "--ssh", f"bin/{SSH} {own}", "true").returncode == 0
    assert {f"serveraliveinterval {interval}", "batchmode yes"} <= set(Path("settings").read_text().splitlines())


def test_input_that_cannot_reach_a_remote_rank_is_named():
    assert "by --stdin" in command("run", "--hosts", "node1", "--ssh", SSH, "cat", input="data").stderr
    assert command("run", "--hosts", "node1", "--ssh", SSH, "cat", input="").stderr == ""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGKILL"])
def test_a_signal_reaches_a_remote_program_behind_a_script_once_and_spares_its_worker(name):
    program = py("""
        import signal, subprocess
        worker, heard = subprocess.Popen(['sleep', '100']), []
        for number in (signal.SIGTERM, signal.SIGUSR1): signal.signal(number, lambda *_: heard.append(1))
        touch('up')
        while not heard: time.sleep(0.005)
        time.sleep(0.4); numbered(2000); touch('heard', len(heard) if worker.poll() is None else 0); worker.kill()
    """)
    with started(
        [*RANKPUMP, "run", "--hosts", "node1", "--ssh", SSH, "bash", "-c", '"$@"; :', "-", *program]
    ) as launcher:
        await_files("up")
        launcher.send_signal(getattr(signal, name))
        launcher.communicate()
        assert read_pid("heard") == 1
