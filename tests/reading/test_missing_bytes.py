"""`logs` shows a run's bytes with their own times, or says what is missing and does not exit with 0."""

import os
import subprocess
import time

import pytest

from folders import index_of, record_of, runs_in, texts, write
from rankpump import LogDir, Pump, open_logs
from rankpump._model.time_index import ENTRY
from support import RANKPUMP, both_engines, command, linux_only, py, unix_only

pytestmark = both_engines

LOG = "logs/rank-0.stdout.log"


def rename(pump):
    os.rename(LOG, "rotated")
    pump._parts.loop.run(pump._parts.sinks.check_files(is_final=False))


def empty(pump):
    os.truncate(LOG, 0)


def send(pump, write_end, data):
    os.write(write_end, data)
    pump.flush()


@unix_only("renaming of open files")
@pytest.mark.parametrize("earlier", [b"", b"of an earlier run\n"])
@pytest.mark.parametrize("limit", [None, "1M"])
@pytest.mark.parametrize("rotate", [rename, empty])
def test_a_log_that_is_rotated_in_mid_run_shows_the_rest_with_its_times(rotate, limit, earlier):
    write(earlier)
    read_end, write_end = os.pipe()
    with Pump(LogDir("logs", max_bytes=limit)) as pump:
        pump.add_pipes(read_end).finish(0)
        send(pump, write_end, b"before\n")
        time.sleep(0.03)
        rotate(pump)
        rotated_at = time.time()
        send(pump, write_end, b"the first one after\n")
        send(pump, write_end, b"last\n")
        os.close(write_end)
    lines = list(open_logs("logs").lines())
    assert [line.text for line in lines] == ["the first one after", "last"]
    assert lines[0].time > rotated_at - 0.011
    assert texts(tail=1) == ["last"]
    assert texts(run=runs_in()[0]) == []
    shown = command("logs", "logs")
    assert shown.returncode == 1
    assert "7 bytes of rank 0's stdout are missing here" in shown.stderr


@unix_only("renaming of open files")
@pytest.mark.parametrize("rotate", [rename, empty])
def test_a_log_that_is_rotated_before_its_first_byte_lacks_nothing(rotate):
    write(b"of an earlier run\n")
    read_end, write_end = os.pipe()
    with Pump(LogDir("logs")) as pump:
        pump.add_pipes(read_end).finish(0)
        rotate(pump)
        send(pump, write_end, b"only\n")
        os.close(write_end)
    shown = command("logs", "logs")
    assert shown.stdout == "[0] only\n"
    assert shown.returncode == 0


@pytest.mark.parametrize("flags", [[], ["--tail", 1]])
@pytest.mark.parametrize("damage", [lambda: os.rename(LOG, "kept"), lambda: os.truncate(LOG, 2)])
def test_a_log_that_is_cut_or_moved_after_the_run_is_named(damage, flags):
    write(b"a\n", b"b\n")
    damage()
    shown = command("logs", "logs", *flags)
    assert shown.returncode == 1
    assert "bytes of this run are not there" in shown.stderr


@pytest.mark.parametrize("kept", [slice(1), slice(1, None), slice(0)])
def test_bytes_whose_times_are_lost_are_shown_and_that_is_said(kept):
    write(b"a\n", b"b\n")
    entries = [ENTRY.pack(0, 2, offset << 20 | length) for offset, length in ((0, 2), (2, 2), (4, 0))]
    index_of().write_bytes(b"".join(entries[kept]))
    shown = command("logs", "logs")
    assert shown.stdout == "[0] a\n[0] b\n"
    assert shown.returncode == 1
    assert "not in the index" in shown.stderr or "has no times" in shown.stderr


def test_output_that_a_log_folder_has_dropped_is_named():
    with Pump(logs := LogDir("logs")) as pump:
        pump._parts.loop.call(logs._queue.refuse_new)
        pump.spawn(py("numbered(10)"))
    shown = command("logs", "logs")
    assert shown.returncode == 1
    assert "it lacks 1,000 bytes that its rank has printed" in shown.stderr


@linux_only
@pytest.mark.parametrize("is_rank_recorded", [True, False])
def test_after_a_launcher_was_killed_the_logs_are_not_called_whole(is_rank_recorded):
    program = py("""
        import glob
        out('first\\n')
        while not os.path.getsize(glob.glob('logs/.rankpump/*/times.bin')[0]): time.sleep(0.001)
        while b'"rank"' not in open(glob.glob('logs/.rankpump/*/events.jsonl')[0], 'rb').read(): time.sleep(0.001)
        os.kill(int(os.environ['LAUNCHER']), 9)
    """)
    subprocess.run(["sh", "-c", 'LAUNCHER=$$ exec "$@"', "sh", *RANKPUMP, "run", "--log-dir", "logs", *program])
    if not is_rank_recorded:
        record_of().write_bytes(record_of().read_bytes().splitlines(keepends=True)[0])
    shown = command("logs", "logs")
    assert shown.returncode == 1
    assert "died before it could record an end" in shown.stderr
    assert shown.stdout == "[0] first\n" * is_rank_recorded
    assert ("a log that the record does not have" in shown.stderr) != is_rank_recorded
