"""Reading a folder's lines back: `open_logs` and `rankpump logs`."""

import datetime
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from folders import RUN, START, events_of, index_of, make_up, record_of, runs_in, texts, write
from rankpump import Job, Lines, LogDir, Pump, RankError, open_logs, run
from rankpump._logdir.reading.replay import DATA, IDLE, Choice, Replay
from rankpump._logdir.reading.run import open_run
from rankpump._model.time_index import ENTRY, TICKS_PER_SECOND
from rankpump._sinks.selection import Selection, StreamChoice
from support import (
    RANKPUMP,
    await_files,
    both_engines,
    command,
    eventually,
    linux_only,
    numbered,
    py,
    read_replaced_file,
    send_in_reads,
    started,
    unix_only,
)

TAKING_TURNS = py("""
    for turn in range(RANK, 6, 2):
        if turn: await_file(f'seen{turn - 1}')
        out(f'turn {turn}\\n', 1 + turn % 3 % 2)
""")


def facts(line):
    return line.attempt, line.rank, line.stream, line.data, line.end


@both_engines
def test_lines_come_back_as_they_were_read_with_their_times():
    with Job(TAKING_TURNS, sinks=[LogDir("logs"), lines := Lines()]) as job:
        job.reconfigure(2)
        live = [line for line in lines if not Path(f"seen{line.text[-1]}").touch()]
    stored = list(open_logs("logs").lines())
    assert list(map(facts, stored)) == list(map(facts, live))
    assert [line.text for line in stored] == [f"turn {turn}" for turn in range(6)]
    assert all(-0.001 <= then.time - now.time <= 0.011 for then, now in zip(live, stored, strict=True))


@both_engines
@pytest.mark.parametrize("limit", [None, "1M"])
def test_any_reads_give_the_lines_that_the_pump_gave(limit):
    choose = random.Random(1)
    chunks = [b"".join(choose.choices([b"a", b"\xc3", b"\xa9", b"\n", b"\r", b"\r\n"], k=9)) for _ in range(40)]
    with Pump(LogDir("logs", max_bytes=limit), lines := Lines()) as pump:
        send_in_reads(pump, [*chunks, b"unfinished"])
    assert list(map(facts, open_logs("logs").lines())) == list(map(facts, lines))
    assert index_of().stat().st_size <= 16 * (len(chunks) + 2)


@both_engines
def test_a_followed_files_long_reads_are_indexed_whole():
    Path("big").write_bytes(numbered(50_000))
    with Pump(LogDir("logs")) as pump:
        pump.follow("big")
    assert b"".join(line.data + b"\n" for line in open_logs("logs").lines()) == numbered(50_000)
    assert texts(tail=1) == [f"{49_999:099}"]


def put_all_in_one_tick():
    start = events_of()[0]["start"]
    events = sorted(events_of(), key=lambda event: event["time"])
    record_of().write_text("".join(json.dumps(event | {"time": start + 0.005}) + "\n" for event in events))
    entries = ENTRY.iter_unpack(index_of().read_bytes())
    index_of().write_bytes(b"".join(ENTRY.pack(0, *rest) for _, *rest in entries))


@both_engines
def test_an_attempt_begins_before_its_first_line_even_if_its_rank_is_recorded_late(monkeypatch):
    def record_late(sink, *arguments):
        eventually(lambda: Path("logs/rank-0.stdout.log").stat().st_size)
        late = time.time() + 3 * tick
        eventually(lambda: time.time() > late)
        record(sink, *arguments)

    record, tick = LogDir._on_added, 1 / TICKS_PER_SECOND
    monkeypatch.setattr(LogDir, "_on_added", record_late)
    run(py("out('first\\n')"), 1, sinks=[LogDir("logs")])
    (began,), (line,) = (event for event in events_of() if event["event"] == "attempt"), open_logs("logs").lines()
    assert began["time"] <= line.time + 1.1 * tick  # a line's time is rounded down to its tick


