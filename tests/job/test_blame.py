"""Which rank a job blames, and how long it waits to find out. The ranks imitate a framework's victims."""

from pathlib import Path

import pytest

from rankpump import HandshakeError, Job, Pump, RankError, run
from support import both_engines, command, eventually, py, unix_only

pytestmark = both_engines

VICTIMS = """
if RANK != 1:
    await_file('up1')
    import atexit; atexit.register(touch, f'failed{RANK}')
    raise RuntimeError('Connection closed by peer')
"""


def among_victims(code):
    """Rank 1 runs `code` when ranks 0 and 2 have failed for want of it."""
    return py(f"{VICTIMS}touch('up1'); await_file('failed0'); await_file('failed2')\n{code}")


@pytest.fixture
def short_hold(clock):
    clock.set_rate(5)


@pytest.fixture
def endless_hold(clock):
    """A job that waited it out would run into the test's timeout."""
    clock.set_rate(0.08)


@pytest.mark.parametrize("merge_stderr", [False, True])
def test_the_stop_waits_for_a_culprit_that_cleans_up_before_it_prints(endless_hold, clock, caplog, merge_stderr):
    with Job(among_victims("await_file('go'); 1 / 0"), sinks=[], merge_stderr=merge_stderr) as job:
        job.reconfigure(3)
        eventually(lambda: clock.jump(0.01) or "a rank has lost a peer: waiting" in caplog.text)
        Path("go").touch()
        result = job.wait()
    assert result.culprit.rank == 1
    assert result.culprit.stopped is False
    assert result.culprit.error.endswith("ZeroDivisionError: division by zero")


def test_a_failure_that_is_a_ranks_own_stops_the_others_at_once(endless_hold):
    for failure in ("1 / 0", "os._exit(3)"):
        result = run(py(f"hang() if RANK else {failure}"), 3, sinks=[])
        assert result.culprit.rank == 0
        assert [rank.stopped for rank in result] == [False, True, True]


def test_the_hold_ends_with_the_culprits_failure_though_others_still_run(endless_hold):
    result = run(lambda rank: py("hang()") if rank == 3 else among_victims("1 / 0"), 4, sinks=[])
    assert result.culprit.rank == 1
    assert result[3].stopped is True


def test_a_stop_or_a_timeout_cuts_the_hold_short(endless_hold, clock, caplog):
    with Job(among_victims("hang()"), sinks=[]) as job:
        job.reconfigure(3)
        eventually(lambda: clock.jump(0.01) or "a rank has lost a peer: waiting" in caplog.text)
        job.stop()
        assert job.wait()[1].stopped
    clock.set_rate(0.01)  # so that the timeout does not run out before the ranks have started
    with Job(among_victims("hang()"), sinks=[], timeout=0.1) as job:
        job.reconfigure(3)
        clock.set_rate(1)
        assert job.wait()[1].stopped


@pytest.mark.parametrize("merge_stderr", [False, True])
def test_a_culprit_whose_exit_handler_chatters_on_is_stopped_and_blamed(short_hold, merge_stderr):
    upload = "import atexit; atexit.register(lambda: (err('uploading a part\\n' * 900), touch('up1'), hang()))"
    result = run(py(f"{VICTIMS}{upload}\n1 / 0"), 3, sinks=[], merge_stderr=merge_stderr)
    assert result.culprit.rank == 1
    assert result.culprit.stopped is True
    assert result.culprit.error.endswith("ZeroDivisionError: division by zero")


@unix_only("SIGTERM")
@pytest.mark.parametrize(
    "on_term",
    [
        "1 / 0",
        "(err('signal 15: Terminated\\nin expression starting at a.jl:9\\nwait at ./task.jl:1\\n'), os._exit(1))",
    ],
    ids=["a Python handler raises", "Julia prints a backtrace"],
)
def test_an_error_that_our_own_stop_caused_makes_no_culprit(short_hold, on_term):
    program = f"""
        import signal
        if RANK == 0: await_file('up1'); await_file('up2'); raise RuntimeError('Connection closed by peer')
        if RANK == 1: signal.signal(signal.SIGTERM, lambda *_: {on_term})
        touch(f'up{{RANK}}'); hang()
    """
    result = run(py(program), 3, sinks=[])
    assert result[1].returncode == 1
    assert result[1].error is None
    assert result.culprit is None


