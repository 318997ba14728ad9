"""A stream's own terminal, without a process, against pyte as the real one."""

import re
import time

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpump._console.emulator import Emulator

COLUMNS, LINES = 400, 400
SMALL = st.sampled_from(["", "0", "1", "2", "3", "7"])
PIECES = st.one_of(
    st.text("ab é█", min_size=1, max_size=6).filter(str.strip),
    st.sampled_from(["\n", "\n", "\r\n", "\r", "\b", "one\ntwo\nthree\nfour\n", "\x1b[?25l", "\x1b[?25h", "\x1b[J"]),
    st.sampled_from(["\x1b[K", "\x1b[0K", "\x1b[1K", "\x1b[2K", "\x1b[31m", "\x1b[1;34m", "\x1b[39m", "\x1b[m"]),
    st.builds("\x1b[{}{}".format, SMALL, st.sampled_from("AAABCDEFGXP@")),
    st.builds("\x1b7{}\x1b8".format, st.sampled_from(["", "x", "x\ny\n", "\x1b[2Ax"])),
)


def shown_by_pyte(text):
    """Each row's characters and colours. A terminal turns LF into CRLF."""
    screen = pyte.Screen(COLUMNS, LINES)
    pyte.Stream(screen).feed(text.replace("\n", "\r\n"))
    rows = []
    for row in (screen.buffer[y] for y in range(max(screen.buffer, default=0) + 1)):
        cells = [row[x] for x in range(max(row, default=0) + 1)]
        rows.append([(cell.data, cell.fg, cell.bold) if cell.data != " " else None for cell in cells])
        while rows[-1] and not rows[-1][-1]:
            rows[-1].pop()
    while rows and not rows[-1]:
        rows.pop()
    return rows


class Display:
    """What a screen makes of an emulator. One that `cannot_erase` keeps the lines that are recalled."""

    def __init__(self, cannot_erase=False, columns=0):
        self.columns = columns
        self.emulator, self.cannot_erase = Emulator("utf-8", 1 << 20, cannot_erase), cannot_erase
        self.finished, self.now = [], 0.0

    def feed(self, data, pause=0.0):
        data = data.encode() if isinstance(data, str) else data
        is_plain = not re.search(rb"[^\n -~]", data)
        block = self.emulator.feed_whole_lines(data) if is_plain else None
        self._take([block] if block else self.emulator.feed(data, self.now, self.columns, is_plain))
        self.now += pause
        self._take(self.emulator.settle(self.now))
        return self

    def live(self):
        return [row.end_of_line() for row in self.emulator.live_rows(self.now)]

    def end(self):
        self._take(self.emulator.end())
        return self.finished

    def _take(self, blocks):
        for line in reversed(self.emulator.take_recalled()):
            assert self.cannot_erase or self.finished.pop() == line
        self.finished += (line for block in blocks for line in block.split("\n"))


@settings(max_examples=600)
@given(st.lists(PIECES, max_size=30), st.lists(st.tuples(st.integers(1, 12), st.sampled_from([0, 0.12, 0.25, 5]))))
@pytest.mark.long
def test_the_emulator_agrees_with_pyte_at_any_split_and_pace(pieces, reads):
    display, rest = Display(), "".join(pieces).encode()
    for size, pause in [*reads, (len(rest), 0)]:
        display.feed(rest[:size], pause)
        rest = rest[size:]
    assert shown_by_pyte("\n".join(display.end())) == shown_by_pyte("".join(pieces))


@settings(max_examples=200)
@given(st.lists(st.tuples(PIECES | st.sampled_from(["a\n", "b\nc\n"]), st.sampled_from([0, 5])), max_size=20))
def test_reads_of_whole_lines_agree_with_pyte_too(reads):
    display = Display()
    for piece, pause in reads:
        display.feed(piece, pause)
    assert shown_by_pyte("\n".join(display.end())) == shown_by_pyte("".join(piece for piece, _ in reads))