@both_engines
@pytest.mark.parametrize("is_all_in_one_tick", [False, True])
def test_the_command_shows_lines_on_stdout_and_events_between_them_on_stderr(is_all_in_one_tick):
    program = py("out('try\\n'); os.path.exists('again') or (touch('again'), err('failing\\n'), os._exit(3))")
    command("run", "--log-dir", "logs", "--max-restarts", 1, "--merge-stderr", *program)
    if is_all_in_one_tick:
        put_all_in_one_tick()
    apart = command("logs", "logs")
    assert apart.returncode == 0
    assert apart.stdout == "[0] try\n[0] failing\n[0] try\n"
    together = command("logs", "logs", stderr=subprocess.STDOUT).stdout
    assert re.findall(r"(?<=\n\[0)\] \w+|attempt \d began|ended: exit code \d|restart 1", together) == [
        *("attempt 0 began", "] try", "] failing", "ended: exit code 3", "restart 1"),
        *("attempt 1 began", "] try", "ended: exit code 0"),
    ]
    assert texts(attempt=0) == ["try", "failing"]
    assert texts(attempt=1) == ["try"]
    assert "its last is attempt 1" in command("logs", "logs", "--attempt", 2).stderr

    def told(*flags):
        said = command("logs", "logs", *flags).stderr
        return re.findall(r"attempt \d began|ended: exit code \d|restart 1", said)

    assert told("--attempt", 0) == ["attempt 0 began", "ended: exit code 3", "restart 1"]
    assert told("--attempt", 1) == ["attempt 1 began", "ended: exit code 0"]
    # A start is left out if its attempt's first lines may have been.
    assert told("--tail", 1) == ["ended: exit code 0"]
    assert told("--tail", 2) == ["ended: exit code 3", "restart 1", "attempt 1 began", "ended: exit code 0"]


@both_engines
def test_a_verdict_that_is_withdrawn_is_not_recorded_as_a_result():
    def is_withdrawn():
        return not json.loads(read_replaced_file("logs/result.json"))["complete"]

    with Pump(LogDir("logs")) as pump:
        pump.spawn(py("sys.exit(3)"))
        pump.wait()
        pump.spawn(py("await_file('go')"))
        eventually(is_withdrawn)
        Path("go").touch()
    reports = [event["report"] for event in events_of() if event["event"] == "result"]
    assert reports
    assert not [report for report in reports if "still running" in report]


@both_engines
def test_the_command_takes_the_output_flags_of_run():
    make_up([(1, 0, b"same\nzero"), (1.2, 1, b"same\none\n"), (2, 0, b"\nlate\n"), (9, 1, b"late\n")])
    clock = f"{datetime.datetime.fromtimestamp(START + 1):%H:%M:%S}.200"

    def shown(*flags):
        return command("logs", "logs", *flags).stdout.splitlines()

    assert shown("--fold") == ["[0-1] same", "[1] one", "[0] zero", "[0] late", "[1] late"]
    assert shown("--group") == ["[0] same", "[0] zero", "[0] late", "[1] same", "[1] one", "[1] late"]
    assert shown("--ranks", 1, "--exclude", "late", "--prefix", "{time} ") == [f"{clock} same", f"{clock} one"]
    assert shown("--contains", "same", "--tail", 1, "--json", "json") == ["[1] same"]
    assert round(json.loads(Path("json").read_text().splitlines()[0])["time"], 2) == START + 1.2


def test_nodes_are_merged_by_time():
    make_up([(1, 0, b"a\n"), (3, 1, b"c\n"), (5, 0, b"e\n")], node=0, nodes=2)
    make_up([(2, 2, b"b\n"), (4, 2, b"d\n")], node=1, nodes=2)
    assert texts() == list("abcde")
    assert texts(tail=3) == list("cde")
    assert texts(ranks=2) == list("bd")


def test_since_and_until_take_the_times_that_people_type():
    make_up([(0, 0, b"early\nbegun "), (600, 0, b"before\n"), (1200, 1, b"middle\n"), (1800, 0, b"late\n")])
    moment = datetime.datetime.fromtimestamp(START + 1200)
    typed = [f"{moment:%H:%M}", f" {moment:%H:%M:%S} ", f"{moment:%Y-%m-%d %H:%M}", "2026-01-01T00:20:00Z"]
    for since in (*typed, "11m", "11 min", "0.2h", "10m30s", "700S", moment, START + 1200):
        assert texts(since=since) == ["middle", "late"], since
    assert texts(since="25m", until="5m") == ["begun before", "middle"]
    with pytest.raises(ValueError, match=r"^since \(.+\) is later than until \(.+\)"):
        texts(since="5m", until="25m")
    assert texts(until="5m", tail=1) == ["middle"]
    for wrong in ("10", "25:00", "yesterday", "", "-5m"):
        with pytest.raises(ValueError, match="since must be like"):
            texts(since=wrong)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.long
