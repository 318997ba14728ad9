"""Files as sources."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Lines, Pump
from rankpump._os import followed_file
from support import (
    PATIENCE,
    RANKPUMP,
    WINDOWS,
    Gate,
    await_pause,
    both_engines,
    command,
    eventually,
    numbered,
    py,
    script,
    started,
    unix_only,
)

pytestmark = both_engines


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def test_a_file_is_followed_through_its_whole_life():
    def expect(data):
        expected.extend(data)
        eventually(lambda: capture.stdout(0) == expected, lambda: capture.stdout(0))

    expected = bytearray()
    with Pump(capture := Capture()) as pump:
        rank = pump.follow("late/log")
        os.mkdir("late")
        append("late/log", b"appeared late\n")
        expect(b"appeared late\n")
        Path("late/log").write_bytes(b"cut\n")
        expect(b"cut\n")
        Path("late/log").write_bytes(b"cut and grown past the old size\n")
        expect(b"cut and grown past the old size\n")
        os.rename("late/log", "late/log.1")
        append("late/log.1", b"after the rename\n")
        expect(b"after the rename\n")
        append("late/log.1", b"end of the old\n")
        append("late/log", b"new\n")
        expect(b"end of the old\nnew\n")
        append("late/log", b"just before the stop")
        rank.finish(4)
        assert rank.wait(PATIENCE) == 4
        result = pump.wait()
    assert capture.stdout(0) == expected + b"just before the stop"
    assert result.returncode == 4
    assert result.complete is True


def test_leaving_with_finishes_files_and_tells_of_missing_ones():
    Path("out").write_bytes(b"old " + numbered(20_000))
    with Pump(capture := Capture()) as pump:
        pump.follow("out", "never", offset=4)
    result = pump.snapshot()
    assert capture.stdout(0) == numbered(20_000)
    assert result[0].stdout.reason == "eof"
    assert result[0].stderr.reason == "missing"
    assert result.complete is False


def test_a_file_that_never_stops_growing_still_finishes():
    with started(py("\nwhile True:\n with open('log', 'ab') as file: file.write(b'y' * 9999)")), Pump() as pump:
        rank = pump.follow("log")
        eventually(lambda: pump.snapshot()[0].stdout.bytes_read)
        rank.finish()
        rank.wait(PATIENCE)
        assert pump.wait().complete


def test_a_full_sink_pauses_a_file():
    Path("log").write_bytes(numbered(200_000))
    with Pump(Callback(gate := Gate(), raw=True, overflow="block")) as pump:
        pump.follow("log").finish()
        await_pause(pump)
        assert pump.snapshot()[0].stdout.bytes_read < 10_000_000
        gate.open()
    assert gate.data == numbered(200_000)


def test_what_is_no_file_is_an_error(caplog):
    os.mkdir("folder")
    with Pump() as pump:
        pump.follow("folder").wait(PATIENCE)
        assert pump.wait()[0].stdout.reason == "error"
    assert "stopped following" in caplog.text


def test_a_stuck_file_delays_no_pipe(monkeypatch):
    """No file system here can hang, so the open does."""
    is_stuck, freed, real_open = threading.Event(), threading.Event(), followed_file.open_to_read
    monkeypatch.setattr(
        followed_file, "open_to_read", lambda path: (is_stuck.set(), freed.wait(PATIENCE), real_open(path))[2]
    )
    with Pump(capture := Capture()) as pump:
        pump.follow("log")
        is_stuck.wait()
        pump.spawn(py("out('piped')")).wait(PATIENCE)
        assert capture.stdout(1) == b"piped"
        freed.set()


def test_a_rotation_that_could_not_be_watched_is_logged(monkeypatch, caplog):
    monkeypatch.setattr("rankpump._os.host.descriptor_limit", lambda: 0)  # so that no file is held open
    append("log", b"old\n")
    with Pump(lines := Lines()) as pump:
        pump.follow("log")
        assert next(iter(lines)).text == "old"
        os.rename("log", "log.1")
        append("log", b"new\n")
    assert [line.text for line in lines] == ["new"]
    assert "its last lines may be missing" in caplog.text
    assert pump.snapshot()[0].stdout.reason == "gap"


def test_a_file_that_is_removed_while_it_is_not_held_may_have_had_more(monkeypatch):
    monkeypatch.setattr("rankpump._os.host.descriptor_limit", lambda: 0)  # so that no file is held open
    append("log", b"old\n")
    with Pump(capture := Capture()) as pump:
        pump.follow("log")
        eventually(lambda: capture.stdout(0))
        os.rename("log", "log.1")
    assert pump.snapshot()[0].stdout.reason == "gap"


@pytest.mark.parametrize("size_left", [0, 15_000_000], ids=["to nothing", "ahead of the reading"])
def test_a_truncation_of_what_is_unread_makes_the_output_incomplete(size_left, caplog):
    Path("log").write_bytes(numbered(200_000))
    with Pump(Callback(gate := Gate(), raw=True, overflow="block")) as pump:
        pump.follow("log")
        await_pause(pump)
        os.truncate("log", size_left)
        append("log", b"later\n")
        gate.open()
    result = pump.snapshot()
    assert gate.data.endswith(b"later\n")
    assert result[0].stdout.reason == "gap"
    assert not result.complete
    assert "truncated or replaced" in result.report()
    assert caplog.text.count("log was truncated before all of it was read") == 1


def test_a_truncation_while_a_file_is_paused_may_have_lost_something():
    append("log", b"read\n")
    with contextlib.closing(followed_file.FollowedFile("log", 0, lambda _: None)) as file:
        assert file.read(finishing=False) == b"read\n"
        file.is_paused = True
        os.truncate("log", 0)
        file.read(finishing=False)
    assert file.has_gap


@pytest.mark.parametrize(("unread", "reason"), [(0, "eof"), (7, "gap")])
def test_the_nuls_of_a_writer_that_does_not_append_tell_what_a_truncation_took(unread, reason):
    with open("log", "wb", buffering=0) as writer, Pump(capture := Capture()) as pump:
        writer.write(b"read\n")
        pump.follow("log")
        eventually(lambda: capture.stdout(0))
        os.truncate("log", 0)
        writer.seek(unread, os.SEEK_CUR)  # as if it had written that much just before
        writer.write(b"later\n")
    assert capture.stdout(0).endswith(b"later\n")
    assert pump.snapshot()[0].stdout.reason == reason


@unix_only("limit on descriptors")
def test_1000_files_are_followed_with_256_descriptors():
    program = script("""
        import itertools, resource, rankpump
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        def write(word):
            for number in range(1000):
                with open(f"{number}.log", "a") as file: file.write(f"{word} {number}\\n")
        expected = lambda word: {(number, f"{word} {number}") for number in range(1000)}
        with rankpump.Pump(lines := rankpump.Lines()) as pump:
            for number in range(1000): pump.follow(f"{number}.log")
            for word in ("first", "second"):
                write(word)
                assert {(line.rank, line.text) for line in itertools.islice(lines, 1000)} == expected(word)
            write("last")
        assert sorted((line.rank, line.text) for line in lines) == sorted(expected("last"))
        assert pump.snapshot().complete
    """)
    subprocess.run(program, check=True)


def test_the_command_reads_once():
    for number in (10, 9):
        append(f"job-{number}.out", b"a\nb")
    done = command("follow", "job-*.out", "--once", "--json", "job-json.out", "--exclude", "b")
    assert done.returncode == 0
    assert sorted(done.stdout.splitlines()) == ["[job-10.out] a", "[job-9.out] a"]
    assert sorted(json.loads(line)["rank"] for line in Path("job-json.out").read_text().splitlines()) == [0, 0, 1, 1]
    done = command("follow", "--once", "absent", "none-*")
    assert done.returncode == 1
    assert done.stderr == "rankpump: absent: no such file\nrankpump: none-*: no such file\n"
    assert command("follow", "--timeout", 0, "job-9.out").returncode == 0


def test_the_command_picks_up_later_files_but_not_rotated_ones():
    def shown():
        return launcher.stdout.readline().rstrip()

    append("a.log", b"1\n")
    with started([*RANKPUMP, "follow", "*.log*"]) as launcher:
        assert shown() == b"[a.log] 1"
        os.rename("a.log", "a.log.1")
        append("b.log", b"2\n")
        assert shown() == b"[b.log] 2"
        if not WINDOWS:
            append("a.log", b"3")
            launcher.send_signal(signal.SIGINT)
            assert launcher.stdout.read() == b"[a.log] 3\n"
            assert launcher.wait() == 130


def test_a_rewritten_file_begins_a_new_line_even_past_an_offset():
    Path("log").write_bytes(b"skipped\n" * 50)
    with Pump(lines := Lines()) as pump:
        rank = pump.follow("log", offset=400)
        eventually(lambda: getattr(pump._parts.follower._files.get(rank._state.key), "_fingerprint", None))
        Path("log").write_bytes(b"half a li")
        eventually(lambda: pump.snapshot()[0].stdout.bytes_read)
        Path("log").write_bytes(b"ready\n")
    assert [(line.text, line.end) for line in lines] == [("half a li", ""), ("ready", "\n")]


def test_the_command_skips_its_own_output_and_nothing_else():
    append("job[1].out", b"hi\n")
    with open("all.out", "wb") as own:
        done = command("follow", "--timeout", 0.7, "--log-dir", ".", "*", stdout=own)
    assert done.returncode == 0
    assert Path("all.out").read_text() == "[job[1].out] hi\n"


@pytest.mark.parametrize("after", [b"", b"three\n"])
def test_nuls_that_are_filled_in_later_show_each_line_once(after):
    Path("log").write_bytes(b"one\n" + bytes(4) + after)
    with Pump(capture := Capture()) as pump:
        pump.follow("log")
        eventually(lambda: capture.stdout(0))
        with open("log", "r+b") as file:
            file.write(b"one\ntwo\n")
        eventually(lambda: b"two" in capture.stdout(0))
    assert capture.stdout(0) == b"one\ntwo\n" + after


def test_nuls_that_stay_are_data_and_a_late_filling_repeats_nothing(clock, caplog):
    Path("log").write_bytes(b"one\n\0\0\0\0three\n")
    with Pump(capture := Capture()) as pump:
        pump.follow("log")
        eventually(lambda: clock.jump(1) or b"three" in capture.stdout(0))
        with open("log", "r+b") as file:
            file.write(b"one\ntwo\nthree\nfour\n\0\0")
    assert capture.stdout(0) == b"one\n\0\0\0\0three\nfour\n\0\0"
    assert "filled in too late" in caplog.text
    assert not pump.snapshot().complete


def test_an_idle_file_is_looked_at_less_and_less(monkeypatch):
    def noting(path):
        looks.append(time.monotonic())
        return real_open(path)

    looks, real_open = [], followed_file.open_to_read
    monkeypatch.setattr(followed_file, "open_to_read", noting)
    with Pump() as pump:
        pump.follow(__file__)
        eventually(lambda: looks and looks[-1] - looks[0] > 2)
        assert len(looks) < 20  # at a steady 50 ms there would be 40


def test_a_rotation_does_not_lose_what_lay_behind_nuls():
    Path("log").write_bytes(b"one\n\0\0two\n")
    with Pump(capture := Capture()) as pump:
        pump.follow("log")
        eventually(lambda: capture.stdout(0))
        os.rename("log", "log.1")
        Path("log").write_bytes(b"three\n")
        eventually(lambda: b"three" in capture.stdout(0))
    assert capture.stdout(0) == b"one\n\0\0two\nthree\n"
