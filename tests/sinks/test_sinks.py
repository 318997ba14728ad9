"""What each sink gets."""

import io
import json
import re
import time
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, JsonLog, Lines, LogDir, Pump, run
from support import PATIENCE, Background, await_files, both_engines, eventually, py, send_in_reads

pytestmark = both_engines

CHATTY = py("out(f'keep {RANK}\\nkeep not\\nother\\n'); err('keep err\\n')")


@pytest.fixture(params=["file", "object"])
def shown(request):
    """A console's destination, on the engine's path or Python's, with a function that reads it."""
    with open("shown", "w+", encoding="utf-8") if request.param == "file" else io.StringIO() as file:
        yield file, lambda: (file.seek(0), file.read())[1]


def test_prefix_fields_are_filled_and_values_stay_text(shown):
    file, read = shown
    with Pump(Console("{{{rank:02d}}} {local_rank} {label:>8} {stream} {pid} {time}|{time}> ", file, file)) as pump:
        before = time.time()
        rank = pump.spawn(py("err('é\\n')"), rank=7, label="{rank}%s")
    match = re.fullmatch(
        rf"\{{07\}} 7 \{{rank\}}%s stderr {rank.process.pid} (\d\d:\d\d:\d\d)\.\d{{3}}\|\1\.\d+> é\n", read()
    )
    assert match[1] in {time.strftime("%H:%M:%S", time.localtime(t)) for t in range(int(before), int(time.time()) + 2)}


def test_a_prefix_may_be_a_function(shown):
    file, read = shown
    run(py("out('x')"), sinks=[Console(lambda rank: f"<{rank.number}{{}}>", file)])
    assert read() == "<0{}>x\n"


def test_selectors_and_filters_apply_to_every_line_sink(shown):
    file, read = shown
    options = {"ranks": [1], "streams": "stdout", "contains": ["keep", "["], "exclude": "not"}
    called, lines = [], Lines(**options)
    sinks = [
        Console(stdout=file, stderr=file, **options),
        JsonLog("json", **options),
        Callback(called.append, **options),
    ]
    run(CHATTY, 3, sinks=[*sinks, lines])
    assert read() == "[1] keep 1\n"
    assert json.loads(Path("json").read_text())["text"] == "keep 1"
    assert list(lines) == called
    assert [(line.rank, line.stream, line.data, line.attempt) for line in called] == [(1, "stdout", b"keep 1", 0)]


def test_a_raw_console_passes_text_on_as_it_comes(shown):
    file, read = shown
    with Pump(Console(stdout=file, raw=True)) as pump:
        send_in_reads(pump, [b"go? \xf0\x9f", b"\x99\x82\x1b[2J"])
    assert read() == "go? 🙂\x1b[2J"


def test_a_raw_callback_gets_chunks():
    chunks = []
    with Pump(Callback(chunks.append, raw=True)) as pump:
        send_in_reads(pump, [b"a\r"], rank=4)
    assert [(chunk.rank, chunk.stream, chunk.data) for chunk in chunks] == [(4, "stdout", b"a\r")]
    assert abs(chunks[0].time - time.time()) < PATIENCE


def test_a_capture_with_a_limit_keeps_the_last_bytes():
    small, none, errors = Capture(5), Capture(0), Capture(streams="stderr", ranks=0)
    run(py("numbered(9999, 5); err('e')"), 2, sinks=[small, none, errors])
    assert small.stdout(1) == b"9998\n"
    assert none.stdout(1) == b""
    assert errors.stdout(0) == b""
    assert errors.stderr(0) == b"e"
    with pytest.raises(KeyError, match="no rank 1"):
        errors.stderr(1)


def test_logs_are_appended_to_and_the_result_is_stored():
    for _ in range(2):
        run(py("out('a'); os._exit(RANK)"), 2, sinks=[LogDir("deep/logs", "{rank}/{stream}")], keep_going=True)
    assert Path("deep/logs/1/stdout").read_bytes() == b"aa"
    assert sorted(path.name for path in Path("deep/logs").iterdir()) == [".rankpump", "0", "1", "result.json"]
    stored = json.loads(Path("deep/logs/result.json").read_text())
    rank = stored.pop("ranks")[1]
    assert len(stored.pop("run")) == 22
    assert rank.pop("exited") == pytest.approx(time.time(), abs=PATIENCE)
    assert stored == {
        "format": 2,
        "attempt": 0,
        "culprit": 1,
        "outcome": "failed",
        "returncode": 1,
        "timed_out": False,
        "complete": True,
        "lost": {},
    }
    assert rank.pop("stdout") == {"bytes_read": 1, "idle": pytest.approx(0, abs=PATIENCE), "reason": "eof"}
    assert rank.pop("stderr").keys() == {"bytes_read", "idle", "reason"}
    assert rank == {"rank": 1, "label": "1", "host": None, "returncode": 1, "stopped": False, "error": None}


def test_a_json_log_has_an_object_a_line_even_after_a_torn_one():
    Path("log").write_text('{"time": 1')
    run(py(r"""err('"\\\0é\rb')"""), sinks=[JsonLog("log")])
    entries = [json.loads(line) for line in Path("log").read_bytes().splitlines()[1:]]
    assert all(abs(entry.pop("time") - time.time()) < PATIENCE for entry in entries)
    common = {"attempt": 0, "rank": 0, "stream": "stderr"}
    assert entries == [{**common, "text": '"\\\0é', "end": "\r"}, {**common, "text": "b", "end": ""}]


def test_a_later_loop_goes_on_where_one_left_off():
    with Pump(lines := Lines()) as pump:
        assert list(lines) == []
        pump.spawn(py("out('a\\nb\\nc\\n')"))
        assert next(iter(lines)).text == "a"
        assert [line.text for line in lines] == ["b", "c"]
        pump.spawn(py("out('d\\n')"))
        assert [line.text for line in lines] == ["d"]


def test_a_split_ends_with_its_own_ranks():
    first, second = Lines(ranks=0), Lines(ranks=1)
    with Pump(first, second) as pump:
        consumer = Background(lambda: [line.text for line in second])  # its rank does not exist yet
        pump.spawn(py("out('done\\n')"))
        pump.spawn(py("await_file('first has ended'); out('went on\\n')"))
        assert [line.text for line in first] == ["done"]
        Path("first has ended").touch()
        assert consumer.result() == ["went on"]


def test_threads_can_share_one_lines():
    with Pump(lines := Lines()) as pump:
        pump.spawn(py("numbered(50_000, 8)"))
        consumers = [Background(lambda: [int(line.data) for line in lines]) for _ in range(3)]
        assert sorted(number for consumer in consumers for number in consumer.result()) == list(range(50_000))


def test_closing_lines_ends_its_loop_and_is_no_loss():
    with Pump(lines := Lines(overflow="block")) as pump:
        pump.spawn(py("out('a\\n'); await_file('go'); numbered(150_000); touch('done')"))
        seen = []
        consumer = Background(lambda: seen.extend(lines))
        eventually(lambda: seen)
        lines.close()
        consumer.result()
        Path("go").touch()
        await_files("done")
        assert pump.wait().complete
