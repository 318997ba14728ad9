"""A signal reaches a rank's program once, whatever is around it, and the program's helpers outlast it."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from rankpump import Capture, Job, Pump, run
from support import (
    RANKPUMP,
    await_files,
    both_engines,
    command,
    eventually,
    fast_clock,
    fast_rankpump,
    is_alive,
    linux_only,
    process_state,
    py,
    read_pid,
    script,
    started,
    unix_only,
)

pytestmark = [both_engines, unix_only("signal that a rank can trap")]

# Like a trainer, it needs its worker to save. It takes a moment, in which a second signal would show.
TRAINER = py("""
    import signal, subprocess
    worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    helper = subprocess.Popen(["sleep", "100"]); touch("helper", helper.pid)
    heard = []
    for number in (signal.SIGTERM, signal.SIGUSR1): signal.signal(number, lambda number, _: heard.append(number))
    touch("up")
    while not heard: time.sleep(0.005)
    time.sleep(0.4)
    worker.stdin.write(b"saved")
    out(f"{worker.stdout.read(5).decode()} after {[signal.Signals(n).name for n in heard]}\\n")
    if heard[0] != signal.SIGTERM: helper.kill()
""")
PROGRAM = shlex.join(TRAINER)
IDLER = shlex.join(py("touch('up'); hang()"))
SCRIPTS = {
    "exec": f"exec {PROGRAM}",
    "plain": f"{PROGRAM}; echo went on",
    "a trap on exit": f"trap 'echo trap' EXIT; {PROGRAM}; echo went on",
    "a trap": f"trap 'echo trap; exit' TERM USR1; {PROGRAM}; echo went on",
    "a trap that passes it on": f"trap 'kill -TERM $!; echo trap' TERM; trap 'kill -USR1 $!; echo trap' USR1\n"
    f"{PROGRAM} & wait; wait",
    "tee": f"{PROGRAM} | tee log",
    "tee for the script": f"exec > >(tee log); {PROGRAM}; :",
    "timeout": f"timeout 100 {PROGRAM}; echo went on",
    "two shells": f"sh -c {shlex.quote(PROGRAM + '; :')}; echo went on",
    "in the background": f"{PROGRAM} & wait",
}


def write_script(kind):
    if kind == "timeout" and not shutil.which("timeout"):
        pytest.skip("there is no `timeout` here")
    Path("job.sh").write_text(f"#!{shutil.which('bash')}\n{SCRIPTS[kind]}\n")
    os.chmod("job.sh", 0o755)


@pytest.mark.parametrize("kind", SCRIPTS)
def test_term_reaches_the_program_once_and_its_workers_afterwards(kind):
    write_script(kind)
    with Pump(capture := Capture()) as pump:
        pump.spawn(["./job.sh"])
        await_files("up")
        pump.stop()
    assert capture.stdout(0) == b"saved after ['SIGTERM']\n" + b"trap\n" * ("trap" in kind)
    assert not pump.snapshot()[0].killed
    assert not is_alive(read_pid("helper"))


@linux_only
@pytest.mark.parametrize("kind", SCRIPTS)
def test_usr1_reaches_the_program_once(kind):
    write_script(kind)
    with started([*RANKPUMP, "run", "--prefix=", "bash", "job.sh"]) as launcher:
        await_files("up")
        launcher.send_signal(signal.SIGUSR1)
        lines = launcher.stdout.read().splitlines()
        assert launcher.wait() == 0
    assert b"saved after ['SIGUSR1']" in lines
    assert lines.count(b"trap") == ("trap" in kind)


def test_a_script_that_alone_traps_the_signal_gets_it():
    with Pump(capture := Capture()) as pump:
        pump.spawn(["bash", "-c", "trap 'echo trap; kill $!' USR1; sleep 100 & touch up; wait; :"])
        await_files("up")
        pump.send_signal(signal.SIGUSR1)
    assert capture.stdout(0) == b"trap\n" or sys.platform != "linux"


def test_a_program_behind_a_wrapper_that_dies_still_saves():
    with Pump(capture := Capture()) as pump:
        pump.spawn(py(f"import subprocess; subprocess.run({TRAINER!r})"))
        await_files("up")
        pump.stop()
    assert capture.stdout(0) == b"saved after ['SIGTERM']\n"


@linux_only
@pytest.mark.parametrize("missing", ["/proc", "awk"])
def test_a_script_is_stopped_on_a_system_that_lacks(missing, monkeypatch):
    """Without /proc the watchdog asks `ps`, as on macOS. Without awk it can only signal all processes at once."""
    from rankpump._os import watchdog

    old, new = ("-r /proc/self/stat", "-r /nowhere") if missing == "/proc" else (" awk ", " no-awk ")
    assert old in watchdog.FOR_THIS_HOST
    monkeypatch.setattr(watchdog, "FOR_THIS_HOST", watchdog.FOR_THIS_HOST.replace(old, new))
    write_script("tee")
    with Pump(capture := Capture()) as pump:
        pump.spawn(["./job.sh"])
        await_files("up")
        pump.stop()
    assert capture.stdout(0) == (b"saved after ['SIGTERM']\n" if missing == "/proc" else b"")
    assert not pump.snapshot()[0].killed


@linux_only
def test_a_failed_listing_of_processes_is_not_taken_for_an_empty_one(monkeypatch):
    write_script("plain")
    with Pump(capture := Capture()) as pump:
        pump.spawn(["./job.sh"])
        await_files("up")
        listdir = os.listdir
        monkeypatch.setattr(os, "listdir", lambda path: [] if path.startswith("/proc") else listdir(path))
        pump.stop()
    assert capture.stdout(0) == b"saved after ['SIGTERM']\n"


SAVING_UNTIL_TOLD = py("""
    import signal
    if RANK: await_file('up'); await_file('fail'); os._exit(3)
    signal.signal(signal.SIGTERM, lambda *_: (touch('asked'), await_file('go'), out('saved'), os._exit(0)))
    touch('up'); hang()
