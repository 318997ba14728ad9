"""A stop gives ranks the time to save their work, reaches all their processes, and says when it kills."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from rankpump import Capture, HandshakeError, Job, Pump, run
from support import (
    RANKPUMP,
    Background,
    await_files,
    both_engines,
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

SAVER = py("""
    import signal
    def save(*_): out('saving\\n'); touch(f'asked{RANK}'); await_file('go'); out('saved\\n'); os._exit(0)
    signal.signal(signal.SIGTERM, save); touch(f'pid{RANK}', os.getpid()); hang()
""")
IN_ANOTHER_GROUP = py(f"import subprocess; subprocess.run({SAVER!r}, preexec_fn=os.setpgrp)")


@pytest.mark.parametrize("seconds", ["30", "inf"])
def test_ranks_get_the_stop_timeout_to_save(seconds):
    with started([*RANKPUMP, "run", "-n", "2", "--stop-timeout", seconds, *SAVER]) as launcher:
        await_files("pid0", "pid1")
        launcher.terminate()
        notice = launcher.stderr.readline().decode()
        assert notice.startswith("rankpump: waiting") is True
        assert notice.endswith("for ranks 0-1 to end\n") is True
        assert ("up to 2" in notice) == (seconds == "30")
        Path("go").touch()
        assert launcher.wait() == 143
        assert launcher.stdout.read().count(b"saved") == 2
        assert launcher.stderr.read() == b""


def test_a_kill_is_announced_and_recorded():
    with started([*RANKPUMP, "run", "--stop-timeout", "0.2", "--log-dir", "logs", *SAVER]) as launcher:
        await_files("pid0")
        launcher.terminate()
        said = launcher.stderr.read().decode()
    assert said == "rankpump: killed rank 0, 0.2 s after SIGTERM: for more time to save work, raise --stop-timeout\n"
    assert json.loads(Path("logs/result.json").read_text())["ranks"][0]["killed"] is True


@pytest.mark.parametrize("cause", ["failure", "timeout", "stop", "reconfigure", "close", "exception", "not ready"])
def test_the_stop_timeout_holds_whatever_began_the_stop(cause, caplog, clock, monkeypatch):
    def args(rank):
        return py("await_file('pid0'); os._exit(3)") if rank else ["sh", "-c", "touch pid0; exec sleep 100"]

    monkeypatch.setattr("rankpump._os.descendants.terminate_sessions", lambda _: None)  # the rank never obeys

    options = {"timeout": {"timeout": 1000}, "not ready": {"ready": "never", "ready_timeout": 0.1}}.get(cause, {})
    job = Job(args, sinks=[], stop_timeout=0.125, **options)
    with contextlib.suppress(ZeroDivisionError, HandshakeError), job:
        job.reconfigure(2 if cause == "failure" else 1)
        actions = {"stop": job.stop, "close": job.close, "exception": lambda: 1 / 0}
        actions["reconfigure"] = lambda: (job.reconfigure(1), job.stop(0))
        actions["timeout"] = lambda: (clock.jump(1000), job.wait())
        actions.get(cause, job.wait)()
    assert (
        caplog.text.count("killed rank 0, 0.125 s after SIGTERM: for more time to save work, raise stop_timeout") == 1
    )


def test_a_killed_descendant_counts_and_a_rank_that_obeys_does_not():
    with Job(lambda rank: ["sleep", "100"] if rank else IN_ANOTHER_GROUP, sinks=[]) as job:
        job.reconfigure(2)
        worker = read_pid("pid0")
        job.stop(0.5)
        result = job.wait()
    assert [rank.killed for rank in result] == [True, False]
    assert is_alive(worker) is False
    assert "rank 0: stopped by the launcher, and killed for not ending in time" in result.report()


def test_a_stop_reaches_and_awaits_the_whole_session():
    with Pump(capture := Capture()) as pump:
        rank = pump.spawn(IN_ANOTHER_GROUP)
        worker = read_pid("pid0")
        stopping = Background(lambda: pump.stop(None))
        await_files("asked0")
        eventually(lambda: rank.returncode)
        assert stopping.is_alive()
        Path("go").touch()
        stopping.result()
    assert capture.stdout(0) == b"saving\nsaved\n"
    assert is_alive(worker) is False


def test_a_process_that_a_handler_starts_to_save_with_is_not_asked_to_end():
    program = py("""
        import signal, subprocess
        save = lambda *_: os._exit(subprocess.call(["sleep", "0.3"], preexec_fn=os.setpgrp))
        signal.signal(signal.SIGTERM, save); touch('up'); hang()
    """)
    with Pump() as pump:
        rank = pump.spawn(program)
        await_files("up")
        pump.stop(None)
    assert rank.returncode == 0


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTSTP"])
def test_the_watchdog_and_ctrl_z_reach_the_whole_session(name):
    with started([*RANKPUMP, "run", "--stop-timeout", "1", *IN_ANOTHER_GROUP], preexec_fn=os.setpgrp) as launcher:
        worker = read_pid("pid0")
        launcher.send_signal(getattr(signal, name))
        eventually(lambda: process_state(worker) == "T" or name == "SIGKILL")
    eventually(lambda: not is_alive(worker) or sys.platform != "linux")


@pytest.mark.parametrize("how", ["blocked", "ignored"])
@pytest.mark.parametrize("way", ["command", "run", "run in a folder"])
def test_ranks_can_be_asked_to_end_however_the_launcher_was_started(how, way):
    def prepare():
        if how == "blocked":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        else:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)

    rank = py("from signal import *; print(getsignal(SIGTERM) == SIG_DFL, list(pthread_sigmask(SIG_BLOCK, [])))")
    call = script(f"import rankpump; rankpump.run({rank!r}, cwd={'.' if 'folder' in way else None!r})")
    args = [*RANKPUMP, "run", *rank] if way == "command" else call
    assert subprocess.check_output(args, preexec_fn=prepare) == b"[0] True []\n"


def test_the_command_hears_a_signal_that_was_blocked_at_its_start():
    def block():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    Path("go").touch()
    with started([*RANKPUMP, "run", *SAVER], preexec_fn=block) as launcher:
        await_files("pid0")
        launcher.terminate()
        assert launcher.wait() == 143
        assert launcher.stdout.read() == b"[0] saving\n[0] saved\n"


def test_a_schedulers_warnings_go_to_the_ranks_and_quit_does_no_harm():
    names = ["SIGXCPU", "SIGALRM", "SIGURG", "SIGVTALRM"]
    numbers = [int(getattr(signal, name)) for name in names]
    program = py(f"""
        import signal
        for number in {numbers}: signal.signal(number, lambda number, _: out(f'{{number}}\\n'))
        touch('up'); await_file('go')
    """)
    with started([*RANKPUMP, "run", *program]) as launcher:
        await_files("up")
        for number in numbers:
            launcher.send_signal(number)
            assert launcher.stdout.readline() == b"[0] %d\n" % number
        launcher.send_signal(signal.SIGQUIT)
        assert launcher.stderr.readline() == b"rankpump: rank 0 still running; Ctrl-C stops the job\n"
        Path("go").touch()
        assert launcher.wait() == 0


@pytest.mark.parametrize("way", ["command", "library"])
def test_a_loss_is_reported_however_often_ctrl_c_is_pressed(way):
    rank = py("numbered(100_000); touch('said'); hang()")
    call = script(f"import rankpump; rankpump.run({rank!r})")
    with (
        open("stderr", "w") as stderr,
        started([*RANKPUMP, "run", *rank] if way == "command" else call, stderr=stderr) as launcher,
    ):
        await_files("said")
        eventually(lambda: launcher.send_signal(signal.SIGINT) or launcher.poll() is not None)
    assert re.search(r"Console\(\) lost 9,\d{3},\d{3} bytes", Path("stderr").read_text())
    assert way == "library" or launcher.returncode == 130


def launcher_with(body, before=""):
    return script(f"import signal, rankpump\n{before}\nargs = {SAVER!r}\n{textwrap.dedent(body)}")


LAUNCHERS = {
    "run": "rankpump.run(args, 2, handle_signals=True)",
    "asleep": "job = rankpump.Job(args, handle_signals=True); job.reconfigure(2); time.sleep(100)",
    "looping": """
        with rankpump.Job(args, sinks=[lines := rankpump.Lines()], handle_signals=True) as job:
            job.reconfigure(2); touch("looping")
            for line in lines: print(line.text, flush=True)
    """,
    "starting": "rankpump.Job(args, ready='never', handle_signals=True).reconfigure(2)",
}


@pytest.mark.parametrize(("kind", "name"), [*((kind, "SIGTERM") for kind in LAUNCHERS), ("run", "SIGINT")])
def test_with_handle_signals_ranks_save_and_the_signal_then_takes_its_course(kind, name):
    with started(launcher_with(textwrap.dedent(LAUNCHERS[kind]) + "\nprint('went on')")) as launcher:
        await_files("pid0", "pid1", *["looping"] * (kind == "looping"))
        launcher.send_signal(number := getattr(signal, name))
        await_files("asked0", "asked1")
        Path("go").touch()
        output = launcher.stdout.read()
        assert launcher.wait() == -number
        assert output.count(b"saved\n") == 2
        assert (b"went on" in output) is False


def test_an_earlier_handler_runs_once_after_the_stop_and_is_put_back():
    before = "signal.signal(15, earlier := lambda *_: print('earlier', flush=True))"
    body = "print(rankpump.run(args, handle_signals=True)[0].stopped, signal.getsignal(15) is earlier)"
    Path("go").touch()
    with started(launcher_with(body, before)) as launcher:
        await_files("pid0")
        launcher.terminate()
        assert launcher.stdout.read() == b"[0] saving\n[0] saved\nearlier\nTrue True\n"
        assert launcher.wait() == 0


def test_with_handle_signals_a_second_ctrl_c_kills_and_usr1_is_passed_on():
    before = "signal.signal(signal.SIGUSR1, lambda *_: touch('heard'))"
    with started(launcher_with("rankpump.run(args, handle_signals=True, stop_timeout=None)", before)) as launcher:
        rank = read_pid("pid0")
        launcher.send_signal(signal.SIGINT)
        await_files("asked0")
        time.sleep(0.3)  # a Ctrl-C that comes sooner counts as the same one
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == -signal.SIGINT
        assert is_alive(rank) is False
    os.unlink("pid0")
    with started(launcher_with("print(rankpump.run(args, handle_signals=True).returncode)", before)) as launcher:
        await_files("pid0")
        launcher.send_signal(signal.SIGUSR1)
        assert int(launcher.stdout.read()) == -signal.SIGUSR1
        assert os.path.exists("heard") is True


def test_a_signal_reaches_a_rank_that_runs_but_is_not_added_yet():
    body = """
        from pathlib import Path
        def prefix(rank):  # it is called between the rank's start and its adding
            await_file("pid0"); os.kill(os.getpid(), signal.SIGUSR1)
            while not any(b"SIGUSR1" in record.read_bytes() for record in Path("logs").rglob("*.jsonl")):
                time.sleep(0.01)
            return ""
        sinks = [rankpump.Console(prefix), rankpump.LogDir("logs")]
        print(rankpump.run(args, sinks=sinks, handle_signals=True, timeout=15).returncode)
    """
    with started(launcher_with(body)) as launcher:
        assert int(launcher.stdout.read()) == -signal.SIGUSR1


def test_ctrl_z_suspends_a_rank_that_runs_but_is_not_added_yet():
    before = "signal.signal(signal.SIGTSTP, lambda *_: await_file('go'))"
    body = """
        def prefix(rank):
            await_file("pid0"); os.kill(os.getpid(), signal.SIGTSTP)
            time.sleep(0.1)  # a slow start; the test holds without it too
            return ""
        rankpump.run(args, sinks=[rankpump.Console(prefix)], handle_signals=True)
    """
    with started(launcher_with(body, before)):
        rank = read_pid("pid0")
        eventually(lambda: process_state(rank) == "T")


@pytest.mark.long
def test_ctrl_z_holds_a_start_of_many_ranks_and_they_all_go_on_afterwards():
    before = "signal.signal(signal.SIGTSTP, lambda *_: (touch('suspended'), await_file('go')))"
    body = """
        def prefix(rank):
            touch(f"added{rank.number}", str(rank.pid))
            if rank.number == 0: os.kill(os.getpid(), signal.SIGTSTP)
            time.sleep(0.005)  # so that the whole start takes longer than Ctrl-Z would wait
            return ""
        sinks = [rankpump.Console(prefix)]
        rankpump.run(["sleep", "100"], 450, sinks=sinks, merge_stderr=True, handle_signals=True)
    """

    def states():
        return [process_state(read_pid(path)) for path in Path().glob("added*[0-9]")]

    with started(launcher_with(body, before)):
        await_files("suspended")
        eventually(lambda: set(states()) == {"T"})
        assert len(states()) < 450
        Path("go").touch()
        eventually(lambda: states() == ["S"] * 450)


def test_with_handle_signals_no_rank_outlives_a_killed_launcher_or_its_fork():
    body = """
        job = rankpump.Job(args, handle_signals=True, stop_timeout=1); job.reconfigure(1)
        if os.fork(): touch('forked')
        await_file('go'); os._exit(0)
    """
    with started(launcher_with(body)) as launcher:
        rank = read_pid("pid0")
        await_files("forked")
        launcher.kill()
    eventually(lambda: not is_alive(rank))
    Path("go").touch()


def test_handlers_are_set_only_when_asked_for_and_only_on_the_main_thread():
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    with Job(["true"]):
        assert [signal.getsignal(number) for number in signal.valid_signals()] == before
    with pytest.raises(ValueError, match="main thread"):
        Background(lambda: run(["true"], handle_signals=True)).result()


LEAVING = {
    "in wait": "with rankpump.Pump(rankpump.Console()) as pump: add(pump); pump.wait()",
    "in the exit": "with rankpump.Pump(rankpump.Console()) as pump: add(pump)",
    "without with": "add(pump := rankpump.Pump(rankpump.Console())); pump.wait()",
    "in asyncio": """
        async def main():
            async with rankpump.Pump(rankpump.Console()) as pump: add(pump); await pump.wait_async()
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("where", LEAVING)
def test_added_ranks_are_read_while_they_save_after_ctrl_c(where):
    if where == "in asyncio" and sys.version_info < (3, 11):
        pytest.skip("before 3.11, asyncio gives no sign that a cancellation is a Ctrl-C")
    rank = py("""
        try: out('up\\n'); hang()
        except KeyboardInterrupt:
            for step in ('saving', 'saved'): time.sleep(0.2); out(step + '\\n')
    """)
    add = f"add = lambda pump: (pump.add(subprocess.Popen({rank!r}, stdout=subprocess.PIPE)), touch('added'))"
    program = script(f"import asyncio, subprocess, rankpump\n{add}\n{textwrap.dedent(LEAVING[where])}")
    with started(program, preexec_fn=os.setpgrp) as launcher:
        assert launcher.stdout.readline() == b"[0] up\n"
        await_files("added")
        eventually(lambda: process_state(launcher.pid) == "S")
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.stdout.read() == b"[0] saving\n[0] saved\n"


