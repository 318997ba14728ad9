"""`rankpump report`, and folders that are old, damaged or not to be trusted."""

import json
import os
import pickle
import random
import re
import shutil
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest

from folders import START, index_of, make_up, record_of, texts, write
from rankpump import LogDir, Pump, open_logs, run
from rankpump._logdir.reading.page import page
from rankpump._logdir.reading.run import open_run
from rankpump._logdir.reading.summary import Summary
from support import PATIENCE, both_engines, command, eventually, linux_only, numbered, py, unix_only

STORED = Path(__file__).parent / "stored"
# Rank 1 fails only once the record has rank 0's exit. Otherwise rank 0 might be stopped before it has exited.
FAILING = py("""
    import pathlib
    def has_exit(): return any(b'"exit"' in path.read_bytes() for path in pathlib.Path('logs').rglob('events.jsonl'))
    if RANK == 0: await_file('up'); raise RuntimeError('Connection closed by peer')
    if RANK == 1:
        touch('up')
        while not has_exit(): time.sleep(0.01)
        out('step\\n'); raise KeyError('</pre><script>alert(1)</script>')
    hang()
""")


@both_engines
def test_the_report_is_the_launchers_own():
    live = run(FAILING, 3, sinks=[LogDir("logs")], cwd=".")
    done, read = command("report", os.path.abspath("logs")), open_logs(os.path.abspath("logs")).result()
    assert done.returncode == 1
    assert done.stdout.startswith("the job failed\n") is True
    assert done.stdout.endswith(f"\n\n{live.report()}\n")
    assert read.report() == live.report()
    assert read.culprit.rank == 1
    assert read[1].error == live[1].error
    assert read[1].stdout.tail == b"step\n"
    assert pickle.loads(pickle.dumps(read)).report() == live.report()


@linux_only
def test_a_hangs_stacks_are_in_the_report():
    program = py("def all_reduce(): time.sleep(99)\nout('up\\n'); all_reduce() if RANK else time.sleep(99)")
    live = run(program, 2, sinks=[LogDir("logs")], hang_timeout=2)
    read = open_logs(os.path.abspath("logs")).result()
    assert read.report() == live.report()
    assert read.culprit.stack == live[0].stack


def test_a_job_that_succeeded_after_restarts_says_so_with_each_attempts_outcome():
    command("run", "--log-dir", "logs", "--max-restarts", 1, *py("os.path.exists('again') or touch('again') or 1 / 0"))
    done = command("report", "logs")
    assert done.returncode == 0
    assert done.stdout.splitlines()[0] == "the job succeeded, in attempt 1"
    assert re.search(r"attempt 0 \(.*\): rank 0 caused .*ZeroDivisionError.*\nattempt 1 \(.*\): succeeded", done.stdout)
    printed = json.loads(command("report", "logs", "--json").stdout)
    on_disk = json.loads(Path("logs/result.json").read_text())
    for receipt in (
        rank[name] for result in (printed, on_disk) for rank in result["ranks"] for name in ("stdout", "stderr")
    ):
        del receipt["idle"]
    assert printed == on_disk


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["no-such-program"], "no-such-program"),
        (["--ready", "READY", *py("pass")], "READY"),
        (["--ready", "READY", "--ready-timeout", "0.5", *py("hang()")], "READY"),
        (["--timeout", "0.5", *py("hang()")], "the job timed out"),
    ],
    ids=["no start", "never ready", "late", "timeout"],
)
def test_a_job_in_which_no_rank_failed_is_not_called_a_success(args, words):
    command("run", "--log-dir", "logs", *args)
    done = command("report", "logs")
    assert done.returncode == 1
    assert words in done.stdout.partition("\n\n")[2]
    assert ("succeeded" in done.stdout) is False


def test_a_launcher_that_an_exception_ended_has_not_succeeded():
    with pytest.raises(KeyError), Pump(LogDir("logs")) as pump:
        pump.spawn(py("pass")).wait()
        raise KeyError
    done = command("report", "logs")
    assert done.returncode == 1
    assert "the launcher was ended by KeyError" in done.stdout


def test_a_launcher_renews_its_sign_of_life_and_removes_it_at_its_end(clock):
    clock.set_rate(50)
    with Pump(LogDir("logs")):
        first = (sign := record_of().with_name("alive.txt")).read_text()
        eventually(lambda: sign.read_text() > first)
        assert abs(float(first.split()[0]) - time.time()) < PATIENCE
    assert not sign.exists()


def test_a_newer_result_whose_record_was_not_copied_wins_over_an_older_success():
    run(py("pass"), sinks=[LogDir("logs")])
    shutil.copytree("logs", "backup", copy_function=shutil.copyfile)
    run(py("numbered(500); os._exit(3)"), sinks=[LogDir("logs", max_bytes=9000)])
    for path in Path("logs").glob("r*"):
        shutil.copyfile(path, Path("backup", path.name))
    assert open_logs("backup").result().returncode == 3
    assert texts("backup") == texts()