""")


@pytest.mark.parametrize(("seconds", "is_killed"), [(25, False), (31, True)])
def test_a_rank_has_30_s_after_a_peers_failure(clock, seconds, is_killed):
    Path("fail").touch()
    with Job(SAVING_UNTIL_TOLD, sinks=[]) as job:
        job.reconfigure(2)
        await_files("asked")
        clock.jump(seconds)
        if not is_killed:
            job.flush()
            Path("go").touch()
        assert job.wait()[0].killed == is_killed


@pytest.mark.parametrize("way", ["command", "handle_signals", "a handler of its own", "after a failure"])
def test_a_rank_has_minutes_after_a_signal_from_outside_and_a_second_term_changes_nothing(way):
    calls = {
        "handle_signals": f"rankpump.run({SAVING_UNTIL_TOLD!r}, handle_signals=True)",
        "a handler of its own": "def leave(number, _): signal.signal(15, signal.SIG_IGN); sys.exit(1)\n"
        f"signal.signal(15, leave); rankpump.run({SAVING_UNTIL_TOLD!r})",
    }
    args = [*fast_rankpump(10), "run", "-n", "2", *SAVING_UNTIL_TOLD]
    with started(
        script(f"import signal, rankpump\n{fast_clock(10)}{calls[way]}") if way in calls else args
    ) as launcher:
        await_files("up")
        if way == "after a failure":
            Path("fail").touch()
            await_files("asked")
        launcher.terminate()
        await_files("asked")
        launcher.terminate()
        # The third notice comes 71 s after the request.
        assert all(b"for rank 0 to end" in launcher.stderr.readline() for _ in range(3))
        Path("go").touch()
        assert launcher.stdout.read() == b"[0] saved\n"


@pytest.mark.parametrize("keep_going", [False, True])
def test_what_is_in_a_ranks_session_ends_with_a_job_that_fails(keep_going):
    rank = [
        "sh",
        "-c",
        "sleep 100 >/dev/null 2>&1 & echo $! >new$RANK; mv new$RANK pid$RANK; "
        "[ $RANK = 0 ] || { until [ -e pid0 ]; do sleep 0.01; done; exit 3; }",
    ]
    assert run(rank, 2, keep_going=keep_going, sinks=[]).returncode == 3
    assert not is_alive(read_pid("pid0"))
    assert not is_alive(read_pid("pid1"))


def test_a_daemon_of_a_job_that_succeeds_is_left_alone():
    assert command("run", "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $! >pid").returncode == 0
    daemon = read_pid("pid")
    assert is_alive(daemon)
    os.kill(daemon, signal.SIGKILL)


def test_a_job_inside_a_rank_ends_with_the_outer_one():
    with started([*RANKPUMP, "run", "--prefix=", *RANKPUMP, "run", "--prefix=", *TRAINER]) as launcher:
        await_files("up")
        launcher.terminate()
        assert launcher.stdout.read() == b"saved after ['SIGTERM']\n"
    eventually(lambda: not is_alive(read_pid("helper")))


@linux_only
def test_at_a_hang_ranks_save_and_a_stuck_one_still_gives_its_stack(monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setattr("rankpump._launch.pythons._own_scripts", lambda: "/nowhere")  # where py-spy could be
    program = py("""
        import signal
        def stuck_with_a_handler(): hang()
        def stuck_without_one(): hang()
        if RANK == 0: signal.signal(signal.SIGTERM, lambda *_: (touch('saved'), os._exit(0)))
        if RANK == 1: signal.signal(signal.SIGTERM, lambda *_: touch('asked'))
        touch(f'up{RANK}')
        while not all(os.path.exists(f'up{rank}') for rank in range(3)): out('starting\\n'); time.sleep(0.05)
        stuck_with_a_handler() if RANK < 2 else stuck_without_one()
    """)
    result = run(program, 3, hang_timeout=1.5, stop_timeout=2, sinks=[])
    assert os.path.exists("saved")
    assert os.path.exists("asked")
    assert [rank.returncode for rank in result] == [0, -signal.SIGABRT, -signal.SIGABRT]
    assert "stuck_with_a_handler" in result.report()
    assert "stuck_without_one" in result.report()


@linux_only
def test_a_signal_that_nothing_catches_ends_the_script_with_its_program():
    with Pump(capture := Capture()) as pump:
        pump.spawn(["bash", "-c", f"{IDLER}; echo went on"])
        await_files("up")
        pump.send_signal(signal.SIGUSR1)
    assert pump.snapshot().returncode == -signal.SIGUSR1
    assert capture.stdout(0) == b""


@linux_only
@pytest.mark.parametrize("text", ["out=$({}); echo went on", "while read l; do :; done < <({}); echo went on"])
def test_a_program_saves_though_its_suspended_shell_is_its_reader(text):
    loud = py("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: (numbered(5000), touch("saved"), os._exit(0)))
        touch("up"); hang()
    """)
    with Pump(capture := Capture()) as pump:
        pump.spawn(["bash", "-c", text.format(shlex.join(loud))])
        await_files("up")
        pump.stop()
    assert os.path.exists("saved")
    assert capture.stdout(0) == b""


