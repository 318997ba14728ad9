"""A rank starts where and as its user meant, or the error names the real cause."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rankpump import Capture, Handshake, Job, JsonLog, Lines, Pump, run
from support import PATIENCE, RANKPUMP, both_engines, command, linux_only, py, script, unix_only

pytestmark = both_engines

BROKEN = {
    b"#!/bin/sh\r\necho hi\r\n": "its #! line ends in CRLF",
    b"#!/no/such/shell -e\n": "its interpreter '/no/such/shell' does not exist",
    b"#!/dev/null\n": "its interpreter '/dev/null' cannot be run",
    b"\xef\xbb\xbf#!/bin/sh\n": "a byte order mark",
    b"echo hi\n": "it has no #! line",
    b"\x7fELF" + bytes(100): "it is for another machine",
}


def make_program(text, mode=0o755):
    Path("program").write_bytes(text)
    os.chmod("program", mode)


def assert_refused(cause):
    def spawn():
        with Pump() as pump:
            pump.spawn(["./program"])

    for start in (lambda: run(["./program"]), lambda: run(["program"], cwd=".", env={"PATH": os.getcwd()}), spawn):
        with pytest.raises(OSError, match=cause):
            start()


@linux_only
@pytest.mark.parametrize("text", BROKEN, ids=list(BROKEN.values()))
def test_a_program_that_exists_and_cannot_start_has_its_cause_named(text):
    make_program(text)
    assert_refused(BROKEN[text])


@unix_only("execute bit")
def test_a_program_that_is_not_executable_or_a_broken_link_is_named():
    make_program(b"#!/bin/sh\n", 0o644)
    assert_refused("chmod")
    os.unlink("program")
    os.symlink("gone", "program")
    assert_refused("a link to gone, which does not exist")


@linux_only
def test_the_report_explains_crlf_behind_env():
    make_program(b"#!/usr/bin/env sh\r\necho hi\r\n")
    done = command("run", "./program")
    assert done.returncode == 127
    assert "CRLF line endings" in done.stderr


@unix_only("PWD")
def test_a_rank_is_where_the_user_is_by_that_name(monkeypatch):
    def pwd(**options):
        run(["printenv", "PWD"], sinks=[capture := Capture()], check=True, **options)
        return capture.stdout(0).decode().strip()

    top = os.getcwd()
    os.makedirs("deep/real/sub")
    os.symlink("deep/real", "link")
    monkeypatch.chdir("link")
    monkeypatch.setenv("PWD", f"{top}/link")
    assert [pwd(), pwd(cwd="sub"), pwd(cwd="..")] == [f"{top}/link", f"{top}/link/sub", f"{top}/deep"]
    assert pwd(cwd="sub", env={"PWD": "mine"}) == "mine"
    with Pump(capture := Capture()) as pump:
        pump.spawn(["printenv", "PWD"], cwd="sub")
    assert capture.stdout(0).decode() == f"{top}/link/sub\n"
    monkeypatch.chdir("sub")  # which leaves the launcher's own PWD stale
    assert pwd() == f"{top}/deep/real/sub"


def in_bash(arguments):
    line = f"{shlex.join(RANKPUMP)} run {arguments}"
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=PATIENCE)


@unix_only("process substitution")
@pytest.mark.parametrize(
    "arguments",
    [
        "cat <(echo lr=3)",
        "sh -c 'cat /dev/fd/7' 7< <(echo lr=3)",
        "sh -c 'cat ${0#*=}' --config=<(echo lr=3)",
        "--env F=<(echo lr=3) sh -c 'cat $F'",
    ],
)
def test_one_rank_reads_a_process_substitution(arguments):
    assert in_bash(arguments).stdout == "[0] lr=3\n"


@unix_only("process substitution")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 2 cat", "only one of the 2 ranks could read it"),
        ("--hosts nowhere --ssh false cat", "open on this host alone"),
        ("--max-restarts 1 grep nothing", "only the first attempt"),
    ],
)
def test_a_process_substitution_that_cannot_work_is_refused(arguments, message):
    done = in_bash(f"{arguments} <(echo lr=3)")
    assert done.returncode == 2
    assert message in done.stderr


@unix_only("process substitution")
def test_many_ranks_may_write_to_a_process_substitution():
    assert in_bash("-n 2 sh -c 'echo $RANK >>$0' >(sort)").stdout == "0\n1\n"


REFUSING = """
    import ctypes, struct, rankpump
    numbers = {"x86_64": {"get": 204, "set": 203}, "aarch64": {"get": 123, "set": 122}}[os.uname().machine]
    # A seccomp filter: load the call's number; give EPERM for this one; allow the rest.
    steps = (0x20, 0, 0, 0), (0x15, 0, 1, numbers[sys.argv[1]]), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = lambda *words: ctypes.CDLL(None).prctl(*(ctypes.c_ulong(w) if type(w) is int else w for w in words))
    assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
    if sys.argv[1] == "set":  # the caller's processors then differ from the starting thread's
        answers = iter(range(1000)); os.sched_getaffinity = lambda _: {next(answers)}
    rankpump.run(["echo", "ran"], check=True)
