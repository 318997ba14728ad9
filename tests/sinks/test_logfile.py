"""`LogFile`: one file with prefixes, the lines' own endings, and rotation."""

import gzip
import io
import os
import random
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from rankpump import Console, Lines, LogFile, Pump, SinkError
from support import PATIENCE, both_engines, eventually, numbered, py, script, send_in_reads, unix_only

pytestmark = both_engines

# With a transform, Python labels and writes the lines in place of the engine.
both_ways = pytest.mark.parametrize("way", [{}, {"transform": lambda line: line.text}], ids=["engine", "python"])
LINE = re.compile(rb"\[(\d+)\] ([^\r\n]*(?:\r*\n|\r+|\Z))")


def logged(chunks, **options):
    with Pump(LogFile("log", **options)) as pump:
        send_in_reads(pump, chunks)
    return Path("log").read_bytes()


def oldest_first():
    backups = sorted(Path().glob("log.*"), key=lambda path: -int(path.suffix[1:]))
    return [path.read_bytes() for path in (*backups, Path("log"))]


@both_ways
def test_every_line_keeps_its_own_ending_and_none_is_thinned(way):
    written = logged([b"a\nb\r\nc\r\r\n\n\rstep 1\rstep 2\r\r\xff\nlast"], **way)
    assert written == b"[0] a\n[0] b\r\n[0] c\r\r\n[0] \n[0] \r[0] step 1\r[0] step 2\r\r[0] \xff\n[0] last"


@both_ways
def test_a_last_line_gets_a_newline_only_when_other_output_follows(way):
    with Pump(LogFile("log", **way)) as pump:
        send_in_reads(pump, [b"first"]).wait()
        send_in_reads(pump, [b"second"]).wait()
    assert logged([b"next run\n"], **way) == b"[0] first\n[1] second\n[0] next run\n"


@both_ways
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_line_that_another_pump_has_ended_gets_no_second_newline(way, ending):
    with Pump(LogFile("log", **way)) as pump:
        send_in_reads(pump, [b"one"]).wait()
        pump.flush()
        logged([b"two" + ending], **way)
        send_in_reads(pump, [b"three\n\n"])
    assert Path("log").read_bytes() == b"[0] one\n[0] two\n[1] three\n[1] \n"


@both_ways
def test_sinks_that_are_kept_after_their_pumps_leave_no_trace_in_later_lines(way):
    kept = []
    for run in range(30):
        if run == 10:
            Path("log").write_bytes(b"")
        kept.append(LogFile("log", **way))
        with Pump(kept[-1]) as pump:
            send_in_reads(pump, [b"no ending"])
    assert Path("log").read_bytes() == b"\n".join([b"[0] no ending"] * 20)


@both_ways
def test_the_pieces_of_a_long_line_are_joined_unless_other_output_comes_between(way):
    read_end, write_end = os.pipe()
    with Pump(LogFile("log", **way), max_line=4) as pump:
        pump.add_pipes(read_end)
        os.write(write_end, b"abcdefghi")
        pump.flush()
        send_in_reads(pump, [b"x\n"]).wait()
        os.write(write_end, b"\n")
        os.close(write_end)
    assert Path("log").read_bytes() == b"[0] abcdefgh\n[1] x\n[0] i\n"


@pytest.mark.parametrize("contains", ["loss", re.compile(r"loss \d$")])
def test_filters_choose_lines_with_their_endings(contains):
    assert logged([b"loss 1\r\nother\rloss 2\rother\n"], contains=contains) == b"[0] loss 1\r\n[0] loss 2\r"


@both_ways
@pytest.mark.parametrize("seed", range(6))
def test_the_file_and_its_backups_hold_each_ranks_lines_whole_and_in_order(seed, way):
    chance = random.Random(seed)
    max_bytes = chance.choice([1000, 1500, 5000])

    def line():
        length = chance.choice([1, 5, 80, 300]) if chance.random() < 0.99 else 2 * max_bytes
        return bytes(chance.choices(b"ab \t\0\xff\xc3\xa9\x1b", k=length)) + chance.choice([b"\n", b"\r\n", b"\r"])

    lines = {number: [line() for _ in range(100)] + [b"end\n"] for number in range(4)}
    with Pump(LogFile("log", max_bytes=max_bytes, backups=1000, **way)) as pump:
        pipes, unsent = {number: os.pipe() for number in lines}, {n: b"".join(own) for n, own in lines.items()}
        for read_end, _ in pipes.values():
            pump.add_pipes(read_end)
        while unsent:
            number, size = chance.choice(list(unsent)), chance.randint(1, 2000)
            size += unsent[number][size - 1 : size + 1] == b"\r\n"  # a pause inside a CRLF would end the line at its CR
            unsent[number] = unsent[number][os.write(pipes[number][1], unsent[number][:size]) :]
            if not unsent[number]:
                os.close(pipes[number][1])
                del unsent[number]
    found = {number: [] for number in lines}
    for content in oldest_first():
        in_file = LINE.findall(content)
        assert b"".join(b"[%s] %s" % pair for pair in in_file) == content
        assert len(content) <= max_bytes or len(in_file) == 1
        for number, text in in_file:
            found[int(number)].append(text)
    assert len(oldest_first()) > 5
    assert found == lines


