"""`transform`, which means the same on every sink of lines."""

import io
import json
import logging
import os
import re
import threading
from pathlib import Path

import pyte
import pytest

from rankpump import Callback, Capture, Console, JsonLog, Lines, LogFile, Logging, Pump, SinkError
from support import PATIENCE, both_engines, send_in_reads, unix_only

pytestmark = both_engines


@pytest.fixture(params=["Console", "fold", "group", "LogFile", "JsonLog", "Logging", "Lines", "Callback"])
def make_sink(request, caplog):
    """Makes a sink, and a function that gives the texts which it has delivered."""
    caplog.set_level(logging.INFO, "ranks")
    shown, called = io.StringIO(), []

    def make(**options):
        if request.param == "LogFile":
            return LogFile("log", "", **options), lambda: Path("log").read_text().splitlines()
        if request.param == "JsonLog":
            objects = lambda: map(json.loads, Path("log").read_text().splitlines())  # noqa: E731
            return JsonLog("log", **options), lambda: [found["text"] for found in objects()]
        if request.param == "Logging":
            return Logging("ranks", **options), lambda: [one.msg for one in caplog.records if one.name == "ranks"]
        if request.param == "Lines":
            return (lines := Lines(**options)), lambda: [line.text for line in lines]
        if request.param == "Callback":
            return Callback(lambda line: called.append(line.text), **options), lambda: called
        arrangement = {} if request.param == "Console" else {request.param: True}
        return Console("", shown, **arrangement, **options), lambda: shown.getvalue().splitlines()

    make.name = request.param
    return make


@pytest.mark.parametrize("exclude", ["noise", re.compile("^noise$")])
def test_it_changes_and_drops_the_lines_that_the_filters_have_kept(make_sink, exclude):
    seen, threads = [], set()

    def transform(line):
        seen.append((line.label, line.stream, line.text, line.end))
        threads.add(threading.current_thread().name)
        return {"drop": None, "two": "first\nsecond"}.get(line.text, line.text.replace("\0", "?"))

    sink, delivered = make_sink(transform=transform, exclude=exclude)
    with Pump(sink) as pump:
        send_in_reads(pump, [b"a\0b\r\nnoise\ndrop\ntwo\nlast"], label="web").finish(0)
        assert pump.wait().lost == {}
        assert delivered() == ["a?b", "first", "second", "last"]
    assert [text for _, _, text, _ in seen] == ["a\0b", "drop", "two", "last"]
    assert seen[0] == ("web", "stdout", "a\0b", "\n")
    assert threads <= {"rankpump-sink", "rankpump-lines"}


def test_an_exception_fails_that_sink_alone(make_sink, caplog):
    sink, delivered = make_sink(transform=lambda line: str(12 // int(line.text)))
    with Pump(sink, capture := Capture()) as pump:
        send_in_reads(pump, [b"1\n2\n0\n3\n", b"4\n"]).finish(0)
        before_the_wait = delivered() if make_sink.name == "Lines" else None
        with pytest.raises(SinkError, match="its transform raised ZeroDivisionError") as caught:
            pump.wait()
    assert caught.value.sink is sink
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert capture.stdout(0) == b"1\n2\n0\n3\n4\n"
    assert "has failed" in caplog.text
    if make_sink.name in ("fold", "group"):  # they were holding the earlier lines back
        assert caught.value.result.lost[sink] >= len("0\n3\n4\n") + 2 * (2 - len(delivered()))
        return
    assert (before_the_wait or delivered()) == ["12", "6"]
    assert caught.value.result.lost == {sink: len("0\n3\n4\n")}


def test_a_loop_that_runs_after_the_close_raises_since_no_wait_can():
    def transform(line):
        assert is_closed.wait(PATIENCE)
        raise KeyError(line.text)

    is_closed = threading.Event()
    with Pump(lines := Lines(transform=transform)) as pump:
        send_in_reads(pump, [b"key\n"])
    is_closed.set()
    with pytest.raises(SinkError, match="KeyError"):
        list(lines)


def test_a_transform_that_is_stuck_at_the_close_counts_as_a_loss():
    entered, release = threading.Event(), threading.Event()
    pump = Pump(sink := LogFile("log", transform=lambda line: (entered.set(), release.wait(PATIENCE), "")[-1]))
    send_in_reads(pump, [b"one\ntwo\n"])
    assert entered.wait(PATIENCE)
    pump.close(0)
    release.set()
    assert pump.snapshot().lost == {sink: 8}


def test_what_is_neither_text_nor_none_fails_the_sink():
    with pytest.raises(SinkError, match="must return a string or None, not b'a'"):
        with Pump(LogFile("log", transform=lambda line: line.data)) as pump:
            send_in_reads(pump, [b"a\n"])


@unix_only("pseudo-terminals")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"transform": lambda line: line.text.replace("secret", "***")}, ["key ***", "bar 2 ***", "other", "key 2"]),
        ({"transform": lambda line: line.text.upper(), "contains": "key"}, ["KEY SECRET", "KEY 2"]),
        ({"contains": re.compile("^key")}, ["key secret", "key 2"]),
    ],
)
def test_a_terminal_shows_only_what_has_passed_the_filters_and_the_transform(options, expected):
    master, slave = os.openpty()
    with open(master, "rb", 0) as screen, open(slave, "w") as terminal:
        with Pump(Console("", terminal, **options)) as pump:
            send_in_reads(pump, [b"key sec", b"ret\nbar 1 secret\rbar 2 se", b"cret\nother\nkey 2\n"])
        print("end", file=terminal, flush=True)
        written = b""
        while not written.endswith(b"end\r\n"):
            written += screen.read(1 << 16)
    emulator = pyte.Screen(80, 24)
    pyte.ByteStream(emulator).feed(written)
    assert [row.rstrip() for row in emulator.display if row.strip()] == [*expected, "end"]
    assert b"sec" not in written or "transform" not in options


async def later(line):
    return line.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Lines(transform="upper"), "must be a function"),
        (lambda: Lines(transform=later), "cannot await"),
        (lambda: Console(raw=True, transform=str), "raw=True"),
        (lambda: Callback(print, raw=True, transform=str), "raw=True"),
    ],
)
def test_bad_transforms(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