def test_the_reading_after_ctrl_c_has_a_limit(clock, caplog):
    clock.set_rate(1000)
    with started(py("hang()")) as process, pytest.raises(KeyboardInterrupt), Pump() as pump:
        pump.add(process)
        raise KeyboardInterrupt
    assert pump.snapshot()[0].stdout.reason == "closed"
    assert pump.snapshot()[0].stopped is False
    assert "for rank 0 to end; another Ctrl-C ends the wait" in caplog.text


def test_a_signal_that_is_sent_twice_at_once_is_one_request():
    # Its clock stands nearly still until the test has sent both signals.
    thaw = "import threading; threading.Thread(target=lambda: (await_file('sent'), CLOCK.set_rate(3))).start()\n"
    with started([*fast_rankpump(0.001, thaw), "run", "--stop-timeout", "inf", *SAVER]) as launcher:
        await_files("pid0")
        launcher.send_signal(signal.SIGINT)
        await_files("asked0")
        launcher.send_signal(signal.SIGINT)
        Path("sent").touch()
        assert launcher.stderr.readline().startswith(b"rankpump: waiting")
        Path("go").touch()
        assert launcher.wait() == 130
        assert launcher.stdout.read() == b"[0] saving\n[0] saved\n"


@linux_only
def test_the_watchdog_knows_a_session_whose_leader_has_ended():
    deaf = py("import signal; signal.signal(15, signal.SIG_IGN); touch('pid', os.getpid()); hang()")
    wrapper = py(f"import subprocess as s; s.run({deaf!r}, preexec_fn=os.setpgrp, stdout=s.DEVNULL, stderr=s.DEVNULL)")
    with started([*fast_rankpump(200), "run", *wrapper]) as launcher:
        worker = read_pid("pid")
        launcher.terminate()
        assert launcher.stderr.readline().startswith(b"rankpump: waiting")
    eventually(lambda: not is_alive(worker))


def test_with_handle_signals_a_slow_loop_gets_all_the_last_lines():
    before = fast_clock(4)
    body = """
        rank = ["sh", "-c", "trap 'seq 60; exit' TERM; touch up; sleep 100 & wait"]
        with rankpump.Job(rank, sinks=[lines := rankpump.Lines(streams="stdout")], handle_signals=True) as job:
            job.reconfigure(1); touch("looping")
            for line in lines: print(line.text, flush=True); time.sleep(0.02)
    """
    with started(launcher_with(body, before)) as launcher:
        await_files("up", "looping")
        launcher.terminate()
        assert len(launcher.stdout.readlines()) == 60
        assert launcher.wait() == -signal.SIGTERM


@linux_only
def test_handle_signals_leaves_a_handler_that_is_written_in_c():
    before = "import faulthandler; faulthandler.register(signal.SIGUSR1)"
    body = "rankpump.run(['true'], handle_signals=True); signal.raise_signal(signal.SIGUSR1)"
    assert b"most recent call first" in subprocess.check_output(launcher_with(body, before), stderr=subprocess.STDOUT)
