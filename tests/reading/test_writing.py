"""What a `LogDir` stores besides the bytes: the record, the results, the run's name and the limit."""

import os
import random
import re
import signal
import typing
from pathlib import Path
from typing import get_args

import pytest

from folders import events_of, index_of, record_of, runs_in, stored, texts, write
from rankpump import Job, LogDir, Pump, open_logs
from rankpump._logdir.format.events import StoredEvent
from rankpump._logdir.format.result_file import ResultFile
from support import (
    RANKPUMP,
    ROOT,
    await_files,
    both_engines,
    command,
    eventually,
    numbered,
    py,
    send_in_reads,
    started,
    unix_only,
)

pytestmark = both_engines


def kept(name="rank-0.stdout.log"):
    return [path.read_bytes() for path in sorted(Path("logs").glob(f"{name}*"))]


@unix_only("signals")
def test_the_record_has_the_story_and_no_value_of_a_variable():
    program = [
        "env",
        *("-u", "OTHER"),
        "ALSO=hunter2",
        *py("import signal; signal.signal(10, lambda *_: touch('got')); touch('up'); hang()"),
    ]
    args = [*RANKPUMP, "run", "--log-dir", "logs", "--env", "TOKEN=hunter2", *program]
    with started(args, env=os.environ | {"INHERITED": "hunter2"}) as launcher:
        await_files("up")
        # A rank can run before its start is recorded, and a signal in between is recorded first.
        eventually(lambda: any(b'"rank"' in path.read_bytes() for path in Path("logs").rglob("events.jsonl")))
        launcher.send_signal(10)
        await_files("got")
        launcher.send_signal(signal.SIGTERM)
        launcher.wait()
    events = events_of()
    assert [event["event"] for event in events] == "run attempt rank signal signal stop exit result end".split()  # noqa: SIM905
    assert events[1]["command"] == ["env", "-u", "OTHER", "ALSO=...", *program[4:]]
    assert [(event["signal"], event["to"]) for event in events[3:5]] == [
        (signal.Signals(10).name, "ranks"),
        ("SIGTERM", "launcher"),
    ]
    assert b"hunter2" not in record_of().read_bytes()
    assert command("report", "logs").stdout.startswith("the job was stopped\n")


def test_the_docs_describe_every_event_and_field():
    def fields_in(hint):
        own = typing.get_type_hints(hint, include_extras=True) if isinstance(hint, type) else {}
        named = [name for name, inner in own.items() if "inline" not in getattr(inner, "__metadata__", ())]
        return [*named, *(name for inner in (*own.values(), *get_args(hint)) for name in fields_in(inner))]

    names = [*(kind._field_defaults["event"] for kind in get_args(StoredEvent)), *fields_in(StoredEvent | ResultFile)]
    page = (ROOT / "docs" / "log-format.md").read_text("utf-8")
    assert {"peer_words", "trimmed", "culprit"} <= set(names)
    assert [name for name in names if not re.search(f'[`"]{name}[`"]', page)] == []


def test_run_in_the_path_gives_each_run_a_folder_that_sorts_by_time():
    for word in (b"first\n", b"second\n"):
        write(word, path="logs/job-{run}/out")
    first, second = sorted(Path("logs").glob("job-*"))
    assert texts(first / "out") == ["first"]
    assert texts(second / "out") == ["second"]
    assert second.name == f"job-{stored(second / 'out/result.json')['run']}"
    assert texts() == texts("logs/job-{run}/out") == ["second"]
    if os.name == "posix":
        assert os.readlink("logs/latest") == second.name


def test_a_folder_of_runs_opens_as_its_last_and_a_file_named_latest_is_left_alone():
    write(b"before any {run}\n")
    Path("logs/latest").write_text("mine")
    for word in (b"first\n", b"second\n"):
        write(word, path="logs/{run}")
    assert texts() == ["second"]
    assert texts(run=min(Path("logs").glob("2*")).name) == ["first"]
    assert Path("logs/latest").read_text() == "mine"


