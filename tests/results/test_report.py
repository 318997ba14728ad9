"""What a failed job says."""

from pathlib import Path

import pytest

from rankpump import LogDir, Pump, run
from rankpump._diagnosis.quoting import last_lines
from rankpump._model.evidence import describe_exit
from rankpump._os import signals
from rankpump._results import RankError
from support import both_engines, py, unix_only


@both_engines
def test_the_report_has_the_first_failure_then_the_rest():
    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("pass")).wait()
        pump.spawn(py("out('step 9\\n'); err('\\x1b[31mboom\\x1b[2J\\n'); os._exit(3)"), label="trainer").wait()
        for _ in range(2):
            pump.spawn(py("os._exit(1)")).wait()
        pump.spawn(py("hang()")).stop()
        pump.follow("never").finish()
        report = pump.wait().report()
    assert report.replace(str(Path("logs").absolute()), "logs").replace("\\", "/").splitlines() == [
        "rank 1 (trainer) failed first: exit code 3",
        "  its last lines on stdout (all of it is in logs/rank-1.stdout.log):",
        "    step 9",
        "  its last lines on stderr (all of it is in logs/rank-1.stderr.log):",
        "    boom",
        "ranks 2-3 also failed: exit code 1",
        "rank 4: stopped by the launcher",
        "rank 5: output ended, exit unknown",
        "rank 0: succeeded",
        "output is incomplete: a stream of rank 5 never appeared",
    ]


@unix_only("shell")
@pytest.mark.long
def test_the_report_of_1000_ranks_fits_a_screen():
    with Pump() as pump:
        for rank in range(1000):
            pump.spawn(["sh", "-c", f"seq 100; seq -f %0500g 100 >&2; exit {rank % 17}"])
        lines = pump.wait().report().splitlines()
    assert sum(-(-len(line) // 80) for line in lines) <= 24


@unix_only("signals")
def test_a_signal_is_named():
    assert "killed by SIGKILL" in run(["sh", "-c", "kill -9 $$"], sinks=[]).report()
    assert describe_exit(139, signals.name_for_exit(139)) == "exit code 139 (a shell's code for SIGSEGV)"


@pytest.mark.parametrize(
    ("code", "text"), [(0xC0000005, "exit code 0xC0000005 (access violation)"), (0xE0000001, "exit code 0xE0000001")]
)
def test_windows_codes_are_readable(code, text):
    assert describe_exit(code, "") == text


def test_quoted_lines_are_as_a_terminal_left_them():
    assert last_lines(b"a\r\n\n10%\r99%\r\n\x1b]0;title\x07b\x00", 2) == ["99%", "b"]


def test_a_rank_error_shows_only_its_result_and_can_be_made_from_that():
    with pytest.raises(RankError) as raised:
        run([*py("out('said'); sys.exit(3)"), "--token=hunter2hunter2"], sinks=[], check=True)
    error, again = raised.value, RankError(raised.value.result)
    assert repr(error) == f"RankError({error.result!r})"
    assert again.cmd == error.cmd
    assert again.output == b"said"


def test_results_and_their_parts_are_read_only_and_no_tuples():
    result = run(py("pass"), sinks=[])
    for part, field in ((result, "returncode"), (result[0], "returncode"), (result[0].stdout, "tail")):
        assert not isinstance(part, tuple)
        for name in (field, "mistyped"):
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(part, name, 1)
        with pytest.raises(AttributeError, match="cannot be changed"):
            delattr(part, field)
