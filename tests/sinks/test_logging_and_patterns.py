import io
import json
import logging
import re
import time
from pathlib import Path

import pytest

import rankpump
from rankpump import Callback, Console, JsonLog, Lines, Logging, Pump
from support import both_engines, command, py, send_in_reads

pytestmark = both_engines


def test_each_line_is_a_record_with_its_rank_and_its_own_time(caplog):
    caplog.set_level(logging.INFO)
    start = time.time()
    with Pump(Logging(), lines := Lines()) as pump:
        pump.spawn(py("out('100%s {x} %(rank)d\\n\\n'); err(b'bad \\xff')"), rank=3, label="web")
    records = sorted(caplog.records, key=lambda record: record.levelno)
    assert [(record.name, record.levelname, record.rank, record.label, record.stream) for record in records] == [
        *[("rankpump.output", "INFO", 3, "web", "stdout")] * 2,
        ("rankpump.output", "WARNING", 3, "web", "stderr"),
    ]
    assert [record.getMessage() for record in records] == ["100%s {x} %(rank)d", "", "bad \ufffd"]
    assert start - 0.1 < records[0].created < time.time()
    assert {record.created for record in records} == {line.time for line in lines}


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        ([b"\r 10%", b"\r 50%", b"\r100%", b"\ndone\n"], ["100%", "done"]),
        ([b"\r 10%\r 50%\r"], [" 50%"]),
        ([b"\r 10%\r 50%\r    \rdone\r\n"], ["done"]),
        ([b"\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1\n"], ["outer 0", "outer 1", "inner 1"]),
    ],
)
def test_a_bar_is_logged_in_its_final_state(reads, expected, caplog):
    with Pump(Logging("mine", logging.ERROR)) as pump:
        send_in_reads(pump, reads)
    assert [(record.name, record.message) for record in caplog.records] == [("mine", text) for text in expected]


def test_levels_count_and_a_broken_filter_is_a_sink_error(caplog):
    logger = logging.getLogger("broken")
    logger.addFilter(lambda record: 1 / 0)
    with Pump(Logging(logger, logging.DEBUG)) as pump:
        send_in_reads(pump, [b"too low to be looked at\n"])
    with (
        pytest.raises(rankpump.SinkError, match=r"Logging\('broken'\).*ZeroDivision"),
        Pump(Logging(logger, 40)) as pump,
    ):
        send_in_reads(pump, [b"x\n"])
    logger.filters.clear()
    with pytest.raises(TypeError, match=r"logging\.INFO"):
        Logging(level="INFO")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"contains": re.compile(r"^loss \d+$")}, ["loss 1", "loss 22"]),
        ({"contains": [re.compile("(?i)É"), "22"]}, ["café", "loss 22"]),
        ({"contains": "loss", "exclude": re.compile(r"\d\d")}, ["loss 1", "a loss"]),
        ({"contains": re.compile("loss"), "exclude": ["1", re.compile("^a")]}, ["loss 22"]),
    ],
)
def test_patterns_choose_the_same_lines_in_every_sink(choice, expected, caplog):
    called = []
    with open("shown", "w", encoding="utf-8") as file:
        sinks = [Console("", file, **choice), Console("", text := io.StringIO(), group=True, **choice)]
        sinks += [Callback(called.append, **choice), JsonLog("json", **choice), Logging(level=40, **choice)]
        with Pump(lines := Lines(**choice), rankpump.LogDir("logs"), *sinks) as pump:
            send_in_reads(pump, ["loss 1\r\ncafé\n".encode(), b"nothing\n", b"a loss\nloss 22"])
    assert pump.snapshot().complete
    for found in (lines, called, rankpump.open_logs("logs").lines(**choice)):
        assert [line.text for line in found] == expected
    assert Path("shown").read_text("utf-8").splitlines() == text.getvalue().splitlines() == caplog.messages == expected
    assert [json.loads(line)["text"] for line in Path("json").read_text("utf-8").splitlines()] == expected


def test_match_filters_a_run_and_its_logs():
    rank = py("out('step 1\\nstep 20\\nwarm\\nstep 3\\n')")
    done = command("run", "--match", r"\d\d", "--contains", "warm", "--log-dir", "logs", *rank)
    assert done.stdout == "[0] step 20\n[0] warm\n"
    assert command("logs", "logs", "--prefix", "", "--match", "[12]$", "--tail", 1).stdout == "step 1\n"
    wrong = command("run", "--match", "(", *rank)
    assert wrong.returncode == 2
    assert "'(' is no regular expression" in wrong.stderr
    with pytest.raises(TypeError, match="pattern for text"):
        Lines(contains=re.compile(b"x"))


@pytest.mark.parametrize("keywords", [{"exclude": "100%"}, {"contains": ["50%", "next"]}])
def test_a_filter_does_not_make_a_bars_middle_state_its_last(caplog, keywords):
    with Pump(Logging(level=logging.WARNING, **keywords)) as pump:
        send_in_reads(pump, [b"\r10%", b"\r50%", b"\r100%\n"], rank=0)
        send_in_reads(pump, [b"next\n"], rank=1)
    assert caplog.messages == ["next"]