@linux_only
def test_a_script_that_is_continued_during_a_stop_is_suspended_again():
    saver = py("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: (touch("saving"), await_file("go"), os._exit(0)))
        touch("up"); hang()
    """)
    with Pump(capture := Capture()) as pump:
        shell = pump.spawn(["bash", "-c", f"{shlex.join(saver)}; echo went on"]).pid
        await_files("up")
        pump.stop(wait=False)
        await_files("saving")
        os.killpg(shell, signal.SIGCONT)
        eventually(lambda: process_state(shell) == "T")
        Path("go").touch()
    assert capture.stdout(0) == b""


@linux_only
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_trap_goes_first_if_it_alone_can_make_the_program_save(shell):
    saver = py("""
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.3), out("saved\\n"), os._exit(0)))
        touch("up"); hang()
    """)
    with Pump(capture := Capture()) as pump:
        pump.spawn([shell, "-c", f"trap 'kill -USR1 $!; wait' TERM; {shlex.join(saver)} & wait"])
        await_files("up")
        pump.stop()
    assert capture.stdout(0) == b"saved\n"


def test_a_trap_does_not_hold_up_the_stop_of_a_program_in_the_foreground():
    with Pump(capture := Capture()) as pump:
        pump.spawn(["bash", "-c", f"trap 'echo trap; exit' TERM; {IDLER}; :"])
        await_files("up")
        pump.stop()
    assert not pump.snapshot()[0].killed
    assert capture.stdout(0) == b"trap\n"
