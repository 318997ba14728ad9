"""A result, a report and a log folder claim no more than is known."""

import contextlib
import functools
import glob
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from rankpump import Callback, Console, HandshakeError, Job, JsonLog, LogDir, Pump, SinkError, run
from rankpump._util.waiting import Until
from support import (
    RANKPUMP,
    await_files,
    both_engines,
    command,
    eventually,
    py,
    read_replaced_file,
    script,
    started,
    unix_only,
)

pytestmark = both_engines
can_remove_open_files = unix_only("way to rename a folder with open files in it")

IN_TWO_PARTS = py("out('before\\n'); await_file('go'); out('after\\n')")


def stored(path="logs/result.json"):
    return json.loads(read_replaced_file(path))


def has(path, text):
    return os.path.exists(path) and text in Path(path).read_text()


@pytest.fixture
def _quick_checks(clock):
    clock.set_rate(10)


@can_remove_open_files
@pytest.mark.usefixtures("_quick_checks")
@pytest.mark.parametrize(
    ("remove", "lost"),
    [
        (lambda: os.rename("logs", "gone") or shutil.rmtree("gone"), 7),
        (lambda: os.unlink("logs/rank-0.stdout.log"), 7),
        (lambda: os.rename("logs/rank-0.stdout.log", "kept"), 0),
        (lambda: os.rename("logs", "kept"), 0),
    ],
    ids=["folder deleted", "file deleted", "file moved", "folder moved"],
)
def test_a_log_that_goes_is_made_again_and_its_loss_counted(remove, lost, caplog):
    with Pump(logs := LogDir("logs")) as pump:
        pump.spawn(IN_TWO_PARTS)
        eventually(lambda: has("logs/rank-0.stdout.log", "before"))
        pump._parts.loop.run(while_no_check_runs(pump, remove))
        eventually(lambda: "goes on in a new file" in caplog.text and os.path.exists("logs/result.json"))
        Path("go").touch()
        result = pump.wait()
    assert Path("logs/rank-0.stdout.log").read_text() == "after\n"
    assert result.lost == ({logs: lost} if lost else {})
    assert result.complete == (not lost)
    assert stored()["complete"] == (not lost)


def while_no_check_runs(pump, work):
    yield from pump._parts.sinks._await_turn_at_files()
    with next(iter(pump._parts.sinks.outlets))._events.writing:  # Windows cannot delete the record during a write
        work()


@pytest.mark.parametrize(
    ("remove", "lost"),
    [(lambda: shutil.rmtree("logs"), 13), (lambda: os.rename("logs", "kept"), 0)],
    ids=["deleted", "moved"],
)
def test_a_finished_log_that_is_deleted_before_the_result_counts_as_lost(remove, lost):
    Path("go").touch()
    with Pump(logs := LogDir("logs")) as pump:
        pump.spawn(IN_TWO_PARTS).wait()
        pump._parts.loop.run(until_written(pump))
        pump._parts.loop.run(while_no_check_runs(pump, remove))
        assert pump.wait().lost == ({logs: lost} if lost else {})
        # The result has been given, so the logs are the user's now.
        pump._parts.loop.run(while_no_check_runs(pump, lambda: shutil.rmtree("logs")))
    assert stored()["lost"] == ({"LogDir('logs')": lost} if lost else {})


def until_written(pump):
    yield Until(pump._parts.waiters.are_written())


@can_remove_open_files
@pytest.mark.usefixtures("_quick_checks")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_json_log_is_made_again_too(encoding, caplog):
    with Pump(log := JsonLog("log", encoding=encoding)) as pump:
        pump.spawn(IN_TWO_PARTS)
        eventually(lambda: has("log", "}\n"))
        size = os.path.getsize("log")
        os.unlink("log")
        eventually(lambda: "goes on in a new file" in caplog.text)
        Path("go").touch()
        assert pump.wait().lost == {log: size}
        assert stored("log")["text"] == "after"


@can_remove_open_files
def test_the_command_says_that_its_logs_were_deleted():
    done = command(
        "run", "--log-dir", "logs", "sh", "-c", "echo hi; until [ -s logs/*out.log ]; do :; done; rm -r logs"
    )
    assert "3 bytes count as lost" in done.stderr
    assert "LogDir('logs') lost 3 bytes" in done.stderr


def test_a_killed_run_leaves_no_verdict_of_an_earlier_one():
    second_try = py("os._exit(0) if os.path.exists('tried') else (touch('tried'), os._exit(1))")
    assert command("run", "--log-dir", "logs", "--max-restarts", 1, *second_try).returncode == 0
    assert stored("logs/attempt-1/result.json")["returncode"] == 0
    with started([*RANKPUMP, "run", "--log-dir", "logs", *py("touch('up'); await_file('go')")]):
        await_files("up")
    Path("go").touch()
    assert stored()["returncode"] is None
    assert stored()["complete"] is False
    assert os.path.exists("logs/attempt-1/result.json") is False
    assert stored("logs/attempt-1/result.json.old")["returncode"] == 0