def test_a_tail_is_the_end_of_the_whole(seed):
    choose = random.Random(seed)
    pieces = [b"a", b"b", b"\n", b"\n", b"x" * 300]
    reads = [(n // 3 / 100, choose.randrange(4), b"".join(choose.choices(pieces, k=4))) for n in range(60)]
    reads += [(1, rank, b"\n") for rank in range(4)]
    make_up([read for read in reads if read[1] < 2], node=0, nodes=2)
    make_up([read for read in reads if read[1] >= 2], node=1, nodes=2)
    for choice in ({}, {"ranks": [1, 2]}, {"contains": "ab"}):
        whole = texts(**choice)
        for count in (0, 1, 2, 7, 30, 999):
            assert texts(tail=count, **choice) == whole[max(0, len(whole) - count) :]


@linux_only
def test_tail_since_and_the_result_do_not_read_a_long_folder_whole():
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    make_up([(n / 100, 0, numbered(10)) for n in range(20_000)])
    texts(tail=1), open_logs("logs").result()  # for the imports
    before = bytes_read()
    assert len(texts(tail=20)) == 20
    assert len(texts(since=START + 199.9)) == 100
    assert len(open_logs("logs").result()) == 1
    assert bytes_read() - before < 200_000  # the index alone has 320,000


@unix_only("limit on open files")
def test_many_more_logs_than_open_files_can_be_read():
    make_up([(turn, rank, b"line\n") for turn in range(2) for rank in range(300)])
    done = subprocess.run(["sh", "-c", 'ulimit -n 40; "$@"', "sh", *RANKPUMP, "logs", "logs"], capture_output=True)
    assert done.returncode == 0
    assert done.stdout == b"".join(b"[%d] line\n" % rank for rank in range(300)) * 2


@both_engines
def test_a_rerun_is_appended_and_told_apart():
    for word in (b"first\n", b"second\n"):
        write(word)
    first, _ = runs_in()
    assert Path("logs/rank-0.stdout.log").read_bytes() == b"first\nsecond\n"
    assert texts() == ["second"]
    assert texts(run=first) == ["first"]
    assert first in command("logs", "logs", "--run", "nonsense").stderr


def test_an_earlier_run_is_not_shown_with_the_bytes_of_a_later_one(caplog):
    write(b"first\n")
    (first,) = runs_in()
    os.unlink("logs/rank-0.stdout.log")
    write(b"second\n")
    assert texts(run=first) == []
    assert "6 bytes of this run are not there" in caplog.text


@both_engines
@pytest.mark.parametrize("limit", [None, "1M"])
@unix_only("deleting of a folder whose files are open")
def test_a_folder_that_is_deleted_in_mid_run_tells_the_rest(limit):
    program = py("out('before\\n'); await_file('go'); out('after\\n')")
    with Job(program, sinks=[LogDir("logs", max_bytes=limit)]) as job:
        job.reconfigure(1)
        eventually(lambda: texts() == ["before"])
        os.rename("logs", "gone")
        shutil.rmtree("gone")
        eventually(lambda: list(Path().glob("logs/.rankpump/*/events.jsonl")) and job._parts.snapshot().lost)
        Path("go").touch()
    result = open_logs("logs").result()
    assert texts() == ["after"]
    assert result.returncode == 0
    assert result.complete is False
    assert list(result.lost.values()) == [7]


@both_engines
def test_following_goes_through_a_restart_and_trims_and_ends_with_the_job():
    program = py("""
        attempt = int(os.path.exists('again'))
        for block in range(20):
            out(''.join(f'{attempt} {block} {n:090}\\n' for n in range(50))); await_file(f'seen {attempt} {block}')
        touch('again'); os._exit(1 - attempt)
    """)
    with Job(program, sinks=[LogDir("logs", max_bytes=20_000)], max_restarts=1) as job:
        job.reconfigure(1)
        with started([*RANKPUMP, "logs", "logs", "--follow", "--prefix", ""], encoding="utf-8") as follower:
            for attempt, block in ((attempt, block) for attempt in range(2) for block in range(20)):
                assert [follower.stdout.readline() for _ in range(50)] == [
                    f"{attempt} {block} {n:090}\n" for n in range(50)
                ]
                Path(f"seen {attempt} {block}").touch()
            job.wait()
            job.close()
            rest, events = follower.communicate()
    assert follower.returncode == 0
    assert rest == ""
    assert "restart 1 of 1" in events
    assert json.loads(Path("logs/result.json").read_text())["ranks"][0]["stdout"]["trimmed"] > 50_000


@both_engines
def test_a_follower_that_falls_behind_the_trimming_gets_lines_in_order_and_none_joined_across_a_gap():
    with Job(py("touch('up'); await_file('go'); numbered(100_000)"), sinks=[LogDir("logs", max_bytes="200K")]) as job:
        job.reconfigure(1)
        await_files("up")
        lines, numbers = open_logs("logs").lines(follow=True), []
        Path("go").touch()
        while numbers[-1:] != [99_999]:
            line = next(lines)
            if line.end:
                assert len(line.data) == 99
                numbers.append(int(line.data))
            else:  # it had read the start of a line whose rest was then trimmed
                assert line.data.isdigit() and len(line.data) < 100
    assert numbers == sorted(set(numbers))
    assert list(lines) == []


def test_a_follower_gets_bytes_that_come_after_their_entries():
    """As on NFS, where another host's files show at different times."""
    make_up([(1, 0, b"first\nlate\n")], has_ended=False)
    Path(f"logs/.rankpump/{RUN}/alive.txt").write_text(f"{time.time():.0f}")
    os.truncate("logs/rank-0.stdout.log", 6)
    replay = iter(
        Replay(open_run("logs", None, print), Choice(StreamChoice(), Selection("utf-8", None, None), follow=True))
    )
    assert [data for kind, _, _, data in itertools.takewhile(lambda item: item[0] != IDLE, replay) if kind == DATA] == [
        b"first\n"
    ]
    Path("logs/rank-0.stdout.log").write_bytes(b"first\nlate\n")
    assert next(replay)[3] == b"late\n"


@both_engines
@linux_only
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_after_a_kill_at_any_instant_at_most_the_last_second_is_missing(seed):
    """Once a rank is in the record, which takes a fifth of a second, nothing that reached its log is missing."""
    program = py("""
        for number in range(10 ** 6): out(f'{number} {"x" * 50}\\n'); time.sleep(0.001 * (number % 3))
    """)
    args = [*RANKPUMP, "run", "-n", "2", "--log-dir", "logs", *["--log-limit", "20K"] * (seed % 2), *program]
    with started(args, stdout=subprocess.DEVNULL) as launcher:
        # The record is empty for an instant after it is made, and until its first line there is no run to read.
        eventually(lambda: any(b"\n" in path.read_bytes() for path in Path().glob("logs/.rankpump/*/events.jsonl")))
        if seed:
            eventually(lambda: len(open_logs("logs").result()) == 2)
            assert "the job is still running" in command("report", "logs").stdout
            with pytest.raises(subprocess.TimeoutExpired):
                launcher.wait(random.Random(seed).uniform(0, 1))
        launcher.kill()
        launcher.wait()
    for rank in open_logs("logs").result():
        on_disk = b"".join(path.read_bytes() for path in sorted(Path("logs").glob(f"rank-{rank.rank}.stdout.log*")))
        assert texts(ranks=rank.rank) == on_disk.decode().splitlines()
    with pytest.raises(RankError, match="died before"):
        open_logs("logs").result().check()
    done = command("report", "logs")
    assert done.returncode == 1
    assert "died before it could record an end" in done.stdout
    assert "died" in command("logs", "logs", "--follow", "--tail", 1).stderr


def test_reading_never_writes_to_the_folder():
    def state():
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [Path("logs"), *Path("logs").rglob("*")]
        }

    run(py("numbered(900); 1 / 0"), 2, sinks=[LogDir("logs", max_bytes=9000)])
    before = state()
    for words in (["logs", "--follow"], ["logs", "--tail", 3], ["report", "--json", "--html", "page"]):
        command(words[0], "logs", *words[1:], stdout=subprocess.DEVNULL)
    assert state() == before
    assert events_of()[-1]["event"] == "end"


@both_engines
@unix_only("SIGPIPE")
def test_a_reader_that_leaves_ends_the_command_quietly():
    make_up([(n, 0, numbered(5000)) for n in range(60)])
    with started([*RANKPUMP, "logs", "logs"]) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 141
        assert (b"Traceback" in process.stderr.read()) is False


@both_engines
@pytest.mark.parametrize(("path", "made"), [("logs", "other"), ("logs", "logs"), ("logs/{run}", "logs")])
def test_following_waits_for_the_folder_and_says_so(path, made):
    os.mkdir(made)
    with started([*RANKPUMP, "logs", "logs", "--follow"], encoding="utf-8") as follower:
        assert follower.stderr.readline() == "rankpump: waiting for a job to write to logs\n"
        run(py("out('hi\\n')"), sinks=[LogDir(path)])
        assert follower.stdout.read() == "[0] hi\n"
        assert "waiting" not in follower.stderr.read()
        assert follower.wait() == 0


@both_engines
@pytest.mark.parametrize(("seed", "chosen"), [(0, None), (1, None), (2, [1, 4])])
def test_the_command_merges_many_small_reads_of_several_nodes_as_the_library_does(seed, chosen):
    chance = random.Random(seed)
    for node in range(3):
        times = sorted(chance.randrange(500) / 100 for _ in range(2000))
        pieces = (b"x" * chance.choice([0, 9, 300]) + chance.choice([b"\n", b"\n", b"\n\n", b"."]) for _ in times)
        reads = [(when, 2 * node + chance.randrange(2), next(pieces)) for when in times]
        make_up([*reads, (5, 2 * node, b"\n"), (5, 2 * node + 1, b"\n")], node, nodes=3)
    lines = open_logs("logs").lines(ranks=chosen)
    expected = [f"{int(line.time % 1 * 1000):03} {line.rank} {line.text}" for line in lines]
    shown = command("logs", "logs", "--prefix", "{time:%3f} {rank} ", *["--ranks", "1,4"] * bool(chosen)).stdout
    assert len(expected) > 1000
    assert shown.splitlines() == expected
