"""A rank that rankpump has started does not outlive its launcher, however and whenever that dies."""

import os
import random
import signal
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from rankpump import Pump, run
from support import (
    PATIENCE,
    RANKPUMP,
    await_files,
    both_engines,
    command_lines,
    eventually,
    fast_clock,
    fast_rankpump,
    is_alive,
    linux_only,
    py,
    read_pid,
    script,
    started,
    unix_only,
)

pytestmark = both_engines
has_signals = unix_only("such signals")

# It prints while it saves, when nobody but the watchdog can read that.
SAVER = py("""
    import signal
    def save(*_): numbered(2000); err('saving'); touch('saved'); os._exit(0)
    signal.signal(signal.SIGTERM, save); touch('pid', os.getpid()); hang()
""")
LAUNCHERS = {
    "run": "rankpump.run(args)",
    "run under a shell": "rankpump.run(['sh', '-c', '\"$@\"; :', '-', *args])",
    "run on a thread": "threading.Thread(target=rankpump.run, args=[args]).start()",
    "run on a pty": "rankpump.run(args, pty=True)",
    "run on one pty": "rankpump.run(args, pty=True, merge_stderr=True)",
    "job": "rankpump.Job(args).reconfigure(1); hang()",
    "spawn": "rankpump.Pump().spawn(args); hang()",
    "spawn with no pipe": "rankpump.Pump().spawn(args, stdout=-3, stderr=-3); hang()",
    "spawn by a thread that has ended": "threading.Thread(target=rankpump.Pump().spawn, args=[args]).start(); hang()",
    "a second pump": "(one := rankpump.Pump()).spawn(['true']); rankpump.Pump().spawn(args); one.close(); hang()",
    "a fork": "rankpump.Pump().spawn(args); os.fork() or (await_file('saved'), os._exit(0)); hang()",
}


def launcher_of(body, args=SAVER):
    return script(f"import threading, rankpump\nargs = {args!r}\n{textwrap.dedent(body)}")


@linux_only
@pytest.mark.parametrize(
    ("kind", "name"), [*((kind, "SIGKILL") for kind in LAUNCHERS), ("run", "SIGTERM"), ("spawn", "SIGHUP")]
)
def test_the_rank_is_asked_to_end_and_can_save(kind, name):
    with started(launcher_of(LAUNCHERS[kind]), start_new_session=True) as launcher:
        rank = read_pid("pid")
        launcher.send_signal(getattr(signal, name))
        eventually(lambda: not is_alive(rank))
    assert os.path.exists("saved")


def test_a_killed_launcher_leaves_no_rank_on_any_system():
    with started(launcher_of(LAUNCHERS["spawn"], py("touch('pid', os.getpid()); hang()"))):
        rank = read_pid("pid")
    eventually(lambda: not is_alive(rank))


@linux_only
@pytest.mark.parametrize("way", ["command", "stop_timeout", "a second pump's", "library"])
def test_a_rank_that_does_not_end_is_killed_after_the_stop_timeout(way):
    handler = "signal.SIG_IGN" if way == "library" else "lambda *_: None"
    args = py(f"import signal; signal.signal(15, {handler}); touch('pid', os.getpid()); hang()")
    job = "job = rankpump.Job(args, stop_timeout=1); job.reconfigure(1); job.flush(); touch('started'); hang()"
    launchers = {
        "command": [*fast_rankpump(30), "run", *args],
        "stop_timeout": launcher_of(job, args),
        "a second pump's": launcher_of(f"rankpump.Pump().spawn(['true']); {job}", args),
        "library": launcher_of(fast_clock(30) + "rankpump.run(args)", args),
    }
    with started(launchers[way]):
        rank = read_pid("pid")
        await_files(*["started"] * (way in ("stop_timeout", "a second pump's")))
        began = time.monotonic()
    eventually(lambda: not is_alive(rank))
    assert 1 <= time.monotonic() - began < 19  # the ten minutes that a signal gives would be 20 s


@linux_only
def test_a_rank_that_saves_has_minutes_if_a_signal_may_have_killed_its_launcher():
    save = "lambda *_: (time.sleep(2.5), touch('saved'), os._exit(0))"  # 75 s on the launcher's clock
    args = py(f"import signal; signal.signal(15, {save}); touch('pid', os.getpid()); hang()")
    with started(launcher_of(fast_clock(30) + "rankpump.run(args)", args)) as launcher:
        rank = read_pid("pid")
        launcher.terminate()
        eventually(lambda: not is_alive(rank))
    assert os.path.exists("saved")


