"""Filters and markers see what a person sees: a whole line, without its colours."""

import io
import json
import logging
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankpump
from rankpump import Console, Handshake, HandshakeError, JsonLog, Lines, LogDir, Logging, Pump
from rankpump._text.escapes import visible
from support import PATIENCE, await_files, both_engines, command, py, send_in_reads

COLOURED = [
    "\x1b[1;31mERROR\x1b[0m: disk",
    "\x1b[01;31m\x1b[KERROR:\x1b[m\x1b[K disk",  # as gcc and grep write it
    "ERROR\x1b(B\x1b[m: disk",  # as tput does
    "ERROR: \x1b]8;;file:///dev/sda\x1b\\disk\x1b]8;;\x07",
]
OTHER = "\x1b[31mfine\x1b[0m"


def chosen_by_every_sink(data, choice, caplog, max_line=1 << 20):
    """The text that each kind of sink gives, with its line endings."""
    lines, text = Lines(**choice), io.StringIO()
    with open("shown", "wb") as file:
        sinks = [Console("", file, **choice), Console("", text, **choice), JsonLog("json", **choice), LogDir("logs")]
        with Pump(lines, Logging(level=logging.ERROR, **choice), *sinks, max_line=max_line) as pump:
            send_in_reads(pump, [data.encode()])
    lines, entries = list(lines), map(json.loads, Path("json").read_text().splitlines())
    assert caplog.messages == [line.text for line in lines]
    return {
        "Lines": "".join(line.text + line.end for line in lines),
        "JsonLog": "".join(entry["text"] + entry["end"] for entry in entries),
        "file": Path("shown").read_bytes().decode(),
        "object": text.getvalue(),
    }


@both_engines
@pytest.mark.parametrize("form", [str, re.compile])
@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("contains", "ERROR: disk", COLOURED),
        ("exclude", "ERROR: disk", [OTHER]),
        ("contains", "31m", []),
        ("exclude", "sda", [*COLOURED, OTHER]),
    ],
)
def test_filters_match_the_text_without_its_colours(keyword, text, form, expected, caplog):
    choice = {keyword: form(text)}
    found = chosen_by_every_sink("\n".join([*COLOURED, OTHER, ""]), choice, caplog)
    assert found == dict.fromkeys(found, "".join(f"{line}\n" for line in expected))
    assert [line.text for line in rankpump.open_logs("logs").lines(**choice)] == expected


@both_engines
@pytest.mark.parametrize(
    ("marker", "hide"), [("ERROR: disk", False), ("ERROR: disk", True), (re.compile("^E.*k$"), False)]
)
@pytest.mark.parametrize("line", COLOURED)
def test_a_marker_is_found_among_colours(line, marker, hide):
    with Pump(handshake := Handshake(marker, hide), lines := Lines()) as pump:
        send_in_reads(pump, [f"{OTHER}\n{line}\n".encode()])
        assert handshake.wait(PATIENCE)[0].text == line
    assert [shown.text for shown in lines] == ([OTHER] if hide else [OTHER, line])


@both_engines
def test_the_command_matches_among_colours():
    program = py(f"out({COLOURED[0]!r} + '\\nother\\n')")
    done = command("run", "--ready", "ERROR: disk", "--match", "^ERROR: disk$", "--log-dir", "logs", *program)
    assert done.stdout == f"[0] {COLOURED[0]}\n"
    assert done.returncode == 0
    assert command("logs", "logs", "--contains", "ERROR: disk", "--tail", 1).stdout == done.stdout


@both_engines
def test_a_coloured_marker_without_a_newline_is_pointed_out():
    with Pump(handshake := Handshake("ERROR: disk")) as pump:
        rank = pump.spawn(py(f"out({COLOURED[0]!r}); touch('said'); await_file('go')"))
        await_files("said")
        pump.flush()
        with pytest.raises(HandshakeError, match="no newline after it"):
            handshake.wait(0)
        Path("go").touch()
        rank.wait(PATIENCE)


def test_a_text_that_could_never_match_is_refused():
    with pytest.raises(ValueError, match="without their escape sequences"):
        Lines(exclude="\x1b[31m")


PIECES = st.sampled_from([b"a", b"b", b"ab", b"\n", b"\x1b", b"\x1b[", b"\x1b]", b"1;", b" ", b"m", b"\x07", b"\\"])


@settings(max_examples=150)
@given(data=st.lists(PIECES, max_size=40).map(b"".join))
@pytest.mark.long
def test_both_engines_see_the_same_text(engines, data):
    expected = [line for line in data.split(b"\n") if b"ab" in visible(line) and b"m" not in visible(line)]
    for engine in engines:
        with Pump(lines := Lines(contains="ab", exclude="m"), engine=engine) as pump:
            send_in_reads(pump, [data + b"\n"])
        assert [line.data for line in lines] == expected


LONG = "DEBUG " + "x" * 30


@both_engines
@pytest.mark.parametrize("form", [str, re.compile])
@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("exclude", "DEBUG", "before\nafter\n"),
        ("contains", "DEBUG", f"{LONG}\n"),
        ("exclude", "G xxxxx", "before\nDEBUG xxxx\nafter\n"),  # across a cut; the first piece had been shown
        ("contains", "G xxxxx", f"{LONG[10:]}\n"),
    ],
)
def test_a_match_holds_for_the_rest_of_a_long_line(keyword, text, form, expected, caplog):
    found = chosen_by_every_sink(f"before\n{LONG}\nafter\n", {keyword: form(text)}, caplog, max_line=10)
    assert found == dict.fromkeys(found, expected)


@both_engines
def test_a_pattern_finds_no_start_within_a_long_line():
    with Pump(lines := Lines(contains=re.compile("^x")), max_line=5000) as pump:
        pump.spawn(py("out('y' + 'x' * 20_000 + '\\nx\\n')"))
    assert [line.text for line in lines] == ["x"]


@both_engines
@pytest.mark.parametrize("form", [str, re.compile])
def test_an_unfinished_line_decides_nothing_for_the_next_file(form):
    Path("log").write_bytes(b"DEBUG, and no newline")
    with Pump(lines := Lines(exclude=form("DEBUG"))) as pump:
        pump.follow("log")
        pump.flush()
        Path("log").write_bytes(b"shown\n")
    assert pump.snapshot()[0].stdout.bytes_read == 27
    assert [line.text for line in lines] == ["shown"]


@both_engines
def test_a_line_of_megabytes_is_excluded_whole_by_the_command_and_from_its_log():
    program = py("out('DEBUG' + 'x' * 3_000_000 + '\\nshown\\n')")
    assert command("run", "--exclude", "DEBUG", "--log-dir", "logs", *program).stdout == "[0] shown\n"
    assert [line.text for line in rankpump.open_logs("logs").lines(exclude="DEBUG")] == ["shown"]
