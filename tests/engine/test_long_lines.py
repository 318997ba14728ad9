"""A line that is longer than `max_line`, on a console."""

import io
import os
from pathlib import Path

import pytest

from rankpump import Console, Pump
from support import both_engines, command, eventually, py, send_in_reads

pytestmark = both_engines


@pytest.fixture(params=["file", "object"])
def file(request):
    """The engine labels the lines for the one, and Python for the other."""
    with open("shown", "w+b") if request.param == "file" else io.BytesIO() as opened:
        yield opened


def written_to(file):
    file.seek(0)
    return file.read()


def begin_long_line(pump):
    """Returns the descriptor for the rest of the line, once the first piece is in the console's queue."""
    read_end, write_end = os.pipe()
    pump.add_pipes(read_end)
    os.write(write_end, b"aaaab")
    eventually(lambda: pump.snapshot()[0].stdout.bytes_read == 5)
    return write_end


def test_the_command_without_a_prefix_keeps_it_one_line():
    with open("shown", "wb") as shown:
        command("run", "--prefix", "", *py("out('é' * 1_500_000 + '\\n' + 'x' * 2_500_000)"), stdout=shown)
    assert Path("shown").read_text("utf-8").split("\n") == ["é" * 1_500_000, "x" * 2_500_000, ""]


@pytest.mark.parametrize(("prefix", "expected"), [("", b"aaaabbbbc\nd\n"), (">", b">aaaa\n>bbbb\n>c\n>d\n")])
def test_only_a_prefix_makes_lines_of_its_pieces(file, prefix, expected):
    with Pump(Console(prefix, file), max_line=4) as pump:
        send_in_reads(pump, [b"aaaabb", b"bbc\nd\n"])
    assert written_to(file) == expected


def test_another_ranks_line_never_lands_within_it(file):
    with Pump(Console("", file), max_line=4) as pump, open(begin_long_line(pump), "wb") as rest:
        send_in_reads(pump, [b"x\n"])
        rest.write(b"bbbc\n")
    assert written_to(file) == b"aaaa\nx\nbbbbc\n"


def test_a_message_never_lands_within_it(file):
    with Pump(Console("", file, file), max_line=4) as pump, open(begin_long_line(pump), "wb") as rest:
        pump.say("note")
        rest.write(b"bbbc\n")
    assert written_to(file) == b"aaaa\nnote\nbbbbc\n"


def test_a_group_keeps_it_whole_beside_other_ranks(file):
    with Pump(Console("", file, group=True), max_line=4) as pump, open(begin_long_line(pump), "wb") as rest:
        send_in_reads(pump, [b"x\n"]).wait()
        rest.write(b"bbbc\n")
    assert written_to(file) == b"x\naaaabbbbc\n"