@has_signals
def test_a_rank_that_is_saving_is_not_asked_again_when_its_launcher_dies():
    args = py("""
        import signal
        heard = []; signal.signal(15, lambda *_: heard.append(1)); touch('up')
        while not heard: time.sleep(0.005)
        touch('asked'); await_file('dead'); time.sleep(0.5); touch('heard', len(heard))
    """)
    with started([*RANKPUMP, "run", *args]) as launcher:
        await_files("up")
        launcher.terminate()
        assert launcher.stderr.readline().startswith(b"rankpump: waiting")
    Path("dead").touch()
    assert read_pid("heard") == 1


@has_signals
@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
def test_a_pump_that_is_open_at_the_exit_stops_its_ranks_and_reads_them(ending):
    body = f"rankpump.Pump(rankpump.Console('')).spawn(args); await_file('pid'); {ending}"
    done = subprocess.run(launcher_of(body), capture_output=True, timeout=PATIENCE)
    assert done.stdout.count(b"\n") == 2000
    assert not is_alive(read_pid("pid"))


@pytest.mark.parametrize("others", ["", "rankpump.Pump().spawn([sys.executable, '-c', ''])"])
def test_a_rank_that_is_left_running_at_a_close_is_the_programs_own(others):
    args = py("touch('pid', os.getpid()); await_file('dead'); time.sleep(0.5); touch('survived')")
    body = f"{others}\npump = rankpump.Pump(); pump.spawn(args); pump.close(); touch('closed'); hang()"
    with started(launcher_of(body, args)):
        await_files("closed", "pid")
    Path("dead").touch()
    await_files("survived")


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


@linux_only
def test_one_watchdog_serves_all_pumps_and_ends_with_the_last():
    before = children()
    with Pump() as first, Pump() as second:
        first.spawn(["true"]).wait()
        second.spawn(["true"]).wait()
        run(["true"])
        assert len(children() - before) == 1
    assert children() <= before


def processes_with(word):
    return [pid for pid, words in command_lines().items() if words == b"sleep\0%s\0" % word.encode()]


@linux_only
@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", ["command", "run"])
def test_a_signal_at_any_instant_of_a_start_is_not_lost_and_leaves_no_rank(way, engine):
    """`make test-starts` makes 50 runs of each kind, which is 200 in all."""
    chance = random.Random(f"{way} {engine}")
    word = f"{1000 + os.getpid()}.{chance.randrange(1000)}"  # by which this test's ranks are known
    call = "from rankpump._cli import main, dispatch" if way == "command" else "from rankpump import run"
    start = (
        f"sys.exit(main(['run', '-n', '300', 'sleep', '{word}']))"
        if way == "command"
        else f"run(['sleep', '{word}'], 300)"
    )
    program = script(
        f"import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))\n{call}\nout('!')\n{start}"
    )

    def signal_after(wait, number):
        with started(program, stderr=subprocess.DEVNULL) as launcher:
            assert launcher.stdout.read(1) == b"!"
            began = time.monotonic()
            wait()
            took = time.monotonic() - began
            launcher.send_signal(number)
            assert launcher.wait(PATIENCE) in (-number, 128 + number)
        eventually(lambda: not processes_with(word), lambda: (number, took, processes_with(word)))
        return took

    whole_start = signal_after(lambda: eventually(lambda: len(processes_with(word)) == 300), signal.SIGKILL)
    for count in range(int(os.environ.get("TEST_START_RUNS", "3"))):
        number = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[count % 3]
        signal_after(lambda: time.sleep(chance.uniform(0, whole_start)), number)


@linux_only
def test_as_process_1_the_command_reaps_orphans_and_passes_signals_on():
    container = ["unshare", "--map-root-user", "--fork", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no namespace of pids")
    rank = """orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do sleep 0.01; done
        trap 'echo saved; exit' TERM; kill -TERM 1; while :; do sleep 0.01; done"""
    done = subprocess.run([*container, *RANKPUMP, "run", "sh", "-c", rank], capture_output=True, timeout=PATIENCE)
    assert done.stdout == b"[0] saved\n"
    assert done.returncode == 143
