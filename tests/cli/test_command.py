"""The command's flags, messages and statuses."""

import json
import os
import sys
from pathlib import Path

import pytest

import rankpump
from support import WINDOWS, both_engines, command, py, unix_only

pytestmark = both_engines


def test_version_names_the_engine(engine):
    assert command("--version").stdout == f"rankpump {rankpump.__version__} ({engine} engine)\n"


@pytest.mark.parametrize("args", [(), ("run",), ("follow",)])
@pytest.mark.long
def test_help_is_there(args):
    done = command(*args, "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(" ".join(["usage: rankpump", *args])) is True


@pytest.mark.parametrize("separator", [(), ("--",)])
def test_the_commands_own_words_arrive_as_typed(separator):
    words = ["-n", "--help", "--", "--x=a b", "$HOME", "it's", ";", ""]
    done = command("run", "--prefix", "", *separator, *py("import json; print(json.dumps(sys.argv[1:]))"), *words)
    assert json.loads(done.stdout) == words


def test_filters_are_for_the_console_and_logs_get_everything():
    flags = "--ranks", "0,2-3", "--contains", "a", "--contains", "b", "--exclude", "ab", "--prefix", "{rank}:{stream}|"
    program = py("out('a\\nab\\nc\\n'); err('b█\\n')")
    done = command("run", "-n", 4, *flags, "--log-dir", "logs", "--json", "json", *program)
    assert sorted(done.stdout.split()) == [f"{rank}:stdout|a" for rank in (0, 2, 3)]
    assert sorted(done.stderr.split()) == [f"{rank}:stderr|b█" for rank in (0, 2, 3)]
    assert Path("logs/rank-1.stdout.log").read_text() == "a\nab\nc\n"
    assert Path("json").read_bytes().count(b"\n") == 16


def test_variables_can_be_set_and_passed_on(monkeypatch):
    monkeypatch.setenv("PASSED", "1")
    done = command("run", "--env", "PASSED", "--env", "SET=a=b", *py("print(os.environ['PASSED'], os.environ['SET'])"))
    assert done.stdout == "[0] 1 a=b\n"


def test_a_timeout_is_status_124():
    done = command("run", "--timeout", 0.3, *py("hang()"))
    assert done.returncode == 124
    assert done.stderr.splitlines()[0] == "rankpump: the job timed out"


def test_restarts_are_announced_between_the_attempts_lines():
    done = command("run", "--max-restarts", 1, *py("err('no newline'); os._exit(4)"))
    assert done.returncode == 4
    assert done.stderr.count("[0] no newline\nrankpump: rank 0 failed first: exit code 4\n") == 2
    assert "starting again: restart 1 of 1\n[0] no newline" in done.stderr


@pytest.mark.skipif(not WINDOWS, reason="exit codes have 8 bits on Unix")
def test_a_windows_crash_code_is_passed_on_and_explained():
    done = command("run", *py("os._exit(0xC0000005 - (1 << 32))"))
    assert done.returncode == 0xC0000005
    assert "exit code 0xC0000005 (access violation)" in done.stderr


@pytest.mark.skipif(not WINDOWS, reason="these work on Unix")
@pytest.mark.parametrize(("flags", "message"), [(["--pty"], "Windows lacks"), (["--hosts", "a"], "Linux or macOS")])
def test_what_windows_lacks_is_a_clear_error(flags, message):
    done = command("run", *flags, *py("pass"))
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-n", "0"], "at least 1"),
        (["-n", "two"], "whole number"),
        (["--prefix", "{rnak}"], "unknown field {rnak}"),
        (["--ranks", "3-1"], "'3-1' is not a number or a rising range"),
        (["--timeout", "nan"], "0 or more seconds"),
        (["--log-dir", f"{__file__}/logs"], "cannot write to the log folder"),
        (["--json", "."], "cannot write the JSON log"),
        (["--fold", "--group"], "cannot be used together"),
        (["--ready-timeout", "1"], "give ready too"),
        (["--env", "NOT_SET_ANYWHERE"], "is not set here"),
        (["--env", "=x"], "cannot be an environment variable"),
        (["--ssh", "ssh"], "give hosts"),
        (["-n", "9" * 20], "at most"),
        (["--prefix", "{rank:99999999999}"], "too wide"),
        (["--log-dir", ""], "is empty"),
        (["--keep"], "unrecognized"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
@pytest.mark.long
def test_bad_usage_is_status_2_and_starts_nothing(args, message):
    done = command("run", *args, *py("touch('started')"))
    assert done.returncode == 2
    assert done.stdout == ""
    assert os.path.exists("started") is False
    assert message in done.stderr


@pytest.mark.parametrize("args", [(), ("run",), ("run", "--"), ("walk",), ("follow",), ("follow", ".")])
@pytest.mark.long
def test_an_incomplete_command_line_is_status_2(args):
    assert command(*args).returncode == 2


def test_a_missing_program_is_status_127():
    done = command("run", "-n", 2, "no-such-program")
    assert done.returncode == 127
    assert done.stderr.startswith("rankpump: no-such-program: cannot start") is True


@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_a_file_that_is_no_program_is_status_126(mode):
    Path("data.exe").write_bytes(b"\0\1\2")
    os.chmod("data.exe", mode)
    assert command("run", os.path.abspath("data.exe")).returncode == 126


@unix_only("preexec_fn")
def test_a_closed_stdout_is_no_error():
    done = command("run", "--log-dir", "logs", sys.executable, "-c", "print(1)", preexec_fn=lambda: os.close(1))
    assert done.returncode == 0
    assert Path("logs/rank-0.stdout.log").read_text() == "1\n"


@unix_only("/dev/stdout")
def test_a_json_log_and_the_console_can_share_a_file():
    with open("both", "wb") as file:
        command("run", "--json", "/dev/stdout", *py("numbered(3, 2)"), stdout=file)
    lines = sorted(Path("both").read_text().splitlines())
    assert lines[:3] == ["[0] 0", "[0] 1", "[0] 2"]
    assert sorted(json.loads(line)["text"] for line in lines[3:]) == list("012")
