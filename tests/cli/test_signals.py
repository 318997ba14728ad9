"""Signals to the command, and to a launcher that waits."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from rankpump import Pump
from support import (
    RANKPUMP,
    WINDOWS,
    Background,
    await_files,
    both_engines,
    eventually,
    fast_rankpump,
    has_waiter,
    is_alive,
    linux_only,
    process_state,
    py,
    read_pid,
    script,
    started,
    unix_only,
    with_descendant,
)

pytestmark = both_engines
has_signals = unix_only("such signals")

DESCENDANT = "import signal; signal.signal(15, signal.SIG_IGN); touch(f'child{RANK}', os.getpid()); hang()"


def trapping(name, reaction, then="hang()"):
    trap = f"import signal; signal.signal(signal.{name}, lambda *_: {reaction})"
    return f"{trap}; touch(f'pid{{RANK}}', os.getpid()); {then}"


def pids(*names):
    return [read_pid(f"{name}{rank}") for name in names for rank in range(2)]


def test_ctrl_c_interrupts_wait_and_the_pump_is_still_usable():
    def press():
        eventually(lambda: has_waiter(pump))
        signal.raise_signal(signal.SIGINT) if WINDOWS else os.kill(os.getpid(), signal.SIGINT)

    with Pump() as pump:
        pump.spawn(py("await_file('go')"))
        began = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press).start()
            pump.wait()
        assert time.monotonic() - began < 10
        Path("go").touch()
        assert pump.wait().returncode == 0


@has_signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_ranks_say_goodbye_when_the_command_is_told_to_end(name):
    with started([*RANKPUMP, "run", "-n", "2", *py(trapping("SIGTERM", "(out('bye\\n'), os._exit(0))"))]) as launcher:
        pids("pid")
        launcher.send_signal(number := getattr(signal, name))
        assert launcher.wait() == 128 + number
        assert sorted(launcher.stdout) == [b"[0] bye\n", b"[1] bye\n"]
        assert launcher.stderr.read() == b""


@has_signals
@pytest.mark.parametrize("presses", [1, 2])
def test_ranks_that_ignore_the_request_are_killed_with_their_descendants(presses):
    program = with_descendant(DESCENDANT, trapping("SIGTERM", "touch(f'asked{RANK}')"))
    with started([*fast_rankpump(300 if presses == 1 else 1), "run", "-n", "2", *program]) as launcher:
        everyone, began = pids("pid", "child"), time.monotonic()
        launcher.send_signal(signal.SIGINT)
        await_files("asked0", "asked1")
        if presses == 2:
            time.sleep(0.3)  # a Ctrl-C that comes sooner counts as the same one
            launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
        assert presses == 2 or time.monotonic() - began >= 600 / 300
    assert not any(map(is_alive, everyone))


@has_signals
def test_ctrl_c_ends_the_command_while_nobody_reads_its_output():
    program = py("numbered(20_000); touch('said'); hang()")
    with started([*fast_rankpump(10), "run", "--log-dir", "logs", *program], stderr=subprocess.STDOUT) as launcher:
        await_files("said")
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
    assert os.path.getsize("logs/rank-0.stdout.log") == 2_000_000
    assert '"lost": {"Console()": ' in Path("logs/result.json").read_text()


def test_no_rank_survives_a_killed_command():
    program = with_descendant(DESCENDANT, "touch(f'pid{RANK}', os.getpid()); out('up\\n'); hang()")
    with started([*RANKPUMP, "run", "-n", "2", "--stop-timeout", "1", *program]) as launcher:
        everyone = pids("pid", "child")
        launcher.kill()
    eventually(lambda: not any(map(is_alive, everyone)))


def test_a_daemon_survives_a_command_that_ends_normally():
    program = with_descendant("await_file('go'); touch('survived')")
    subprocess.run([*RANKPUMP, "run", "--grace", "0", *program], check=True, stderr=subprocess.DEVNULL)
    Path("go").touch()
    await_files("survived")


@has_signals
def test_hup_stays_ignored_under_nohup():
    program = py(trapping("SIGUSR2", "touch('go')", "await_file('go')"))
    with started(["nohup", *RANKPUMP, "run", *program]) as launcher:
        read_pid("pid0")
        launcher.send_signal(signal.SIGHUP)
        launcher.send_signal(signal.SIGUSR2)
        assert launcher.wait() == 0


@has_signals
def test_usr1_is_passed_on_once_and_the_job_goes_on():
    program = py(trapping("SIGUSR1", "out('saved\\n')", "await_file('go')"))
    with started([*RANKPUMP, "run", "-n", "2", *program]) as launcher:
        pids("pid")
        launcher.send_signal(signal.SIGUSR1)
        assert {launcher.stdout.readline(), launcher.stdout.readline()} == {b"[0] saved\n", b"[1] saved\n"}
        Path("go").touch()
        assert launcher.wait() == 0
        assert launcher.stdout.read() == b""


@has_signals
def test_ranks_stop_and_go_on_with_the_command():
    program = with_descendant(
        "touch(f'child{RANK}', os.getpid()); await_file('go')", "touch(f'pid{RANK}', os.getpid()); child.wait()"
    )
    with started([*RANKPUMP, "run", "-n", "2", *program], preexec_fn=os.setpgrp) as launcher:
        everyone = [launcher.pid, *pids("pid", "child")]
        launcher.send_signal(signal.SIGTSTP)
        eventually(lambda: all(process_state(pid) == "T" for pid in everyone))
        launcher.send_signal(signal.SIGCONT)
        Path("go").touch()
        assert launcher.wait() == 0


@has_signals
def test_exit_codes_survive_an_ignored_sigchld():
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    with started([*RANKPUMP, "run", *py("os._exit(7)")], preexec_fn=ignore) as launcher:
        assert launcher.wait() == 7


@has_signals
@pytest.mark.parametrize("way", ["run", "spawn"])
@pytest.mark.parametrize("reaction", ["interrupt", "stop"])
@pytest.mark.long
def test_a_signal_during_the_start_leaves_no_rank_running(way, reaction):
    program = script(f"""
        import contextlib, signal, rankpump
        def react(*_):
            if {reaction == "stop"}: owner.stop()
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, react)
        for delay in range(1, 25):
            owner = rankpump.Job(["sleep", "100"]) if {way == "run"} else rankpump.Pump()
            with contextlib.suppress(KeyboardInterrupt), owner:
                signal.setitimer(signal.ITIMER_REAL, delay / 1500, 10)  # again, should a finalizer swallow it
                while True: owner.reconfigure(100) if {way == "run"} else owner.spawn(["sleep", "100"])
            signal.setitimer(signal.ITIMER_REAL, 0)
            with contextlib.suppress(ChildProcessError):
                sys.exit(f"a child is left: {{os.waitpid(-1, os.WNOHANG)}}")
    """)
    subprocess.run(program, check=True)


@has_signals
def test_ranks_do_not_inherit_a_blocked_signal():
    with Pump() as pump:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        try:
            rank = pump.spawn(py("from signal import *; sys.exit(SIGUSR2 in pthread_sigmask(SIG_BLOCK, []))"))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert rank.returncode == 0


@linux_only
def test_ranks_outlive_the_thread_that_started_them_and_get_its_cpus():
    def start():
        os.sched_setaffinity(0, [cpu])
        pump.spawn(script(f"import ctypes; ctypes.CDLL(None).prctl(1, 9); {report}; await_file('go')"))
        await_files("cpus")

    cpu, report = max(os.sched_getaffinity(0)), "touch('cpus', os.sched_getaffinity(0))"
    with Pump() as pump:
        Background(start).result()
        Path("go").touch()
        assert pump.wait().returncode == 0
        assert Path("cpus").read_text() == str({cpu})