@pytest.mark.parametrize("path", ["logs", "logs/{run}"])
@pytest.mark.long
def test_the_nodes_of_a_slurm_step_agree_on_each_runs_id(monkeypatch, path):
    step = "JOB_ID=4 STEP_ID=1 STEP_NODELIST=127.0.0.[1-2] STEP_NUM_NODES=2 STEP_NUM_TASKS=2 STEP_TASKS_PER_NODE=1(x2)"
    for name, value in (word.split("=") for word in step.split()):
        monkeypatch.setenv(f"SLURM_{name}", value)
    for node, word in ((1, "first"), (1, "second"), (0, "first"), (0, "second")):
        monkeypatch.setenv("SLURM_NODEID", str(node))
        command("run", "--log-dir", path, *py(f"out('{word}')"), start_new_session=True)
        if (node, word) == (1, "second"):
            done = command("report", "logs")
            assert done.returncode == 1
            assert "there is no record from node 0" in done.stdout
    assert [(line.rank, line.text) for line in open_logs("logs").lines()] == [(1, "second"), (0, "second")]
    assert command("report", "logs").returncode == 0


@pytest.mark.parametrize("size", [30_000_000, pytest.param(1_000_000_000, marks=pytest.mark.long)])
def test_a_limit_keeps_the_start_and_the_newest_and_counts_the_rest(size):
    program = py(f"""
        out('first'.ljust(99) + '\\n')
        for _ in range({size} // 10 ** 6): out((b'x' * 99 + b'\\n') * 10 ** 4)
        out('last\\n')
    """)
    done = command("run", "--log-dir", "logs", "--log-limit", "4M", "--contains", "nothing", *program)
    result, pieces = stored(), kept()
    assert done.returncode == 0
    assert result["complete"] is True
    assert result["lost"] == {}
    assert 2_000_000 < sum(path.stat().st_size for path in Path("logs").rglob("*")) <= 4_000_000
    receipt = result["ranks"][0]["stdout"]
    assert sum(map(len, pieces)) + receipt["trimmed"] == receipt["bytes_read"] == size + 105
    assert pieces[0][:5] == b"first"
    assert pieces[-1][-5:] == b"last\n"
    assert {len(piece) % 100 for piece in pieces[:-1]} == {0}
    shown = command("logs", "logs", "--prefix", "")
    assert shown.stdout == b"".join(pieces).decode()
    assert f"{receipt['trimmed']:,} bytes of rank 0's stdout were trimmed here" in shown.stderr


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_a_limit_holds_for_any_reads_with_their_index(seed):
    choose, limit = random.Random(seed), 4000
    line = [b"1" * 30 + b"\n", b"\r50%", b"2" * 3000, b"\n"][seed]
    chunks = [line * choose.choice([1, 1, 1, 1, 20]) for _ in range(400)]
    with Pump(LogDir("logs", max_bytes=limit)) as pump:
        send_in_reads(pump, chunks)
    pieces, whole = kept(), b"".join(chunks)
    assert sum(map(len, pieces)) + index_of().stat().st_size <= limit
    assert sum(map(len, pieces)) + stored()["ranks"][0]["stdout"]["trimmed"] == len(whole)
    assert whole.startswith(pieces[0]) is True
    assert whole.endswith(b"".join(pieces[1:])) is True
    assert open_logs("logs").result()[0].stdout.tail == b"".join(pieces[1:])
    assert "".join(texts()).encode() == re.sub(rb"[\r\n]", b"", b"".join(pieces))


def test_a_rerun_with_a_limit_leaves_the_earlier_run_readable():
    write(numbered(300), max_bytes=5000)
    (first,), before = runs_in(), texts()
    write(b"again\n" * 3000, max_bytes=5000)
    assert texts(run=first) == before
    assert set(texts()) == {"again"}


def test_a_limit_that_is_not_reached_changes_no_file():
    write(b"a\n", b"b", max_bytes="1M")
    assert kept() == [b"a\nb"]
    assert ("trimmed" in stored()["ranks"][0]["stdout"]) is False


def test_a_limit_is_a_size_as_people_write_it():
    sizes = {"500M": 500e6, "500 MB": 500e6, " 4m ": 4e6, "1.5G": 1.5e9, "64KiB": 65536, "2000": 2000, 2000: 2000}
    assert {text: LogDir("logs", max_bytes=text)._limit for text in sizes} == sizes
    for wrong in ("", "much", "-1M", "1,000", "4", 999):
        with pytest.raises(ValueError, match=r"max_bytes.* must be"):
            LogDir("logs", max_bytes=wrong)
    assert "give that too" in command("run", "--log-limit", "4M", "true").stderr


def test_a_log_cannot_be_named_into_the_record():
    with (
        pytest.raises(ValueError, match="not that of a file of its own"),
        Job(py("pass"), sinks=[LogDir("logs", ".rankpump/{rank}{stream}")]) as job,
    ):
        job.reconfigure(1)
