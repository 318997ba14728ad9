"""How bytes become lines."""

import gzip
import io
import itertools
import json
import os
import re
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpump import Callback, Capture, Console, Handshake, JsonLog, Lines, LogDir, Pump, run
from support import (
    RANKPUMP,
    ROOMY,
    THREAD_READER,
    await_files,
    both_engines,
    lines_by_rank,
    linux_only,
    numbered,
    peak_mib,
    popen,
    py,
    send_in_reads,
    started,
)


def with_whole_crlfs(chunks):
    """Joins the reads that share a CRLF. On a busy machine the LF could come so late that the CR ends the line."""
    joined = []
    for index, chunk in enumerate(chunks):
        if joined and joined[-1].endswith(b"\r") and re.match(rb"\r*\n", b"".join(chunks[index:])):
            joined[-1] += chunk
        else:
            joined.append(chunk)
    return joined


def framed(chunks, max_line=1 << 20, **options):
    with Pump(lines := Lines(**options), max_line=max_line) as pump:
        send_in_reads(pump, with_whole_crlfs(chunks))
    return [(line.text, line.end) for line in lines]


@both_engines
def test_an_unfinished_last_line_gets_a_newline_on_the_console_only(capfd):
    run(py("out('tail')"), 2, sinks=[Console(), LogDir("logs"), capture := Capture()])
    assert sorted(capfd.readouterr().out.splitlines(keepends=True)) in (
        ["[0] tail\n", "[1] tail\n"],
        ["[0] tail\r\n", "[1] tail\r\n"],
    )
    assert capture.stdout(1) == Path("logs/rank-1.stdout.log").read_bytes() == b"tail"


@both_engines
def test_lines_are_whole_when_both_streams_share_one_pipe():
    program = py("""
        out('left'); touch(f'left{RANK}'); [await_file(f'left{rank}') for rank in range(8)]; out('right\\n')
        for _ in range(100): out('o' * 8191 + '\\n'); err('e' * 8191 + '\\n')
    """)
    done = subprocess.run([*RANKPUMP, "run", "-n", "8", *program], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    found = {rank: sorted(lines) for rank, lines in lines_by_rank(done.stdout).items()}
    assert found == dict.fromkeys(range(8), [b"e" * 8191] * 100 + [b"leftright"] + [b"o" * 8191] * 100)


@both_engines
def test_a_huge_line_comes_in_pieces():
    sizes = []
    sinks = [Callback(lambda line: sizes.append((len(line.data), line.end))), LogDir("logs")]
    run(py("out(b'x' * 50_000_000 + b'\\nok\\n')"), sinks=sinks)
    assert sizes == [(1 << 20, "")] * 47 + [(50_000_000 % (1 << 20), "\n"), (2, "\n")]
    assert Path("logs/rank-0.stdout.log").read_bytes() == b"x" * 50_000_000 + b"\nok\n"


@both_engines
@linux_only
def test_a_huge_line_takes_little_memory():
    program = py(f"for _ in range({200 * ROOMY}): out(b'x' * 1_000_000)\ntouch('said'); await_file('go')")
    with started([*RANKPUMP, "run", *program], stdout=subprocess.DEVNULL) as launcher:
        await_files("said")
        assert peak_mib(launcher.pid) < 100 * ROOMY
        Path("go").touch()
        assert launcher.wait() == 0


@both_engines
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([b"\xf0\x9f", b"\x99\x82\n"], [("\U0001f642", "\n")]),
        ([b"a\xff\x00b\nnext\n"], [("a\ufffd\x00b", "\n"), ("next", "\n")]),
        ([b"a\r", b"\nb\r\r\n"], [("a", "\n"), ("b", "\n")]),
        ([b"\r10%", b"\r50%", b"\r100%\n"], [("10%", "\r"), ("50%", "\r"), ("100%", "\n")]),
        ([b"\n\r\n", b"end\r"], [("", "\n"), ("", "\n"), ("end", "\r")]),
    ],
)
def test_lines_do_not_depend_on_the_reads(chunks, expected):
    assert framed(chunks) == framed([bytes([byte]) for byte in b"".join(chunks)]) == expected


