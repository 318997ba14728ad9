"""For pytest-benchmark: the library's paths on both engines, and the command beside the floor and the tuned loop."""

import io
import os

import pytest

import rankpump
from launchers import OURS, WORK, command_lines
from measure import measure

SINKS = {
    "Console to a file": lambda null: rankpump.Console(stdout=null),
    "Console to an object": lambda null: rankpump.Console(stdout=io.StringIO()),
    "Console, folded": lambda null: rankpump.Console(stdout=null, fold=True),
    "LogDir": lambda null: rankpump.LogDir("logs"),
    "JsonLog": lambda null: rankpump.JsonLog(os.devnull),
    "Capture": lambda null: rankpump.Capture(),
    "Callback": lambda null: rankpump.Callback(id),
}


def sized(name):
    return WORK[name].tiny() if os.environ.get("BENCH_TINY") else WORK[name]


@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("sink", SINKS)
def test_sink(benchmark, sink, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work, benchmark.group = sized("busy"), sink
    with open(os.devnull, "w") as null:
        result = benchmark.pedantic(
            lambda: rankpump.run(work.command, work.ranks, sinks=[SINKS[sink](null)], engine=engine), rounds=3
        )
    assert result.complete
    assert sum(rank.stdout.bytes_read for rank in result) == work.ranks * work.lines * work.width


@pytest.mark.parametrize("launcher", ["floor", "tuned", *OURS])
@pytest.mark.parametrize("name", ["bulk", "lines"])
def test_launcher(benchmark, name, launcher):
    work, benchmark.group = sized(name), name
    cost = benchmark.pedantic(measure, (command_lines(work)[launcher], "pipe"), rounds=3)
    benchmark.extra_info["cpu"] = cost.cpu
    assert cost.lines == work.ranks * work.lines