def test_a_part_that_somebody_deleted_is_not_called_trimmed():
    write(numbered(500), max_bytes=9000)
    os.unlink(sorted(Path("logs").glob("rank-0.stdout.log.*"))[1])
    done = command("logs", "logs")
    assert done.returncode == 1
    assert done.stderr.count("trimmed here") == 1
    assert done.stderr.count("missing here") == 1


def test_ranks_whose_exits_are_unknown_are_not_called_a_success():
    write(b"from a pipe\n")
    done = command("report", "logs")
    assert done.returncode == 1
    assert done.stdout.splitlines()[0] == "the job is not known to have succeeded"


def test_a_launcher_on_another_host_is_judged_by_its_signs_of_life():
    make_up([(1, 0, b"a\n")], has_ended=False)
    (sign := record_of().with_name("alive.txt")).write_text(f"{time.time():.0f}")
    assert command("report", "logs").stdout.startswith("the job is still running")
    sign.write_text(str(START + 9))
    assert "the launcher on far has probably died" in command("report", "logs").stdout
    assert texts(follow=True) == ["a"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_needs_no_network_or_script_and_markup_stays_text():
    command("run", "-n", 3, "--log-dir", "logs", *FAILING, "<img src=x>")
    assert command("report", "logs", "--html", "page.html").returncode == 1
    found = Page(Path("page.html").read_text("utf-8"))
    assert {"script", "img", "link"} & found.tags == set()
    assert {"src", "href"} & found.attributes == set()
    assert "svg" in found.tags
    assert "KeyError: '</pre><script>alert(1)</script>'" in found.text
    assert all(words in found.text for words in ("rank 0: victim", "rank 1: failed", "rank 2: stopped"))
    assert "cannot write the page" in command("report", "logs", "--html", "no/such/folder").stderr


def test_the_picture_of_1000_ranks_has_few_rows_and_shows_a_silence():
    make_up(
        [(seconds / 2, rank, b".") for seconds in (0, 1, 200) for rank in range(1000) if rank != 700 or not seconds]
    )
    drawn = page(Summary(open_run("logs", None, print)))
    assert drawn.count('class="label"') == 32
    assert drawn.count('<rect class="some"') == 1
    assert drawn.count('<rect class="output"') == 63


# What releases have stored:


@pytest.mark.parametrize("name", ["finished", "restarted", "two-nodes"])
def test_a_folder_of_version_0_1_0_opens_whole(name):
    folder = STORED / "0.1.0" / name
    shown = {}
    for line in open_logs(folder).lines():
        path = folder / (f"attempt-{line.attempt}" if line.attempt else "") / f"rank-{line.rank}.{line.stream}.log"
        shown[path] = shown.get(path, b"") + line.data + line.end.encode()
    assert shown == {
        path: data.replace(b"\r\n", b"\n") for path in folder.rglob("*.log") if (data := path.read_bytes())
    }
    assert "rank by rank" in command("logs", folder).stderr
    with pytest.raises(ValueError, match="has no times"):
        texts(folder, since="10m")


def test_the_results_of_version_0_1_0_are_read():
    shutil.copytree(STORED / "0.1.0", "old", copy_function=shutil.copyfile)
    finished, restarted, nodes = (open_logs(f"old/{name}").result() for name in ("finished", "restarted", "two-nodes"))
    assert finished.returncode == 0
    assert [rank.host for rank in nodes] == ["n1", "n1", "n2", "n2"]
    assert restarted.returncode == 1
    assert restarted.culprit.error.splitlines()[-1] == "MemoryError: no room for the batch"
    assert [command("report", f"old/{name}").returncode for name in ("finished", "restarted")] == [0, 1]
    os.unlink("old/two-nodes/result.node-1.json")
    assert command("report", "old/two-nodes").returncode == 1


def test_an_old_folders_stale_attempt_is_not_its_verdict():
    shutil.copytree(STORED / "0.1.0" / "finished", "logs", copy_function=shutil.copyfile)
    shutil.copytree(STORED / "0.1.0" / "restarted" / "attempt-1", "logs/attempt-1", copy_function=shutil.copyfile)
    os.utime("logs/attempt-1/result.json", (START, START))
    assert open_logs("logs").result().returncode == 0


def test_an_old_folder_can_still_be_read_after_a_new_run_in_it():
    shutil.copytree(STORED / "0.1.0" / "finished", "logs", copy_function=shutil.copyfile)
    before = texts()
    write(b"new\n")
    assert texts() == ["new"]
    assert texts(run="unrecorded") == before


def test_a_stored_folder_with_a_record_and_a_limit_opens_whole():
    logs = open_logs(STORED / "recorded")
    assert logs.result().returncode == 1
    assert logs.result().culprit.error.splitlines()[-1] == "KeyError: 'weights'"
    for attempt in range(2):
        shown = texts(STORED / "recorded", ranks=1, streams="stdout", attempt=attempt)
        assert shown[0] == "step 0"
        assert shown[-1] == "step 999"
        assert 100 < len(shown) < 1000


# Damage:


@pytest.mark.parametrize("action", ["logs", "report"])
@pytest.mark.parametrize("path", ["none", "file", "."])
def test_what_is_no_log_folder_is_named(action, path):
    Path("file").touch()
    of_folder = {"logs": ". is no log folder", "report": ". has no logs of a known kind"}[action]
    words = {"none": "none: cannot read", "file": "rankpump: file", ".": of_folder}[path]
    done = command(action, path)
    assert done.returncode == 2
    assert words in done.stderr
    assert done.stdout == ""


@pytest.fixture
def lines():
    """Of the record of a job that succeeded."""
    run(py("out('one\\ntwo\\n')"), sinks=[LogDir("logs")])
    return record_of().read_bytes().splitlines(keepends=True)


def test_a_newer_format_is_named_and_what_can_be_read_is_shown(lines):
    record_of().write_bytes(b"".join(lines).replace(b'"format": 2', b'"format": 3'))
    shown, report = command("logs", "logs"), command("report", "logs")
    assert shown.returncode == 1
    assert shown.stdout == "[0] one\n[0] two\n"
    assert report.returncode == 1
    assert "events.jsonl: it is of format 3" in shown.stderr


def test_events_and_fields_that_a_later_release_adds_are_ignored(lines, caplog):
    record_of().write_bytes(
        b"".join([lines[0].replace(b"{", b'{"more": 1, '), b'{"time": 2e9, "event": "new"}\n', *lines[1:]])
    )
    assert texts() == ["one", "two"]
    assert open_logs("logs").result().returncode == 0
    assert caplog.text == ""


def test_words_that_a_later_release_adds_keep_no_exit_from_being_read(caplog):
    shutil.copytree(STORED / "recorded", "logs", copy_function=shutil.copyfile)
    record_of().write_text(
        record_of().read_text().replace('"killer": null', '"killer": "new"').replace('"eof"', '"new"')
    )
    assert "KeyError: 'weights'" in open_logs("logs").result().report()
    assert caplog.text == ""


def test_a_damaged_line_is_named_and_a_last_one_that_was_cut_short_is_not(lines, caplog):
    record_of().write_bytes(b"".join(lines)[:-5])
    assert texts() == ["one", "two"]
    assert open_logs("logs").result().returncode is None
    assert caplog.text == ""
    record_of().write_bytes(b"".join([lines[0], b"\0\0garbage\n", *lines[2:]]))
    assert texts() == ["one", "two"]
    assert "events.jsonl: line 2 is damaged: it is not JSON" in caplog.text


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: path.write_bytes(b"\xff" * 40), lambda path: os.truncate(path, 7)]
)
@pytest.mark.parametrize("file", [index_of, record_of])
def test_the_lines_are_shown_whatever_has_become_of_the_record_or_the_index(lines, file, damage):
    damage(file())
    assert texts() == ["one", "two"]


