"""Each sink in a real pump whose ranks are made up, and are fed their bytes by the test."""

import contextlib
import io
import json
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, Handshake, JsonLog, Lines, LogDir
from rankpump._model.node import Node
from rankpump._pump.parts import PumpOwner, PumpParts
from rankpump._state.rank_state import STREAMS
from support import Background, both_engines, eventually, numbered

pytestmark = both_engines


class FedPump(PumpOwner):
    def __init__(self, sink, node):
        self.parts = self._parts = PumpParts([sink], None, node=node)
        self.ranks = {}

    def add(self, number, label=None, **facts):
        rank = self.ranks[number] = self.parts.intake.reserve(number, label)
        for name, value in facts.items():
            setattr(rank, name, value)
        self.parts.intake.admit(rank, STREAMS, lambda: dict.fromkeys(STREAMS, (None, b"")))
        self.flush()

    def feed(self, number, data, stream="stdout"):
        self.parts.engine.feed(self.ranks[number].stream_key(stream), data, False)

    def end(self, number):
        rank = self.ranks.pop(number)
        self.parts.engine.end_streams(rank.open_stream_keys(), "eof", 0, 0)
        rank.handle.wait()

    def replace_attempt(self):
        for number in list(self.ranks):
            self.end(number)
        self.parts.loop.call(self.parts.table.replace_attempt)


@contextlib.contextmanager
def fed(sink, node=None):
    pump = FedPump(sink, node)
    try:
        yield pump
    finally:
        pump.parts.leaver.close(...)


def test_a_console_fills_its_prefix_from_the_facts():
    shown = io.StringIO()
    with fed(Console("{label}@{host}/{local_rank} {pid} {stream}: ", shown, shown)) as pump:
        pump.add(5, label="w", host="n2", local_rank=1, given_pid=77)
        pump.feed(5, b"a\nb", "stderr")
        pump.end(5)
    assert shown.getvalue() == "w@n2/1 77 stderr: a\nw@n2/1 77 stderr: b\n"


def test_a_group_shows_when_both_its_streams_have_ended():
    shown = io.StringIO()
    with fed(Console(stdout=shown, stderr=shown, group=True)) as pump:
        for number in range(2):
            pump.add(number)
            pump.feed(number, b"out\n")
            pump.feed(number, b"err\n", "stderr")
        pump.end(1)
        pump.flush()
        assert shown.getvalue() == "[1] out\n[1] err\n"
        pump.end(0)


def test_a_callback_that_raises_fails_its_queue_and_counts_what_it_never_had():
    with fed(callback := Callback(lambda line: 1 / int(line.data))) as pump:
        pump.add(0)
        pump.feed(0, b"1\n0\n1\n")
        eventually(pump.parts.sinks.failed)
    assert pump.parts.snapshot().lost == {callback: 4}


def test_a_capture_joins_the_attempts_within_its_limit():
    with fed(capture := Capture(4, ranks=0)) as pump:
        for data in (b"abc", b"de"):
            pump.add(0)
            pump.add(1)
            pump.feed(0, data)
            pump.replace_attempt()
        assert capture.stdout(0) == b"bcde"
        assert capture.stderr(0) == b""
        with pytest.raises(KeyError):
            capture.stdout(1)


def test_a_json_log_names_the_attempt_and_the_host():
    with fed(JsonLog("log")) as pump:
        pump.replace_attempt()
        pump.add(3, host='a"b')
        pump.feed(3, b"hi\n")
        pump.end(3)
    entry = json.loads(Path("log").read_bytes())
    assert entry.items() >= {"attempt": 1, "rank": 3, "host": 'a"b', "text": "hi"}.items()


def test_a_log_folder_keeps_attempts_and_nodes_apart():
    with fed(LogDir("logs"), Node(2, 3, "job", is_job_unique=True)) as pump:
        pump.add(0)
        pump.feed(0, b"first")
        pump.replace_attempt()
        pump.add(0)
        pump.feed(0, b"second")
        pump.end(0)
        pump.parts.table.attempt.timed_out = True
    assert Path("logs/rank-0.stdout.log").read_text() == "first"
    assert Path("logs/attempt-1/rank-0.stdout.log").read_text() == "second"
    assert json.loads(Path("logs/attempt-1/result.node-2.json").read_text())["returncode"] == 124


def test_a_handshake_has_seen_a_ranks_line_before_that_rank_ends():
    with fed(ready := Handshake("up")) as pump:
        pump.add(0)
        assert ready.get(0) is None
        pump.feed(0, b"no\nup 1\nup 2\n", "stderr")
        pump.end(0)
        assert ready.get(0).text == "up 1"
        pump.parts.table.attempt.stage = "retired"
        assert ready.get(0) is None
        pump.replace_attempt()
        assert ready.get(0) is None


def test_a_loop_ends_with_its_own_ranks_and_goes_on_after_the_close():
    with fed(lines := Lines(ranks=1)) as pump:
        for number in range(2):
            pump.add(number)
            pump.feed(number, b"%d\n" % number)
        pump.end(1)
        assert [line.text for line in lines] == ["1"]
        pump.replace_attempt()
        pump.add(1)
        pump.feed(1, numbered(60_000))
    assert [int(line.data) for line in lines] == list(range(60_000))


@pytest.mark.parametrize("is_read_elsewhere", [False, True])
def test_a_full_lines_fails_only_if_all_its_readers_are_waiting(is_read_elsewhere, clock):
    with fed(lines := Lines(overflow="block")) as pump:
        (queue,) = pump.parts.sinks.queues
        pump.add(0)
        pump.feed(0, numbered(50_000))
        next(reading := iter(lines))
        pump.feed(0, numbered(200_000))
        eventually(lambda: queue.is_blocked() or pump.feed(0, numbered(10_000)))

        def wait_for_the_rank():
            with pytest.raises(TimeoutError):
                pump.ranks[0].handle.wait(10)

        clock.set_rate(20)
        Background(wait_for_the_rank).result() if is_read_elsewhere else wait_for_the_rank()
        assert bool(queue.error) != is_read_elsewhere
        reading.close()
        lines.close()