@both_engines
@linux_only
@pytest.mark.skipif(THREAD_READER, reason="its thread can be late with the next read")
def test_a_crlf_in_several_reads_is_one_ending():
    read_end, write_end = os.pipe2(os.O_DIRECT)  # each read gets one write, so all can be there before the first
    for chunk in b"a\r", b"\nb\r", b"\r", b"\n":
        os.write(write_end, chunk)
    os.close(write_end)
    with Pump(lines := Lines()) as pump:
        pump.add_pipes(read_end)
    assert [(line.text, line.end) for line in lines] == [("a", "\n"), ("b", "\n")]


@both_engines
def test_no_piece_splits_a_character():
    assert framed(["a🙂🙂\n".encode()], max_line=6) == [("a🙂", ""), ("🙂", "\n")]


@both_engines
def test_text_is_replaced_and_bytes_are_exact():
    with open("text", "w", encoding="utf-8") as text, open("binary", "wb") as binary:
        with Pump(Console("", text), Console("", binary), Console("", held := io.StringIO())) as pump:
            send_in_reads(pump, [b"a\xff\x00b\nnext\n"])
    assert Path("text").read_text("utf-8") == held.getvalue() == "a\ufffd\x00b\nnext\n"
    assert Path("binary").read_bytes() == b"a\xff\x00b\nnext\n"


@both_engines
def test_other_encodings_are_read_and_written():
    assert framed([b"caf\xe9\n"], encoding="cp1252", contains="é") == [("café", "\n")]
    with open("narrow", "w", encoding="cp1252") as narrow, open("wide", "w", encoding="utf-16") as wide:
        with Pump(Console("", narrow), Console("", wide), capture := Capture()) as pump:
            send_in_reads(pump, ["█é\n".encode(), b"more\n"])
    assert Path("narrow").read_text("cp1252") == "?é\nmore\n"
    assert Path("wide").read_text("utf-16") == "█é\nmore\n"
    assert capture.stdout(0).decode() == "█é\nmore\n"
    with Pump(JsonLog("log", encoding="cp1252")) as pump:
        send_in_reads(pump, [b"caf\xe9\n"])
    assert json.loads(Path("log").read_bytes())["text"] == "café"


@both_engines
@pytest.mark.parametrize(
    "options", [{}, {"bufsize": 0}, {"encoding": "utf-8"}, {"encoding": "utf-8", "errors": "replace"}], ids=str
)
def test_what_a_popen_had_buffered_is_kept(options):
    process = popen(py("out(b'first\\nsecond\\n\\xf0\\x9f'); await_file('go'); out(b'\\x99\\x82\\r\\n')"), **options)
    assert process.stdout.readline() in (b"first\n", "first\n")
    with Pump(capture := Capture()) as pump:
        pump.add(process)
        assert process.stdin is process.stdout is process.stderr is None
        Path("go").touch()
    assert capture.stdout(0) == "second\n🙂\r\n".encode()


@both_engines
def test_a_return_that_a_text_pipe_held_back_is_kept():
    process = popen(py("out(b'a\\nb\\r'); await_file('go'); out(b'\\n')"), text=True)
    process.stdout.readline()
    with Pump(capture := Capture()) as pump:
        pump.add(process)
        Path("go").touch()
    assert capture.stdout(0) == b"b\r\n"


@both_engines
def test_a_popen_may_lack_pipes():
    with Pump(capture := Capture()) as pump:
        pump.add(popen(py("out('a'); err('b'); out('c')"), stderr=subprocess.STDOUT))
        pump.add(popen(py("os._exit(2)"), stdout=None, stderr=None))
        result = pump.wait()
    assert capture.stdout(0) == b"abc"
    assert capture.stderr(0) == b""
    assert result[0].stderr is None
    assert result[1].stdout is None
    assert result[1].returncode == 2
    assert result.complete is True


@both_engines
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_output_reaches_a_redirected_stdout_after_earlier_prints(opener):
    with opener("file", "wt") as file, redirect_stdout(file):
        print("before")
        with Pump(Console()) as pump:
            print("between")
            pump.spawn(py("out('rank\\n')"))
        print("after")
    with opener("file", "rt") as file:
        assert file.read() == "before\nbetween\n[0] rank\nafter\n"


