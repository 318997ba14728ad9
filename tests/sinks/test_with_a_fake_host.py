"""Each sink on its own, through the interface that is all it sees of a pump."""

import io
import json
from pathlib import Path

import pytest
from fake_host import FakeHost

from rankpump import Callback, Capture, Console, Handshake, JsonLog, Lines, LogDir, Result
from rankpump._model.outcome import Tally
from rankpump._util.waiting import Caller
from support import Background, both_engines, numbered

pytestmark = both_engines


def test_a_console_fills_its_prefix_from_the_facts():
    shown = io.StringIO()
    with FakeHost(Console("{label}@{host}/{local_rank} {pid} {stream}: ", shown, shown)) as host:
        host.add(5, label="w", host="n2", local_rank=1, pid=77)
        host.feed(5, b"a\nb", "stderr")
        host.end(5)
    assert shown.getvalue() == "w@n2/1 77 stderr: a\nw@n2/1 77 stderr: b\n"


def test_a_group_shows_when_both_its_streams_have_ended():
    shown = io.StringIO()
    with FakeHost(Console(stdout=shown, stderr=shown, group=True)) as host:
        for number in range(2):
            host.add(number)
            host.feed(number, b"out\n")
            host.feed(number, b"err\n", "stderr")
        host.end(1)
        host.flush()
        assert shown.getvalue() == "[1] out\n[1] err\n"


def test_a_callback_that_raises_fails_its_queue_and_counts_what_it_never_had():
    with FakeHost(Callback(lambda line: 1 / int(line.data))) as host:
        host.add(0)
        host.feed(0, b"1\n0\n1\n")
        assert (host.lost(), host.failures) == (4, 1)


def test_a_capture_joins_the_attempts_within_its_limit():
    with FakeHost(capture := Capture(4, ranks=0)) as host:
        for data in (b"abc", b"de"):
            host.add(0)
            host.add(1)
            host.feed(0, data)
            host.replace_attempt()
        assert (capture.stdout(0), capture.stderr(0)) == (b"bcde", b"")
        with pytest.raises(KeyError):
            capture.stdout(1)


def test_a_json_log_names_the_attempt_and_the_host():
    with FakeHost(JsonLog("log")) as host:
        host.replace_attempt()
        host.add(3, host='a"b')
        host.feed(3, b"hi\n")
    entry = json.loads(Path("log").read_bytes())
    assert (entry["attempt"], entry["rank"], entry["host"], entry["text"]) == (1, 3, 'a"b', "hi")


def test_a_log_folder_keeps_attempts_and_nodes_apart():
    with FakeHost(logs := LogDir("logs"), node=2) as host:
        for data in (b"first", b"second"):
            host.add(0)
            host.feed(0, data)
            host.end(0)
            host.replace_attempt()
        logs._store(Result(timed_out=True, complete=True, lost={}, _ranks={}, _tally=Tally()), 1, True)
    assert [Path("logs", folder, "rank-0.stdout.log").read_text() for folder in ("", "attempt-1")] == [
        "first",
        "second",
    ]
    assert json.loads(Path("logs/attempt-1/result.node-2.json").read_text())["returncode"] == 124


def test_a_handshake_holds_a_rank_until_it_has_seen_the_line():
    with FakeHost(ready := Handshake("up")) as host:
        host.add(0)
        assert (len(host.held), ready.get(0)) == (2, None)
        host.feed(0, b"no\nup 1\nup 2\n", "stderr")
        assert (ready.wait()[0].text, host.held) == ("up 1", set())
        host.attempt.stage = "retired"
        assert ready.get(0) is None
        host.replace_attempt()
        assert ready.get(0) is None


def test_a_loop_ends_with_its_own_ranks_and_goes_on_after_the_close():
    with FakeHost(lines := Lines(ranks=1)) as host:
        for number in range(2):
            host.add(number)
            host.feed(number, b"%d\n" % number)
        host.end(1)
        assert [line.text for line in lines] == ["1"]
        host.replace_attempt()
        host.add(1)
        host.feed(1, numbered(60_000))
    assert [int(line.data) for line in lines] == list(range(60_000))


@pytest.mark.parametrize("is_read_elsewhere", [False, True])
def test_a_full_lines_fails_only_if_all_its_readers_are_waiting(is_read_elsewhere, monkeypatch):
    monkeypatch.setattr("rankpump._sinks.lines._UNREAD_PATIENCE", 0)
    with FakeHost(lines := Lines(overflow="block")) as host:
        host.add(0)
        host.feed(0, numbered(50_000))
        next(loop := iter(lines))
        host.feed(0, numbered(200_000))
        host.wait(lambda: lines._queue.is_blocked() or host.feed(0, numbered(10_000)))
        for _ in range(2):
            lines._check_waiters([Background(Caller).result() if is_read_elsewhere else Caller()])
        assert bool(lines._queue.error) != is_read_elsewhere
        loop.close()
