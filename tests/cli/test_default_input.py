"""Without --stdin, rank 0 inherits a pipe or a file."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import RANKPUMP, await_files, both_engines, command, linux_only, py, started, unix_only

pytestmark = both_engines

COUNT = py("out(f'{len(sys.stdin.readlines())}\\n')")


def test_a_script_on_a_pipe_is_run():
    assert command("run", sys.executable, "-", input="raise SystemExit(3)").returncode == 3


@pytest.mark.parametrize("flags", [[], pytest.param(["--pty"], marks=unix_only("pty"))])
def test_rank_0_alone_reads_a_file(flags):
    Path("data").write_text("a\nb\n")
    with open("data") as data:
        assert sorted(command("run", "-n", 2, *flags, *COUNT, stdin=data).stdout.splitlines()) == ["[0] 2", "[1] 0"]


def test_none_still_means_none():
    assert command("run", "--stdin", "none", *COUNT, input="a\n").stdout == "[0] 0\n"


@unix_only("sh")
def test_nothing_is_taken_unless_the_rank_reads():
    loop = 'while read -r word; do "$@" run echo $word; done'
    assert subprocess.check_output(["sh", "-c", loop, "-", *RANKPUMP], input=b"a\nb\n") == b"[0] a\n[0] b\n"


FAILING_ONCE = py("out(f'{len(sys.stdin.readlines())}\\n'); sys.exit(os.environ['RANKPUMP_ATTEMPT'] == '0')")


@pytest.mark.parametrize("flags", [[], ["--stdin", "all"]])
def test_a_restart_reads_a_file_from_where_the_first_attempt_did(flags):
    Path("data").write_bytes(b"a\nb\nc\n")
    with open("data", "rb", buffering=0) as data:
        data.read(2)
        done = command("run", "--max-restarts", 1, *flags, *FAILING_ONCE, stdin=data)
    assert done.stdout == "[0] 2\n[0] 2\n"
    assert "--stdin" not in done.stderr


def test_a_restart_says_that_a_forwarded_pipe_cannot_be_sent_again():
    assert "--stdin" in command("run", "--max-restarts", 1, "--stdin", "all", *FAILING_ONCE, input="a\n").stderr


@linux_only
def test_a_rank_that_has_read_from_a_pipe_is_not_started_again_with_the_rest():
    program = py("touch('up'); exec(sys.stdin.read())")
    with started([*RANKPUMP, "run", "--max-restarts=1", *program], stdin=subprocess.PIPE) as launcher:
        await_files("up")
        messages = launcher.communicate(b"raise SystemExit(3)")[1]
    assert launcher.returncode == 3
    assert b"not starting again" in messages


def test_a_pipe_that_no_rank_has_read_does_not_prevent_a_restart():
    done = command("run", "--max-restarts", 1, *py("sys.exit(os.environ['RANKPUMP_ATTEMPT'] == '0')"), input="a\n")
    assert done.returncode == 0
    assert "--stdin" not in done.stderr


@unix_only("way to tell what a pipe holds")
def test_a_node_without_rank_0_says_that_its_input_goes_nowhere():
    assert "--stdin" in command("run", "--nnodes=2", "--node-rank=1", "--master-addr=first", *COUNT, input="a\n").stderr
