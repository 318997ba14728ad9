"""`run` and `Job`."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rankpump import (
    Capture,
    Console,
    Handshake,
    HandshakeError,
    Job,
    JsonLog,
    Lines,
    LogDir,
    NotInitializedError,
    RankError,
    run,
)
from support import (
    PATIENCE,
    THREAD_READER,
    Background,
    await_files,
    both_engines,
    eventually,
    is_alive,
    linux_only,
    py,
    read_pid,
    script,
    unix_only,
)

pytestmark = both_engines

FAILS_TWICE = py("""
    count = sum(name.startswith(f"try{RANK}") for name in os.listdir())
    out(f"try {count}\\n"); os.mkdir(f"try{RANK}-{count}")
    if RANK == 0 and count < 2:
        await_file(f"try1-{count}")
        os._exit(3)
""")


@pytest.mark.parametrize("cwd", [None, "sub"])
def test_ranks_get_their_place_arguments_and_environment(cwd, monkeypatch):
    os.mkdir("sub")
    monkeypatch.setenv("INHERITED", "yes")
    monkeypatch.setenv("RANK", "99")
    words = ["--x=a b", "$HOME", "it's", ";", "", '"', "é"]
    program = py("import json; out(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))")
    run(
        lambda rank: [*program, *words, str(rank)],
        2,
        sinks=[capture := Capture()],
        env=lambda rank: {"OWN": f"v{rank}"},
        cwd=cwd,
    )
    (_, first, _), (argv, env, folder) = (json.loads(capture.stdout(rank)) for rank in range(2))
    assert argv == [*words, "1"]
    assert os.path.samefile(folder, cwd or ".") is True
    expected = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    expected |= {"MASTER_PORT": first["MASTER_PORT"], "PYTHONUNBUFFERED": "1", "OWN": "v1", "INHERITED": "yes"}
    assert {name: env[name] for name in expected} == expected


def test_what_the_user_has_set_is_kept(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "1234")
    program = py("out(os.environ['MASTER_PORT'] + os.environ['PYTHONUNBUFFERED'])")
    run(program, sinks=[capture := Capture()], env={"PYTHONUNBUFFERED": "0"})
    assert capture.stdout(0) == b"12340"


def test_merged_streams_keep_their_order():
    result = run(py("out('a'); err('b'); out('c')"), sinks=[capture := Capture()], merge_stderr=True)
    assert capture.stdout(0) == b"abc"
    assert result[0].stderr is None


def test_keep_going_lets_the_others_finish():
    with Job(py("os._exit(2) if RANK else await_file('go')"), sinks=[failed := Lines(ranks=1)], keep_going=True) as job:
        job.reconfigure(2)
        list(failed)
        Path("go").touch()
        assert [(rank.returncode, rank.stopped) for rank in job.wait()] == [(0, False), (2, False)]


def test_check_raises_for_a_timeout():
    with pytest.raises(RankError, match="timed out") as caught:
        run(py("hang()"), 2, sinks=[], timeout=0.2, check=True)
    assert caught.value.result.timed_out


def test_a_missing_program_starts_no_rank():
    with pytest.raises(FileNotFoundError, match="cannot start"):
        run(lambda rank: ["no-such-program"] if rank else py("await_file('never')"), 2, sinks=[])


def test_a_job_is_initialized_only_between_a_success_and_the_next_call():
    program = py("touch(f'up{RANK}'); await_file('go'); out('READY\\n'); hang()")
    with Job(program, ready="READY", sinks=[]) as job:
        job.stop()
        for size in (2, 3):
            changing = Background(lambda size=size: job.reconfigure(size))
            await_files(f"up{size - 1}")
            assert job.is_initialized is False
            assert job.size == 0
            for call in (job.wait, lambda: job.send_signal(15)):
                with pytest.raises(NotInitializedError):
                    call()
            Path("go").touch()
            changing.result()
            assert job.is_initialized is True
            assert job.size == size
            os.remove("go")
        job.stop()
        assert [rank.stopped for rank in job.wait()] == [True] * 3
    assert job.is_initialized is False
    assert len(job.wait()) == 3


def test_an_older_marker_never_counts_and_a_failure_stops_the_new_ranks():
    args = py("out('READY 1\\n'); hang()")
    with Job(lambda rank: args, ready=(ready := Handshake(re.compile(r"READY \d"))), sinks=[]) as job:
        job.reconfigure(1)
        assert ready.get(0).attempt == 0
        args = py("touch('pid', os.getpid()); await_file('fail')")
        changing = Background(lambda: job.reconfigure(1))
        pid = read_pid("pid")
        assert ready.get(0) is None
        Path("fail").touch()
        with pytest.raises(HandshakeError):
            changing.result()
        assert job.size == 0
        assert is_alive(pid) is False


def test_stop_ends_a_reconfigure_that_waits():
    with Job(py("touch('up'); hang()"), ready="never", sinks=[]) as job:
        changing = Background(lambda: job.reconfigure(1))
        await_files("up")
        job.stop()
        with pytest.raises(NotInitializedError, match="stopped"):
            changing.result()


def test_a_restart_keeps_every_attempts_output(caplog):
    capture, lines = Capture(), Lines(ranks=0)
    with Job(
        FAILS_TWICE, sinks=[capture, lines, LogDir("logs"), JsonLog("json")], max_restarts=5, keep_going=True
    ) as job:
        job.reconfigure(2)
        assert job.wait().returncode == 0
    assert capture.stdout(0) == b"try 0\ntry 1\ntry 2\n"
    assert [(line.attempt, line.text) for line in lines] == [(0, "try 0"), (1, "try 1"), (2, "try 2")]
    assert [json.loads(line)["attempt"] for line in Path("json").read_text().splitlines()] == [0, 0, 1, 1, 2, 2]
    for attempt, (folder, code) in enumerate([("logs", 3), ("logs/attempt-1", 3), ("logs/attempt-2", 0)]):
        assert Path(folder, "rank-1.stdout.log").read_text() == f"try {attempt}\n"
        assert json.loads(Path(f"logs/attempt-{attempt}/result.json").read_text())["returncode"] == code
    assert "restart 2 of 5" in caplog.text


def test_restarts_run_out():
    assert run(FAILS_TWICE, 2, sinks=[], max_restarts=1).returncode == 3
    assert len(list(Path().glob("try0-*"))) == 2


def test_a_failed_handshake_uses_a_restart():
    program = py("out('up\\n') if os.path.exists('tried') else touch('tried')")
    run(program, sinks=[], max_restarts=1, ready="up", check=True)


def test_a_silent_rank_is_named_once(caplog):
    def naming_rank_2():
        """If a busy machine stalls rank 0, the warning that all ranks are silent quotes rank 2 too, and rightly."""
        return [text for text in caplog.messages if "while others print" in text and "2: last line" in text]

    program = py("""
        out('entering barrier\\n')
        while not os.path.exists('go'): time.sleep(0.02); RANK == 0 and out('step\\n')
    """)
    with Job(program, sinks=[capture := Capture()], warn_silent=0.3) as job:
        job.reconfigure(3)
        eventually(lambda: "last line: entering barrier" in caplog.text and re.search(r"[ -]2: last line", caplog.text))
        eventually(naming_rank_2)
        steps = len(capture.stdout(0))
        eventually(lambda: len(capture.stdout(0)) > steps + 200)
        Path("go").touch()
    assert len(naming_rank_2()) == 1


def test_ranks_that_pause_together_are_not_called_silent(caplog):
    run(py("time.sleep(0.5)"), 3, sinks=[], warn_silent=0.1)
    assert not caplog.text


def test_an_exception_stops_a_job():
    threads = threading.active_count()
    with pytest.raises(KeyError), Job(py("touch('pid', os.getpid()); hang()"), sinks=[]) as job:
        job.reconfigure(1)
        pid = read_pid("pid")
        raise KeyError
    assert is_alive(pid) is False
    assert threading.active_count() <= threads


@linux_only
@pytest.mark.long
def test_200_reconfigures_leak_nothing_and_show_no_half_set_state():
    program = script(f"""
        import gc, threading, rankpump as r
        attempt, seen, is_over = 0, set(), threading.Event()
        def args(rank):
            ways = {{3: "exit 1", 7: "exec sleep 100"}} if rank == 1 else {{}}
            return ["sh", "-c", ways.get(attempt % 10, f"echo READY {{attempt}}; exec sleep 100")]
        def watch():
            while not is_over.wait(0.0005): seen.add(job.size)
        def counts():
            gc.collect()
            return len(os.listdir("/proc/self/fd")), threading.active_count(), len(gc.get_objects())
        sinks = [r.Console(stdout=open(os.devnull, "w")), r.LogDir("logs")]
        with r.Job(args, ready=(ready := r.Handshake("READY")), sinks=sinks) as job:
            threading.Thread(target=watch, daemon=True).start()
            for attempt in range(200):
                size = 2 + attempt % 2
                try:
                    job.reconfigure(size, 0.02 if attempt % 10 == 7 else {PATIENCE})
                    assert attempt % 10 not in (3, 7) and job.size == size
                    assert [ready.get(rank).text for rank in range(size)] == [f"READY {{attempt}}"] * size
                except r.HandshakeError:
                    assert attempt % 10 in (3, 7) and not job.is_initialized and ready.get(1) is None
                if attempt in (49, 199):
                    job.stop(); job.wait()
                    before, after = after if attempt == 199 else None, counts()
            is_over.set()
        assert before[:2] == after[:2] and after[2] - before[2] < 500, (before, after)
        assert seen <= {{0, 2, 3}}, seen
        assert not open(f"/proc/self/task/{{os.getpid()}}/children").read()
    """)
    subprocess.run(program, check=True)


def test_a_timeout_ends_a_wait_for_eof(clock):
    clock.set_rate(10)
    code = "import subprocess; subprocess.Popen(%r, stdout=1, start_new_session=True)" % py("await_file('end')")  # noqa: UP031
    assert run(py(code), sinks=[], grace=None, timeout=10).timed_out
    Path("end").touch()


def test_a_handshake_waits_only_for_the_ranks_that_the_job_has():
    run(py("out('up\\n')"), 2, sinks=[], ready=Handshake("up", ranks=range(4)), check=True)


def test_a_split_ends_early_when_restarts_are_allowed_and_goes_on_through_one():
    with Job(py("RANK and await_file('go')"), sinks=[first := Lines(ranks=0)], max_restarts=1) as job:
        job.reconfigure(2)
        waiter = Background(job.wait)
        assert list(first) == []
        Path("go").touch()
        waiter.result()
    with Job(FAILS_TWICE, sinks=[lines := Lines(ranks=0)], max_restarts=2) as job:
        job.reconfigure(2)
        assert [line.attempt for line in lines] == [0, 1, 2]


def test_a_wait_keeps_its_timeout_during_a_restart():
    program = py("""
        if not os.path.exists('failed'): out('up\\n'); await_file('fail'); touch('failed'); os._exit(1)
        touch('again'); await_file('go'); out('up\\n')
    """)
    with Job(program, sinks=[], ready=(ready := Handshake("up")), max_restarts=1) as job:
        job.reconfigure(1)
        Path("fail").touch()
        await_files("again")
        with pytest.raises(TimeoutError):
            job.wait(0.05)
        assert job.is_initialized is False
        assert ready.get(0) is None
        Path("go").touch()
        assert job.wait().returncode == 0


def test_a_rank_that_fails_after_its_marker_is_blamed_for_the_others():
    program = py("hang() if RANK else (out('up\\n'), err('out of memory'), os._exit(3))")
    with pytest.raises(HandshakeError, match=r"(?s)^rank 0 failed first.*out of memory.*rank 1 had not"):
        run(program, 2, sinks=[], ready="up")


def test_leaving_a_job_checks_it_if_asked():
    with pytest.raises(RankError), Job(py("os._exit(3)"), sinks=[], check=True) as job:
        job.reconfigure(1)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS cannot watch a process that has exited already")
@pytest.mark.skipif(THREAD_READER, reason="on Linux it polls for exits")
@pytest.mark.parametrize("pty", [False, True])
def test_blame_goes_by_exits_even_before_the_ranks_are_added(pty):
    def prefix(rank):
        if rank.number == 1 and rank.pid:
            await_files("pid0")
            eventually(lambda: not is_alive(read_pid("pid0")))
        return ""

    waits = 'while ps -o state= -p "$(cat pid1 || echo $$)" | grep -qv Z; do sleep 0.01; done'
    args = [f"{waits}; echo $$ > new0; mv new0 pid0; exit 1", "echo $$ > new1; mv new1 pid1; exit 7"]
    result = run(lambda rank: ["sh", "-c", args[rank]], 2, sinks=[Console(prefix)], keep_going=True, pty=pty)
    assert result.returncode == 7


def test_the_ranks_that_ran_before_a_start_failed_are_logged():
    def prefix(rank):
        await_files("said")
        return ""

    Path("bad.exe").write_bytes(b"\0")
    os.chmod("bad.exe", 0o755)
    args = [py("out('hi'); touch('said'); hang()"), [os.path.abspath("bad.exe")]]
    with pytest.raises(OSError, match="cannot start"):
        run(args.__getitem__, 2, sinks=[Console(prefix), LogDir("logs")])
    assert Path("logs/rank-0.stdout.log").read_text() == "hi"


@unix_only("numbered descriptors to inherit")
def test_ranks_inherit_no_stray_descriptor():
    with open(os.devnull) as stray:
        os.set_inheritable(stray.fileno(), True)
        result = run(py(f"os.fstat({stray.fileno()})"), sinks=[])
    assert b"Bad file descriptor" in result[0].stderr.tail
