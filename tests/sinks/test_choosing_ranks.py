"""The values of `ranks=` and `--ranks`."""

import io
import sys
from pathlib import Path

import pytest

import rankpump
from rankpump import Capture, Console, Handshake, Lines, LogDir, Pump
from support import PATIENCE, both_engines, command, py


@both_engines
def test_all_stands_for_every_rank_in_every_sink():
    lines, capture, handshake = Lines(ranks="all"), Capture(ranks="all"), Handshake("up", ranks="all")
    console = Console(stdout=(shown := io.StringIO()), ranks="all")
    with Pump(console, lines, capture, handshake, LogDir("logs", ranks="all")) as pump:
        pump.spawn(py("out('up\\n')"))
        pump.spawn(py("out('up\\n')"))
        assert list(handshake.wait(PATIENCE)) == [0, 1]
        assert sorted(line.rank for line in lines) == [0, 1]
    assert sorted(shown.getvalue().splitlines()) == ["[0] up", "[1] up"]
    assert capture.stdout(1) == b"up\n"
    assert sorted(line.rank for line in rankpump.open_logs("logs").lines(ranks="all")) == [0, 1]


@both_engines
def test_a_rank_with_the_label_all_is_chosen_by_a_list():
    with Pump(lines := Lines(ranks=["all"])) as pump:
        pump.spawn(py("out('other\\n')"))
        pump.spawn(py("out('chosen\\n')"), label="all")
    assert [line.text for line in lines] == ["chosen"]


@both_engines
def test_follow_takes_all():
    Path("a").write_bytes(b"one\n")
    done = command("follow", "--once", "--ranks", "all", "a")
    assert done.stdout == "[a] one\n"
    assert done.returncode == 0


@pytest.mark.parametrize("wrong", ["", "*", "0-3", b"0", 1.5, True, -1, [None], [[0]], range(1, sys.maxsize)], ids=repr)
@pytest.mark.parametrize("keyword", ["ranks", "stderr_ranks"])
def test_a_wrong_value_is_refused(keyword, wrong):
    with pytest.raises((TypeError, ValueError), match=r"ranks (must|may)"):
        Console(**{keyword: wrong})


def test_a_wrong_flag_says_what_it_takes():
    done = command("follow", "--once", "--ranks", "every", "a")
    assert "as in 0,4-7, or all" in done.stderr
    assert done.returncode == 2
