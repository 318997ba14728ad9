"""Input for the ranks."""

import io
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from rankpump import Capture, Pump
from rankpump._pump import feeder
from rankpump._state.loop import Loop
from support import PATIENCE, both_engines, command, eventually, numbered, popen, py, script, unix_only

pytestmark = both_engines

CAT = py("while data := os.read(0, 1 << 16): out(data)")
PIPE = {"stdin": subprocess.PIPE}


def test_a_broadcast_is_held_up_by_nobody():
    data = numbered(40_000)
    with Pump(capture := Capture()) as pump:
        cat, late = pump.spawn(CAT, **PIPE), pump.spawn(py("await_file('go'); out(sys.stdin.buffer.read())"), **PIPE)
        pump.spawn(py("pass"), **PIPE)
        pump.spawn(py("pass"))
        pump.broadcast(data)
        pump.close_stdin()
        assert cat.wait(PATIENCE) == 0
        assert late.returncode is None
        Path("go").touch()
    assert capture.stdout(0) == capture.stdout(1) == data


def test_many_small_writes_arrive_in_order():
    with Pump(capture := Capture()) as pump:
        rank = pump.spawn(py("await_file('go'); out(sys.stdin.buffer.read())"), **PIPE)
        for line in numbered(30_000).splitlines(keepends=True):
            rank.write(line)
        rank.write("é")
        Path("go").touch()
    assert capture.stdout(0) == numbered(30_000) + "é".encode()


def test_input_goes_to_one_rank_and_late_ones_get_no_replay():
    with Pump(capture := Capture()) as pump:
        first = pump.spawn(CAT, **PIPE)
        pump.broadcast(b"early ")
        pump.spawn(CAT, **PIPE)
        first.write(bytearray(b"own"))
        eventually(lambda: capture.stdout(0) == b"early own")
        first.close_stdin()
        first.wait()
        with pytest.raises(ValueError, match="has been closed"):
            first.write(b"x")
        with pytest.raises(ValueError, match="no stdin pipe"):
            pump.spawn(py("pass")).write(b"x")
    assert capture.stdout(1) == b""


@pytest.mark.parametrize("text", [False, True])
def test_input_that_a_popen_had_buffered_comes_first(text):
    process = popen(CAT, text=text, **PIPE)
    process.stdin.write("unflushed " if text else b"unflushed ")
    with Pump(capture := Capture()) as pump:
        pump.add(process).write(b"then ours")
    assert capture.stdout(0) == b"unflushed then ours"


def test_input_of_any_size_goes_to_disk():
    with Pump() as pump:
        rank = pump.spawn(py("hang()"), **PIPE)
        for _ in range(200):
            pump.broadcast(bytes(100_000))
        in_memory = sum(len(piece) for piece in list(rank._state.stdin.backlog._pieces) if isinstance(piece, bytes))
        pump.stop()
    assert 0 < in_memory < 2 * feeder.IN_MEMORY


def test_a_rank_that_is_too_far_behind_has_its_stdin_closed(monkeypatch, caplog):
    monkeypatch.setattr(feeder, "LIMIT", 2 << 20)
    with Pump(capture := Capture()) as pump:
        pump.spawn(py("await_file('go'); out(sys.stdin.buffer.read())"), **PIPE)
        pump.broadcast(numbered(40_000))
        Path("go").touch()
    assert numbered(10_000).startswith(capture.stdout(0))
    assert "closed the stdin of rank 0" in caplog.text


@pytest.mark.parametrize("kind", ["file", "object"])
def test_a_file_is_forwarded_from_where_it_stands(kind):
    Path("input").write_bytes(data := b"header\n" + numbered(30_000))
    with open("input", "rb") if kind == "file" else io.BytesIO(data) as file, Pump(capture := Capture()) as pump:
        file.readline()
        pump.spawn(CAT, **PIPE)
        pump.spawn(CAT, **PIPE)
        pump.forward_stdin(file)
        pump.wait()
        assert pump.spawn(CAT, **PIPE).wait(PATIENCE) == 0
    assert capture.stdout(0) == capture.stdout(1) == numbered(30_000)


def test_forwarded_input_cannot_overtake_a_rank_that_was_started_before_it(monkeypatch):
    def slow_post(loop, action, **options):
        if threading.current_thread().name == "rankpump-loop" and not loop.is_own_thread():
            time.sleep(0.05)  # the fault itself: a pump's loop that is slow to pass commands on
        post(loop, action, **options)

    post = Loop.post
    monkeypatch.setattr(Loop, "post", slow_post)
    with Pump(capture := Capture()) as pump:
        pump.spawn(CAT, **PIPE)
        pump.spawn(CAT, **PIPE)
        pump.forward_stdin(io.BytesIO(b"hi"))
        pump.wait(PATIENCE)
    assert capture.stdout(0) == capture.stdout(1) == b"hi"


@pytest.mark.parametrize(("who", "expected"), [("none", []), ("0", ["[0] hi"]), ("all", ["[0] hi", "[1] hi"])])
def test_the_command_gives_its_input_to_those_chosen(who, expected):
    assert sorted(command("run", "-n", 2, "--stdin", who, *CAT, input="hi").stdout.splitlines()) == expected


@pytest.mark.parametrize("kind", ["file", "null", pytest.param("closed", marks=unix_only("preexec_fn"))])
def test_any_kind_of_stdin_works(kind):
    Path("input").write_text("hi")
    with open("input" if kind == "file" else os.devnull) as file:
        options = {"preexec_fn": lambda: os.close(0)} if kind == "closed" else {}
        done = command("run", "--stdin", "all", *CAT, stdin=file, **options)
    assert done.returncode == 0
    assert done.stdout == "[0] hi\n" * (kind == "file")
    assert done.stderr == ""


def test_input_after_the_close_is_the_launchers_again():
    program = script(f"""
        import subprocess, rankpump
        with rankpump.Pump() as pump:
            pump.spawn({py("pass")!r}, stdin=subprocess.PIPE)
            pump.forward_stdin()
        out("closed\\n"); out(sys.stdin.readline())
    """)
    with popen(program, **PIPE) as launcher:
        assert launcher.stdout.readline() == b"closed\n"
        assert launcher.communicate(b"mine")[0] == b"mine"


def test_a_forwarded_file_may_be_closed_at_once():
    Path("input").write_bytes(numbered(30_000))
    with Pump(capture := Capture()) as pump:
        pump.spawn(py("await_file('go'); out(sys.stdin.buffer.read())"), **PIPE)
        with open("input", "rb") as file:
            pump.forward_stdin(file)
        Path("go").touch()
    assert capture.stdout(0) == numbered(30_000)


def test_restarted_ranks_all_get_the_same_input():
    Path("input").write_bytes(numbered(200_000))
    program = py("""
        if not os.path.exists(f"tried{RANK}"): touch(f"tried{RANK}"); os._exit(1)
        print(len(sys.stdin.buffer.read()))
    """)
    with open("input") as file:
        done = command("run", "-n", 4, "--stdin", "all", "--max-restarts", 1, "--keep-going", *program, stdin=file)
    assert [line[4:] for line in done.stdout.splitlines()] == ["20000000"] * 4