@both_ways
@pytest.mark.parametrize("target", ["log", io.StringIO], ids=["path", "object"])
def test_two_sinks_on_one_file_do_not_join_their_lines(target, way):
    target = target if target == "log" else target()
    read_end, write_end = os.pipe()
    with Pump() as pump:
        pump.add_pipes(read_end, sinks=LogFile(target))
        send_in_reads(pump, [b"open"], sinks=LogFile(target, **way)).wait()
        os.write(write_end, b"next\n")
        os.close(write_end)
    assert (Path("log").read_text() if target == "log" else target.getvalue()) == "[1] open\n[0] next\n"


@both_ways
def test_the_launchers_own_lines_are_logged_too(way):
    with Pump(LogFile("log", **way)) as pump:
        send_in_reads(pump, [b"last words"]).wait()
        pump.say("it has stopped")
    assert Path("log").read_bytes() == b"[0] last words\nit has stopped\n"


def test_an_open_line_of_an_earlier_run_is_ended_only_when_a_line_follows():
    Path("log").write_bytes(b"open")
    assert logged([]) == b"open"
    assert logged([b"50%\r"], prefix="") == b"open\n50%\r"
    assert logged([b"60%\r"], prefix="") == b"open\n50%\r60%\r"


def test_a_transform_that_drops_a_long_lines_last_piece_leaves_its_ending():
    with Pump(LogFile("log", transform=lambda line: None if "X" in line.text else line.text), max_line=4) as pump:
        send_in_reads(pump, [b"abcdX\nnext\n"])
    assert Path("log").read_bytes() == b"[0] abcd\n[0] next\n"


def test_a_file_that_rotates_has_one_sink_at_a_time():
    with Pump(LogFile("log", max_bytes="1M")), pytest.raises(ValueError, match="another LogFile is rotating"):
        Pump(LogFile("log", max_bytes="1M"))
    assert logged([b"a\n"], max_bytes="1M") == b"[0] a\n"


def test_a_file_that_was_moved_away_does_not_grow_past_its_limit():
    with Pump(LogFile("log", "", max_bytes=1000, backups=100)) as pump:
        os.rename("log", "moved")
        send_in_reads(pump, [numbered(30)])
    assert Path("moved").read_bytes() + b"".join(oldest_first()) == numbered(30)
    assert Path("moved").stat().st_size <= 1000


def test_only_so_many_backups_are_kept_and_that_is_no_loss():
    with Pump(LogFile("log", "", max_bytes="1k", backups=2)) as pump:
        pump.spawn(py("numbered(95)"))
        assert pump.wait().lost == {}
    assert sorted(os.listdir()) == ["log", "log.1", "log.2"]
    assert b"".join(oldest_first()) == numbered(95)[-2500:]


def test_a_later_run_goes_on_with_the_same_backups():
    for _ in range(3):
        logged([numbered(7)], prefix="", max_bytes=1000)
    assert [len(content) for content in oldest_first()] == [1000, 1000, 100]


def test_a_rotation_that_fails_loses_nothing_and_is_tried_again(caplog, clock):
    os.makedirs("log.1/in the way")
    with Pump(LogFile("log", "", max_bytes=1000, backups=1)) as pump:
        send_in_reads(pump, [numbered(15), numbered(15)]).finish(0)
        assert pump.wait().lost == {}
        os.removedirs("log.1/in the way")
        clock.jump(11)
        send_in_reads(pump, [b"new\n"])
    assert oldest_first() == [numbered(15) * 2, b"new\n"]
    assert caplog.text.count("cannot rotate log") == 1


@pytest.mark.parametrize("max_bytes", [None, "1M"])
def test_a_file_that_is_moved_away_is_made_again(max_bytes, caplog):
    with Pump(LogFile("log", max_bytes=max_bytes)) as pump:
        send_in_reads(pump, [b"before\n"]).finish(0)
        pump.wait()
        os.rename("log", "moved")
        assert pump.wait().lost == {}
        send_in_reads(pump, [b"after\n"])
    assert Path("log").read_bytes() == b"[1] after\n"
    assert "has been deleted or moved" in caplog.text


FULL_DISK = r"""
import logging, resource
from rankpump import LogFile, Pump, SinkError
class Tell(logging.Handler):
    def emit(self, record): touch("warned")
logging.getLogger("rankpump").addHandler(Tell())
def limit_files(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
def send(data):
    read_end, write_end = os.pipe()
    rank = pump.add_pipes(read_end)
    out(data, write_end); os.close(write_end)
    rank.wait(); pump.flush()
pump = Pump(%s)
send("before\nopen")
limit_files(20)
send("cut short\n"); await_file("warned"); send("gone\n")
limit_files(resource.RLIM_INFINITY)
send("after\n")
try: pump.wait()
except SinkError as error: print(*error.result.lost.values())
"""