@pytest.mark.parametrize("where", ["../secret", "{absolute}", "link", "folder/secret", "nul\0"])
@unix_only("links for all")
def test_a_name_in_a_record_never_leads_outside_the_folder(lines, where, caplog):
    Path("secret").write_text("hunter2\n")
    os.symlink("../secret", "logs/link")
    os.symlink("..", "logs/folder")
    name = json.dumps(where.replace("{absolute}", os.path.abspath("secret"))).encode()
    record_of().write_bytes(b"".join(lines).replace(b'"rank-0.stdout.log"', name))
    assert texts() == []
    assert open_logs("logs").result()[0].stdout.tail == b""
    assert re.search("it leads outside the folder|no file can have that name", caplog.text)


@unix_only("FIFOs")
def test_a_fifo_in_place_of_a_log_is_not_waited_for(lines, caplog):
    os.unlink("logs/rank-0.stdout.log")
    os.mkfifo("logs/rank-0.stdout.log")
    assert texts() == []
    assert "it is no regular file" in caplog.text


def test_any_value_anywhere_in_a_record_gives_harmless_text_and_no_exception():
    shutil.copytree(STORED / "recorded", "logs", copy_function=shutil.copyfile)
    whole, choose = record_of().read_text(), random.Random(1)
    odd = [None, True, -1, 0, 7, 10**30, 1e300, float("nan"), "", "\x1b[2J\ud800<b>", [], [[]], {}]

    def spoil(value):
        key = choose.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if value[key] and isinstance(value[key], dict | list) and choose.random() < 0.8:
            spoil(value[key])
        else:
            value[key] = choose.choice(odd)

    for _ in range(150):
        events = [json.loads(line) for line in whole.splitlines()]
        for _ in range(4):
            spoil(choose.choice(events))
        record_of().write_text("".join(f"{json.dumps(event)}\n" for event in events))
        summary = Summary(open_run("logs", None, len))
        shown = summary.text() + page(summary) + str(len(texts(tail=3)))
        assert ("\x1b" in shown) is False
        assert ("<b>" in page(summary)) is False
        assert shown.encode() > b""