def test_a_traceback_from_minutes_ago_is_not_why_a_rank_failed(clock):
    program = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nawait_file('go'); os._exit(1)"
    with Pump() as pump:
        pump.spawn(py(program))
        stream = eventually(pump._parts.table.ranks)[0].streams["stderr"]
        eventually(lambda: b"by zero" in stream.receipt().tail)
        eventually(lambda: clock.jump(60) or stream.old_bytes == stream.receipt().bytes_read)
        Path("go").touch()
        assert pump.wait()[0].error is None


def test_a_pump_names_the_culprit_too_and_so_does_its_error():
    with Pump() as pump:
        pump.spawn(py("raise RuntimeError('Connection closed by peer')")).wait()
        pump.spawn(py("import atexit; atexit.register(err, 'a line\\n' * 200); {}['key']"))
        with pytest.raises(RankError, match=r"(?s)^rank 1 caused the failure.*KeyError: 'key'"):
            pump.wait().check()


def test_an_error_that_a_wrapper_has_sent_to_stdout_is_found_though_200_lines_follow():
    program = py("os.dup2(1, 2); import atexit; atexit.register(numbered, 200, 70); {}['key']")
    assert "KeyError: 'key'" in run(program, sinks=[]).culprit.error


def test_a_start_that_fails_names_the_cause_and_not_the_first_victim(endless_hold):
    with Job(among_victims("1 / 0"), sinks=[], ready="READY") as job:
        with pytest.raises(HandshakeError, match=r"(?s)^rank 1 caused the failure.*ZeroDivisionError"):
            job.reconfigure(3)


def test_a_restart_says_which_rank_caused_it(endless_hold, caplog):
    def program(rank):
        return py("pass") if Path("failed0").exists() else among_victims("1 / 0")

    assert run(program, 3, sinks=[], max_restarts=1).returncode == 0
    assert "rank 1 caused the failure" in caplog.text


@unix_only("SIGSEGV")
def test_a_segfault_has_its_python_line_unless_the_user_turns_that_off(monkeypatch):
    monkeypatch.delenv("PYTHONFAULTHANDLER", raising=False)
    program = py("import resource; resource.setrlimit(4, (0, 0))\ndef crash(): os.kill(os.getpid(), 11)\ncrash()")
    assert " in crash" in run(program, sinks=[]).culprit.error
    assert run(program, sinks=[], env={"PYTHONFAULTHANDLER": ""}).culprit.error is None


def test_a_ranks_control_sequences_do_not_reach_the_terminal_through_the_report():
    done = command("run", "--contains", "nothing", *py(r"raise ValueError('a\x1b[2J\x1b]0;title\x07\x1bcb\x08')"))
    assert "  ValueError: ab\n" in done.stderr
    assert done.stderr.replace("\n", "").isprintable()


def test_a_launcher_under_slurm_says_that_the_cause_may_be_on_another_node(monkeypatch):
    step = "JOB_ID=4 STEP_ID=1 NODEID=1 STEP_NODELIST=127.0.0.[1-2] STEP_NUM_NODES=2 STEP_NUM_TASKS=2"
    for name, value in (word.split("=") for word in f"{step} STEP_TASKS_PER_NODE=1(x2)".split()):
        monkeypatch.setenv(f"SLURM_{name}", value)
    done = command("run", *py("raise RuntimeError('Connection closed by peer')"), start_new_session=True)
    assert "the cause may be on another" in done.stderr


@unix_only("shell")
@pytest.mark.long
def test_1000_failed_ranks_keep_at_most_32_mib_of_text():
    Path("said").write_text("a line of a rank that says a lot\n" * 2000)
    result = run(["sh", "-c", "cat said said; cat said said >&2; exit 1"], 1000, sinks=[], keep_going=True)
    kept = [len(output[0]) for rank in result._job.ranks.values() for output in rank.outputs.values()]
    assert len(kept) == 2000
    assert 16 << 20 < sum(kept) <= 32 << 20