@pytest.mark.parametrize(
    ("printed", "lines"),
    [
        ("a\nb\nc\x1b[A\x1b[Lx", ["a", "x", "b", "c"]),
        ("a\nb\nc\x1b[2A\x1b[Mx", ["x", "c"]),
        ("a\nb\x1bMx\x1bEy", ["ax", "y"]),
        ("\x1b[sa\nb\n\x1b[uc", ["c", "b"]),
        ("好好\rx", ["x 好"]),
        ("e\u0301a\bb", ["e\u0301b"]),
        ("a\tb\n", ["a\tb"]),
        ("a\tb\r\x1b[3Cx", ["a  x    b"]),
        ("x" * 5000 + "\rshort", ["short"]),
        ("a\x1b[999B\x1b[999Db", ["b"]),
    ],
)
def test_what_pyte_lacks_or_cannot_compare(printed, lines):
    assert Display().feed(printed).end() == lines
    display = Display()
    for byte in printed.encode():
        display.feed(bytes([byte]), 5)
    assert display.end() == lines


FRAMES = {
    "rich": ("\x1b[?25lA 0\nB 0", "\r\x1b[2K\x1b[1A\x1b[2KA {0}\nB {0}"),
    "by hand": ("A 0\nB 0", "\r\x1b[2K\x1b[1A\x1b[2KA {0}\nB {0}"),
    "ending in a newline": ("\x1b[?25lA 0\nB 0\n", "\x1b[2AA {0}\nB {0}\n"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_display_is_redrawn_in_place_where_no_line_can_be_erased(kind):
    first, later = FRAMES[kind]
    display = Display(cannot_erase=True).feed(first, 0.25)
    for number in range(1, 10):
        display.feed(later.format(number), 0 if number < 3 else 0.25 if number < 6 else 60)
        assert display.finished == []
        assert display.live() == [f"A {number}", f"B {number}"]
    assert display.feed("\x1b[?25h\nafter\nwards\n", 2).finished[:2] == ["A 9", "B 9"]
    assert display.feed("plain\n").finished[-1] == "plain"


def test_a_slow_display_that_gives_no_sign_leaves_its_first_frame_alone():
    display = Display(cannot_erase=True).feed("A 0\nB 0\n", 5)
    for number in range(1, 10):
        display.feed(f"\x1b[2AA {number}\nB {number}\n", 5)
    assert display.end() == ["A 0", "B 0", "A 9", "B 9"]


def test_lines_that_a_display_prints_above_itself_scroll():
    display = Display(cannot_erase=True).feed(FRAMES["rich"][0], 0.1)
    for number in range(100):
        display.feed(f"\r\x1b[2K\x1b[1A\x1b[2Klog {number}\nA\nB", 2)
    assert display.finished == [f"log {number}" for number in range(100)]
    assert display.live() == ["A", "B"]


@pytest.mark.parametrize(
    "unit",
    [
        "\x1b[31mx\x1b[32my",
        "x",
        "好",
        "e\u0301\u0301",
        "\u0301",
        "x\b\x1b[C",
        "x\x1b[@",
        "x\t",
        "\x1b[99Cx",
        "x\n\x1b[A\n",
    ],
)
def test_time_grows_with_the_bytes_and_no_faster(unit):
    def seconds(size):
        data, display, began = (unit * (size // len(unit))).encode(), Display(), time.process_time()
        for start in range(0, len(data), 4096):
            display.feed(data[start : start + 4096]).live()
        display.end()
        return time.process_time() - began

    assert seconds(200_000) < 40 * seconds(20_000) + 0.5  # ten times the work; a quadratic cost would give a hundred


@pytest.mark.parametrize("pause", [0, 5])
@pytest.mark.parametrize("redraw", ["\n\x1b[3A\x1b[J", "\x1b[2K\x1b[A\x1b[2K\x1b[A\x1b[2K\x1b[G"])
def test_a_move_up_counts_the_rows_that_a_long_line_wraps_over(redraw, pause):
    display = Display(columns=10).feed("kept\nkept too\n", pause)
    for number in range(4):
        display.feed(f"{number:025}", pause).feed(redraw, pause)
    assert display.feed("end").end() == ["kept", "kept too", "end"]


def test_nested_bars_on_a_pipe_may_be_wider_than_the_terminal():
    display = Display(columns=10)
    for number in range(4):
        display.feed(f"\router {number:020}\n\rinner {number:020}\x1b[A", 0.1)
    assert display.end() == [f"outer {3:020}", f"inner {3:020}"]