@both_engines
def test_output_reaches_objects_without_a_descriptor(capsys):
    print("before")
    run(py("out('a\\n'); err('b\\n')"))
    assert capsys.readouterr() == ("before\n[0] a\n", "[0] b\n")
    with redirect_stdout(io.StringIO()) as held:
        run(py("numbered(3, 2)"))
    assert held.getvalue().encode() == b"".join(b"[0] " + line for line in numbered(3, 2).splitlines(True))


@both_engines
@pytest.mark.parametrize("kind", ["file", "object"])
def test_redraws_are_thinned_out_where_they_cannot_redraw(kind):
    nested = b"\ro0\n\ri0\x1b[A\n\ri1\x1b[A\ro1\n\ri0\x1b[A\n\r  \x1b[A\ro2\n"
    with open("file", "w+") if kind == "file" else io.StringIO() as file:
        with Pump(Console(stdout=file), LogDir("logs")) as pump:
            for chunks in ([b"\r10%", b"\r50%", b"\r100%\n"], [b"1\r2\r3\r"], [nested]):
                send_in_reads(pump, chunks).wait()
        file.seek(0)
        assert file.read() == "[0] 10%\n[0] 100%\n[1] 1\n[1] 3\n[2] o0\n[2] i0\n[2] o1\n[2] o2\n"
    assert Path("logs/rank-2.stdout.log").read_bytes() == nested


def reference_lines(data, max_line):
    """The rules of framing, for the whole input at once."""
    lines = []
    for text, ending in re.findall(rb"([^\r\n]*)(\r*\n|\r+|\Z)", data):
        while len(text) > max_line:
            cut = next((at for at in range(max_line, max_line - 4, -1) if text[at] >> 6 != 2), max_line)
            lines.append((text[:cut], ""))
            text = text[cut:]
        if text or ending.endswith(b"\n"):
            lines.append((text, ending[-1:].decode()))
    return lines


PIECES = st.sampled_from([b"\n", b"\r", b"\r\n", b"GO", b"a", "é🙂".encode(), b'"\\', b"\xf0\x9f"]) | st.binary(
    max_size=6
)
CHUNKS = st.lists(st.lists(PIECES, min_size=1, max_size=8).map(b"".join).filter(len), max_size=8)
FOLDERS = itertools.count()


def through_every_sink(engine, chunks, max_line, *more):
    os.mkdir(folder := str(next(FOLDERS)))
    lines, capture, raw = Lines(), Capture(), io.BytesIO()
    with open(f"{folder}/console", "w", encoding="utf-8") as console:
        sinks = lines, capture, Console(stdout=raw, raw=True), Console(stdout=console), JsonLog(f"{folder}/json")
        with Pump(*sinks, LogDir(folder), *more, engine=engine, max_line=max_line) as pump:
            send_in_reads(pump, with_whole_crlfs(chunks))
    assert capture.stdout(0) == Path(folder, "rank-0.stdout.log").read_bytes() == b"".join(chunks)
    lines = list(lines)
    logged = [json.loads(line) for line in Path(folder, "json").read_bytes().split(b"\n")[:-1]]
    assert [(entry["text"], entry["end"]) for entry in logged] == [(line.text, line.end) for line in lines]
    return [(line.data, line.end) for line in lines], raw.getvalue(), Path(folder, "console").read_bytes()


@settings(max_examples=120)
@given(chunks=CHUNKS, max_line=st.integers(4, 12))
@pytest.mark.long
def test_both_engines_give_the_same_lines_and_exact_bytes(engines, chunks, max_line):
    first, *others = (through_every_sink(engine, chunks, max_line) for engine in engines)
    assert first[:2] == (reference_lines(b"".join(chunks), max_line), b"".join(chunks))
    assert all(other == first for other in others)


@settings(max_examples=60)
@given(chunks=CHUNKS)
@pytest.mark.long
def test_hiding_takes_out_the_first_marked_line_and_nothing_else(engines, chunks):
    data = b"".join(chunks)
    marked = re.search(rb"[^\r\n]*GO[^\r\n]*(\r*\n|\r*)", data)
    shown = data.replace(marked[0], b"", 1) if marked else data
    for engine in engines:
        handshake = Handshake("GO", hide=True)
        lines, raw, _ = through_every_sink(engine, chunks, 1 << 20, handshake)
        assert lines == reference_lines(shown, 1 << 20)
        assert raw == shown
        assert (line := handshake.get(0)) is marked is None or line.data == marked[0].rstrip(b"\r\n")