"""


@linux_only
@pytest.mark.parametrize("call", ["get", "set"])
def test_a_job_runs_where_the_calls_for_affinity_are_denied(call):
    assert subprocess.check_output([*script(REFUSING), call]) == b"[0] ran\n"


def test_the_first_program_on_the_path_runs_and_not_the_one_beside_our_python():
    name = os.path.basename(sys.executable)
    os.mkdir("first")
    stand_in, arguments = (os.environ["COMSPEC"], ["/c", "echo first"]) if os.name == "nt" else ("/bin/echo", ["first"])
    shutil.copy(stand_in, f"first/{name}")
    path = os.path.abspath("first") + os.pathsep + os.environ["PATH"]
    run([name.removesuffix(".exe"), *arguments], env={"PATH": path}, sinks=[capture := Capture()])
    assert capture.stdout(0).strip() == b"first"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pump: pump.spawn([]), "command is empty"),
        (lambda pump: pump.spawn(""), "command is empty"),
        (lambda pump: pump.spawn(["", "x"]), "command is empty"),
        (lambda pump: pump.follow("log", offset=2**70), "offset, in bytes, must be at most"),
        (lambda pump: pump.follow("a\0b"), "NUL"),
        (lambda pump: pump.follow(""), "is empty"),
        (lambda pump: pump.add_pipes(2**70), "no open descriptor"),
        (lambda pump: pump.send_signal(2**70), "signal must be at most"),
        (lambda pump: pump.wait(math.nan), "timeout must be"),
        (lambda pump: pump.stop(-(10**400)), "timeout must be"),
        (lambda _: Job(["x"], stop_timeout=math.nan), "stop_timeout must be"),
        (lambda _: JsonLog("a\0b"), "NUL"),
        *(
            (lambda _, name=name: Lines(encoding=name), "not ASCII-compatible text")
            for name in ("rot13", "hex", "idna")
        ),
    ],
)
def test_an_odd_argument_gets_a_value_error_that_names_it(call, message):
    with Pump() as pump:
        with pytest.raises(ValueError, match=message):
            call(pump)
        pump.spawn(py("pass"))
        assert [rank.rank for rank in pump.wait(10**400)] == [0]


@linux_only
@pytest.mark.parametrize("options", [{}, {"cwd": "/"}], ids=str)
def test_each_of_many_ranks_has_its_own_variables_session_and_pipes_and_no_more(options):
    script = "echo $RANK $(($$ - $(cut -d' ' -f6 /proc/$$/stat))); ls /proc/$$/fd; true"
    run(["sh", "-c", script], 70, sinks=[capture := Capture()], check=True, **options)
    for rank in range(70):
        assert capture.stdout(rank).decode().split() == [str(rank), "0", "0", "1", "2"]


@unix_only("names of files that are bytes")
@pytest.mark.parametrize("options", [{"args": ["echo", "\ud800"]}, {"args": ["echo"], "env": {"A": "\ud800"}}])
def test_text_that_the_system_cannot_take_is_a_unicode_error(options):
    with pytest.raises(UnicodeEncodeError):
        run(**options)


@unix_only("/dev/null")
def test_a_rank_with_no_input_may_read_and_write_its_stdin():
    assert run(py("assert not os.read(0, 1) and os.write(0, b'x')")).returncode == 0


@unix_only("folders that cannot be entered")
def test_a_working_directory_that_cannot_be_entered_is_named():
    os.mkdir("shut", 0)
    program = (
        "import rankpump; rankpump.run(['true']); os.getuid() or os.setuid(65534); rankpump.run(['true'], cwd='shut')"
    )
    os.chmod(".", 0o755)
    done = subprocess.run(script(program), capture_output=True, text=True, check=False)
    os.rmdir("shut")
    assert "its working directory cannot be entered): 'shut'" in done.stderr


@linux_only
def test_the_rust_engine_gives_a_late_rank_no_copy_of_the_earlier_ranks_pipes(engine):
    if engine != "rust" or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 9):
        pytest.skip("only the Rust engine promises this, from Linux 5.9 on")
    # The kernel never shrinks a process's table of descriptors, so its size tells how many were copied.
    with Job(["sh", "-c", "grep FDSize /proc/$$/status; exec sleep 100"], ready=(sizes := Handshake("FDSize"))) as job:
        job.reconfigure(200)
        first, last = (sizes.get(rank).text for rank in (0, 199))
        job.stop()
    assert first == last
