"""The disk refuses writes for a while. The launchers run apart from the test, so that only they are refused."""

import json
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from folders import events_of, stored, texts
from rankpump import open_logs
from support import PATIENCE, RANKPUMP, both_engines, command, eventually, linux_only, numbered, py, script, started

pytestmark = [both_engines, linux_only]

LAUNCHER = """
import contextlib, json, logging, resource
from rankpump import JsonLog, LogDir, Pump, SinkError
logging.basicConfig(format='%(message)s')
def limit_files(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
def make_room(): limit_files(resource.RLIM_INFINITY)
def send(data):
    out(data, write_end)
    pump.flush()
def finish():
    os.close(write_end)
    rank.finish(0)
    try: pump.wait()
    except SinkError as error: print(error)
    pump.close()
read_end, write_end = os.pipe()
"""


def launch(sink, steps):
    """Its pump has one rank, whose output `send` gives."""
    code = f"{LAUNCHER}\npump = Pump({sink})\nrank = pump.add_pipes(read_end)\n{textwrap.dedent(steps)}\nfinish()"
    return subprocess.run(script(code), capture_output=True, text=True, check=True, timeout=PATIENCE)


def logged():
    return b"".join(path.read_bytes() for path in sorted(Path("logs").glob("rank-0.stdout.log*")))


@pytest.mark.parametrize("limit", [None, "1M"])
def test_logging_resumes_and_the_gap_is_counted_and_shown(limit):
    steps = r"""
        send('before\n')
        limit_files(10)
        send('cut short\n'); send('gone\n'); pump.say('meanwhile'); send('also g')
        make_room()
        send('one\nafter\n')
    """
    done = launch(f"LogDir('logs', max_bytes={limit!r})", steps)
    assert logged() == b"before\ncutone\nafter\n"
    assert done.stderr.count("cannot write") == 1
    assert done.stdout.startswith("LogDir('logs') failed and lost 18 bytes")
    assert stored()["lost"] == {"LogDir('logs')": 18}
    assert not stored()["complete"]
    assert "meanwhile" in [event.get("text") for event in events_of()]
    assert texts() == ["before", "cut", "one", "after"]
    shown = command("logs", "logs", stderr=subprocess.STDOUT)
    assert shown.returncode == 1
    assert re.search(r"\] cut\n(.*\n)?rankpump: 18 bytes of rank 0's stdout are missing here\n\[0\] one", shown.stdout)
    assert "not in the index" not in shown.stdout
    assert "18 bytes of rank 0's stdout are missing" in command("logs", "logs", "--tail", 2).stderr
    assert command("logs", "logs", "--tail", 1).returncode == 0
    report = command("report", "logs")
    assert report.returncode == 74
    assert "18 bytes could not be written to the logs of rank 0" in report.stdout


def test_with_a_limit_every_byte_is_kept_or_trimmed_or_lost():
    steps = f"""
        for size in (resource.RLIM_INFINITY, 700, 0, resource.RLIM_INFINITY):
            limit_files(size)
            for _ in range(5): send({numbered(35)!r})
    """
    launch("LogDir('logs', max_bytes=10_000)", steps)
    receipt, (lost,) = stored()["ranks"][0]["stdout"], stored()["lost"].values()
    assert lost > 5 * 3500
    assert len(logged()) + receipt["trimmed"] + lost == 20 * 3500
    told = re.findall(r"([\d,]+) bytes of rank 0's stdout are missing", command("logs", "logs").stderr)
    assert sum(int(size.replace(",", "")) for size in told) == lost
    assert texts()[-35:] == numbered(35).decode().split()


@pytest.mark.parametrize("limit", [None, "1M"])
def test_times_and_events_that_are_refused_come_later_and_nothing_is_lost(limit):
    steps = r"""
        limit_files(24)  # the log has room, but the index ends in the middle of its second entry
        for word in 'abc': send(word + '\n'); pump.say(word); time.sleep(0.03)
        make_room()
    """
    done = launch(f"LogDir('logs', max_bytes={limit!r})", steps)
    assert done.stderr.count("cannot write") == 1
    assert done.stdout == ""
    first, second, third = open_logs("logs").lines()
    assert first.time < second.time < third.time
    assert [event["text"] for event in events_of() if len(event.get("text", "")) == 1] == list("abc")
    assert command("logs", "logs").returncode == command("report", "logs").returncode == 0


def test_a_result_that_cannot_be_stored_is_an_error():
    done = launch("LogDir('logs')", "limit_files(0)")
    assert "File too large" in done.stdout
    assert stored()["outcome"] == "running"
    assert command("report", "logs").returncode == 1


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_json_log_resumes_with_whole_objects(encoding):
    steps = r"""
        send('before\n')
        limit_files(os.path.getsize('log') + 150)
        send('one\ntwo\nthree\n')
        limit_files(0)
        send('50%\r75%\n')
        make_room()
        send('after\n')
    """
    done = launch(f"JsonLog('log', encoding={encoding!r})", steps)
    assert [json.loads(line)["text"] for line in Path("log").read_bytes().splitlines()] == ["before", "after"]
    assert done.stdout.startswith("JsonLog('log') failed and lost 22 bytes")
    assert done.stderr.count("cannot write log (File too large)") == 1


def test_the_command_warns_at_once_and_ends_with_status_74():
    import resource

    program = py("await_file('full'); out('gone\\n'); await_file('room'); out('after\\n')")
    with started([*RANKPUMP, "run", "--log-dir", "logs", *program], text=True) as launcher:
        eventually(lambda: any(b'"rank"' in path.read_bytes() for path in Path().glob("logs/.rankpump/*/events.jsonl")))
        resource.prlimit(launcher.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        Path("full").touch()
        assert "rank-0.stdout.log (File too large)" in launcher.stderr.readline()
        resource.prlimit(launcher.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        Path("room").touch()
        assert "failed and lost 5 bytes" in launcher.stderr.read()
        assert launcher.wait() == 74
    assert texts() == ["after"]


@pytest.mark.parametrize("limit", [[], ["--log-limit", "1M"]])
def test_a_disk_with_no_room_for_a_new_log_does_not_cost_a_job_its_restart(limit):
    program = py("""
        import contextlib, glob, itertools
        if os.environ['RANKPUMP_ATTEMPT'] == '0':
            with contextlib.suppress(OSError):
                for count in itertools.count(): touch(f'disk/filler{count}')
            os._exit(3)
        sys.stdin.read()  # which ends only after the launcher has tried to open the logs
        for name in glob.glob('disk/filler*'): os.unlink(name)
        for count in itertools.count(1):
            out('again\\n'); time.sleep(0.01)
            if any(map(os.path.getsize, glob.glob('disk/logs/attempt-1/*stdout*'))): break
    """)
    Path("disk").mkdir()
    on_small_disk = 'mount -t tmpfs -o nr_inodes=60 none disk && "$@"; code=$?; cp -r disk/logs .; exit $code'
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount", "-t", "tmpfs", "none", "disk"]).returncode:
        pytest.skip("needs a private mount")
    args = [*RANKPUMP, "run", "--log-dir", "disk/logs", "--max-restarts", "1", "--stdin", "0", *limit, *program]
    args = [*private, "sh", "-c", on_small_disk, "sh", *args]
    done = subprocess.run(args, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 74
    assert stored()["outcome"] == "succeeded"
    assert stored("logs/attempt-0/result.json")["returncode"] == 3
    assert set(texts()) == {"again"}
    assert 6 * len(texts()) + sum(stored()["lost"].values()) == stored()["ranks"][0]["stdout"]["bytes_read"]
