"""Log folders of launchers that forget ranks, and give their numbers and logs to others."""

import json
import os
import shutil
from pathlib import Path

import pytest

from rankpump import JsonLog, LogDir, Pump, open_logs
from support import PATIENCE, both_engines, command, py, unix_only

pytestmark = both_engines


def come_and_go(pump, data, code=0, label=None):
    Path("data").write_bytes(data)
    rank = pump.add_pipes(os.open("data", os.O_RDONLY), label=label)
    rank.wait(PATIENCE)
    rank.finish(code)
    rank.forget()


@pytest.mark.parametrize("limit", [None, "1M"])
def test_ranks_that_share_a_log_in_turn_are_told_apart(limit):
    with Pump(LogDir("logs", max_bytes=limit)) as pump:
        for turn in range(30):
            come_and_go(pump, b"line %d\nopen" % turn, label=f"task{turn}")
    assert Path("logs/rank-0.stdout.log").read_bytes() == b"".join(b"line %d\nopen" % turn for turn in range(30))
    expected = [(f"task{turn}", text) for turn in range(30) for text in (f"line {turn}", "open")]
    assert [(line.label, line.text) for line in open_logs("logs").lines()] == expected
    assert [line.text for line in open_logs("logs").lines(ranks="task7")] == ["line 7", "open"]
    shown = command("logs", "logs", "--prefix", "{label} ", "--ranks", 0)
    assert shown.returncode == 0
    assert shown.stdout.splitlines() == [" ".join(pair) for pair in expected]
    assert "exit unknown" not in shown.stderr
    assert "--ranks names" not in shown.stderr
    report = command("report", "logs", "--html", "page.html")
    assert report.returncode == 0
    assert report.stdout.splitlines()[0] == "the job succeeded"
    assert "30 ranks" in report.stdout


def test_a_failure_that_was_forgotten_still_counts():
    with Pump(LogDir("logs")) as pump:
        for code in ("raise OSError('port taken')", "out('fine')"):
            rank = pump.spawn(py(code), label="web")
            if rank.wait(PATIENCE):
                rank.forget()
    result = open_logs("logs").result()
    assert result.returncode == 1
    assert len(result) == 1
    assert result["web"].stdout.tail == b"fine"
    assert json.loads(Path("logs/result.json").read_text())["returncode"] == 1
    report = command("report", "logs")
    assert report.returncode == 1
    assert report.stdout.startswith("the job failed: some ranks did, and the launcher went on\n")
    assert "rank 0 (web): exit code 1: OSError: port taken" in report.stdout


def test_ranks_that_share_a_log_share_its_limit():
    with Pump(LogDir("logs", max_bytes=20_000)) as pump:
        for turn in range(60):
            come_and_go(pump, b"%099d\n" % turn * 15, label=str(turn))
    assert sum(path.stat().st_size for path in Path("logs").glob("rank-0*")) <= 20_000
    lines = list(open_logs("logs").lines())
    assert all(int(line.text) == int(line.label) for line in lines)
    assert lines[0].label == "0"
    assert [line.label for line in lines[-15:]] == ["59"] * 15
    shown = command("logs", "logs")
    assert shown.returncode == 0
    assert len(shown.stdout.splitlines()) == len(lines)
    assert "were trimmed here" in shown.stderr


@unix_only("way to delete an open folder")
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: os.remove(f"{folder}/rank-0.stdout.log")])
def test_a_forgotten_ranks_log_may_be_deleted(remove):
    with Pump(LogDir("logs")) as pump:
        come_and_go(pump, b"first\n", label="a")
        come_and_go(pump, b"second\n", label="b")
        pump.wait()
        remove("logs")
        come_and_go(pump, b"a much longer third\n", label="c")
        assert pump.wait().complete
    assert [(line.label, line.text) for line in open_logs("logs").lines()] == [("c", "a much longer third")]


def test_ranks_that_share_a_number_are_each_told_and_their_failures_counted():
    with Pump(LogDir("logs"), JsonLog("lines")) as pump:
        for label in "abc":
            come_and_go(pump, b"hi\n", 2, label)
    told = command("logs", "logs").stderr
    assert [told.count(f"rank 0 ({label}) ended: exit code 2") for label in "abc"] == [1, 1, 1]
    assert [json.loads(line)["label"] for line in Path("lines").read_text().splitlines()] == list("abc")
    for text in (Path("logs/result.json").read_text(), command("report", "logs", "--json").stdout):
        assert json.loads(text)["forgotten_failures"] == 3