def test_a_verdict_is_withdrawn_when_another_rank_is_added():
    def is_withdrawn():
        with contextlib.suppress(PermissionError, FileNotFoundError):  # on Windows, while it is being replaced
            return stored()["returncode"] is None

    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("pass"))
        assert pump.wait().returncode == 0
        assert stored()["returncode"] == 0
        pump.spawn(py("await_file('go')"))
        eventually(is_withdrawn)
        Path("go").touch()
    assert stored()["returncode"] == 0


@pytest.mark.parametrize(("args", "ready", "code"), [(["no-such-program"], None, 127), (py("pass"), "never", 1)])
def test_a_job_that_never_got_going_stores_no_success(args, ready, code):
    with pytest.raises((FileNotFoundError, HandshakeError)):
        run(args, ready=ready, sinks=[LogDir("logs")])
    assert stored()["returncode"] == code


def test_an_exit_that_is_not_known_is_not_called_a_success():
    with started(py("os._exit(9)")) as process, Pump() as pump:
        pump.add_pipes(process.stdout)
        pump.follow(__file__).finish(0)
        assert pump.wait().report().splitlines()[1:] == ["rank 0: output ended, exit unknown", "rank 1: succeeded"]


@unix_only("SIGCHLD")
def test_a_code_that_the_system_threw_away_is_not_called_a_success():
    program = "import signal, rankpump; signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
    program += "print(rankpump.run(['false']).report())"
    assert subprocess.run(script(program), capture_output=True).stdout.endswith(
        b"\nrank 0: output ended, exit unknown\n"
    )


async def coroutine(*_):
    pass


def generator(*_):
    yield


async def async_generator(*_):
    yield


class AsyncThing:
    __call__ = write = coroutine


LAZY = [functools.partial(coroutine, 1), generator, async_generator, AsyncThing()]


@pytest.mark.parametrize("function", LAZY)
def test_a_function_that_a_call_would_not_run_is_refused(function):
    with pytest.raises(TypeError, match="cannot await an async function or run a generator"):
        Callback(function)
    with started(py("pass")) as process, Pump() as pump, pytest.raises(TypeError, match="terminate cannot await"):
        pump.add(process, terminate=function)
    with pytest.raises(SinkError) as raised:
        run(py("out('a\\n')"), sinks=[Callback(lambda line: function(line))])
    assert type(raised.value.__cause__) is TypeError
    assert list(raised.value.result.lost.values()) == [2]


def test_a_console_refuses_an_async_file():
    with pytest.raises(TypeError, match=r"stdout\.write cannot await"):
        Pump(Console(stdout=AsyncThing()))
    with pytest.raises(SinkError, match="cannot await"):
        run(py("out('a\\n')"), sinks=[Console(stdout=SimpleNamespace(write=lambda _: coroutine()))])


@unix_only("/dev/stdout")
@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/{}"])
def test_a_json_log_can_go_to_a_socket(path):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        flags = "--json", path.format(theirs.fileno()), "--exclude", "hi"
        where = {"stdout": theirs} if path == "/dev/stdout" else {"pass_fds": [theirs.fileno()]}
        assert command("run", *flags, "echo", "hi", **where).returncode == 0
        assert json.loads(ours.recv(1000))["text"] == "hi"


def test_a_choice_of_ranks_that_do_not_exist_gets_a_warning(caplog):
    done = command("run", "-n", 2, "--ranks", "1,7", *py("out('hi')"))
    assert done.stdout == "[1] hi\n"
    assert done.stderr == "rankpump: --ranks names rank 7, but the job has only ranks 0-1\n"
    assert (
        "--ranks names rank 1, but the number of files is 1"
        in command("follow", "--once", "--ranks", 1, __file__).stderr
    )
    run(py("pass"), sinks=[Console(ranks=3)])
    assert "Console() names rank 3, but the job has only rank 0" in caplog.text


def test_no_verdict_of_a_run_on_other_nodes_is_left(monkeypatch):
    os.mkdir("logs")
    for name in ("result.json", "result.node-1.json", "result.node-2.json"):
        Path("logs", name).write_text("{}")
    step = {"STEP_ID": "0", "STEP_NODELIST": "a,b", "STEP_NUM_NODES": "2", "STEP_NUM_TASKS": "2", "NODEID": "0"}
    with monkeypatch.context() as patch:
        for name, value in step.items():
            patch.setenv(f"SLURM_{name}", value)
        Job(["unused"], sinks=[LogDir("logs")]).close()
    assert glob.glob("*.json", root_dir="logs") == ["result.node-0.json"]
    Pump(LogDir("logs")).close()
    assert glob.glob("*.json", root_dir="logs") == ["result.json"]


@can_remove_open_files
def test_the_logs_of_an_earlier_attempt_count_too():
    program = ["sh", "-c", "echo hi; mkdir tried 2>/dev/null && exit 1; rm logs/rank-0.stdout.log"]
    assert list(run(program, max_restarts=1, sinks=[LogDir("logs")]).lost.values()) == [3]


@unix_only("signal that a rank can trap")
def test_a_run_that_was_stopped_says_so_though_its_ranks_gave_0():
    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("import signal; signal.signal(15, lambda *_: os._exit(0)); touch('up'); hang()"))
        await_files("up")
        pump.stop()
    assert stored()["returncode"] == 0
    assert stored()["stopped"] is True