@unix_only("limit on a file's size")
@pytest.mark.parametrize(
    "sink",
    [
        "LogFile('log')",
        "LogFile('log', max_bytes='1M')",
        "LogFile(open('log', 'wb'))",
        "LogFile('log', transform=lambda line: line.text.replace('gone', 'gone' * 9))",
    ],
)
def test_a_full_disk_is_counted_and_logged_at_once_and_logging_resumes(sink):
    done = subprocess.run(script(FULL_DISK % sink), capture_output=True, text=True, check=True, timeout=PATIENCE)
    assert Path("log").read_bytes() == b"[0] before\n[0] open\n[3] after\n"
    assert done.stdout == f"{len('cut short gone ')}\n"


@both_ways
def test_it_takes_open_files_of_any_kind_and_leaves_them_open(way):
    with (
        open("plain", "wb") as plain,
        gzip.open("zipped", "wb") as zipped,
        open("latin", "w", encoding="latin-1") as latin,
    ):
        plain.write(b"header\n")
        files = [plain, zipped, latin, binary := io.BytesIO(), text := io.StringIO()]
        with Pump(*(LogFile(file, **way) for file in files)) as pump:
            send_in_reads(pump, ["é\rb".encode()])
        plain.write(b"\nfooter")
    assert Path("plain").read_text("utf-8").startswith("header\n[0] é")
    assert Path("plain").read_bytes().endswith(b"\r[0] b\nfooter")
    assert Path("latin").read_bytes() == "[0] é\r[0] b".encode("latin-1")
    assert text.getvalue() == "[0] é\r[0] b"
    assert gzip.decompress(Path("zipped").read_bytes()) == binary.getvalue() == text.getvalue().encode()


def test_an_object_that_fails_fails_the_sink():
    file = io.BytesIO()
    with pytest.raises(SinkError, match=r"LogFile\('BytesIO'\) failed and lost 5 bytes"), Pump(LogFile(file)) as pump:
        file.close()
        send_in_reads(pump, [b"line\n"])


@pytest.mark.parametrize("codes", ["%Y-%m-%d %H:%M:%S", "%a %b %e %T, 100%%f 年%j", "%S.%f", "%S.%3f %p"])
def test_the_time_has_the_format_that_is_given_in_every_sink(codes):
    prefix, lines = f"{{time:{codes}}} {{rank}}|", Lines()
    with open("console", "wb") as direct:
        consoles = Console(prefix, direct), Console(prefix, painted := io.StringIO())
        with Pump(LogFile("log", prefix), *consoles, lines) as pump:
            send_in_reads(pump, [b"a\n"])
    when = lines.get().time
    microseconds = f"{int(when % 1 * 1e6):06}"
    parts = (part.replace("%3f", microseconds[:3]).replace("%f", microseconds) for part in codes.split("%%"))
    expected = "%".join(re.sub("%.", lambda code: time.strftime(code[0], time.localtime(when)), part) for part in parts)
    shown = {Path("log").read_text("utf-8"), Path("console").read_text("utf-8"), painted.getvalue()}
    assert shown == {f"{expected} 0|a\n"}


@unix_only("TZ with a rule")
def test_the_time_is_local():
    code = "import rankpump; rankpump.run(['echo'], 1, sinks=[rankpump.LogFile('log', '{time:%FT%T%z}')])"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "TZ": "XST-5:30"}, check=True, timeout=PATIENCE)
    when = datetime.strptime(Path("log").read_text(), "%Y-%m-%dT%H:%M:%S%z\n")
    assert when.utcoffset().total_seconds() == 5.5 * 3600
    assert abs(when.timestamp() - time.time()) < 2 * PATIENCE


def test_a_line_that_ends_in_cr_is_written_before_the_next_byte():
    read_end, write_end = os.pipe()
    with Pump(LogFile("log")) as pump:
        pump.add_pipes(read_end)
        os.write(write_end, b"50%\r")
        eventually(lambda: Path("log").read_bytes() == b"[0] 50%\r")
        os.write(write_end, b"\n")
        os.close(write_end)
    assert Path("log").read_bytes() == b"[0] 50%\r[0] \n"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LogFile("log", backups=2), "backups needs max_bytes"),
        (lambda: LogFile("log", max_bytes="1M", backups=0), "backups must be at least 1"),
        (lambda: LogFile("log", max_bytes="lots"), "max_bytes must be a size"),
        (lambda: LogFile(io.BytesIO(), max_bytes="1M"), "max_bytes needs a path"),
        (lambda: Pump(LogFile(os.devnull, max_bytes="1M")), "it is a device"),
        (lambda: LogFile(3), "takes a path or an open file"),
        (lambda: LogFile(""), "is empty"),
        (lambda: Pump(LogFile(".")), "cannot write the log file"),
        (lambda: LogFile("log", "{time:%Q}"), "%Q is not one of the codes"),
        (lambda: LogFile("log", "{time:%H%}"), "% is not one of the codes"),
        (lambda: LogFile("log", "{time:>20}"), "it has no code"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        make()
