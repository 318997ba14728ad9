"""Input for one rank, or for the rank that asks. tests/terminal has the same at a terminal."""

import subprocess
from pathlib import Path

import pytest

from support import RANKPUMP, both_engines, command, py, script, started

pytestmark = both_engines


def test_any_one_rank_can_get_the_input():
    done = command("run", "-n", 3, "--stdin", 2, *py("out(repr(sys.stdin.read()))"), input="hi")
    assert sorted(done.stdout.splitlines()) == ["[0] ''", "[1] ''", "[2] 'hi'"]


def test_a_script_of_answers_reaches_a_rank_that_every_filter_hides():
    program = script("""
        print('noise')
        if RANK == 1:
            breakpoint()
        print('end')
    """)
    flags = "-n", 3, "--stdin", "prompt", "--ranks", 0, "--contains", "end", "--exclude", "42"
    done = command("run", *flags, *program, input="p RANK * 42\nc\n")
    assert done.returncode == 0
    assert done.stderr == 'rankpump: input goes to rank 1, which shows "(Pdb)"\n'
    shown = [line for line in done.stdout.splitlines() if not line.startswith(("[1] > ", "[1] -> "))]
    assert sorted(shown) == ["[0] end", "[1] (Pdb) 42", "[1] (Pdb) end"]
    assert "[1] > <string>(" in done.stdout


def test_each_line_goes_to_a_rank_that_asks():
    done = command("run", "-n", 3, "--stdin", "prompt", *py("touch(input('name? '), RANK)"), input="a\nb\nc\n")
    assert done.returncode == 0
    assert sorted(Path(name).read_text() for name in "abc") == ["0", "1", "2"]


@pytest.mark.long
def test_a_rank_may_read_more_lines_than_it_has_asked_for_and_in_any_words():
    program = py("out('Press enter'); print([len(line) for line in sys.stdin])")
    done = command("run", "--stdin", "prompt", *program, input=f"\n{'x' * 200_000}\nlast")
    assert done.stdout == "[0] Press enter[1, 200001, 4]\n"


def test_neither_a_bar_nor_a_doubtful_line_takes_the_input_from_a_prompt():
    program = py("""
        if RANK == 0: touch('answer', input('go? '))
        else: err('\\r50%|##|' if RANK == 1 else 'Loading...'); await_file('answer')
    """)
    with started([*RANKPUMP, "run", "-n", "3", "--stdin", "prompt", *program], stdin=subprocess.PIPE) as launcher:
        next(line for line in launcher.stderr if b"input goes to rank 0" in line)
        said = launcher.communicate(b"yes\n")[1]
    assert launcher.returncode == 0
    assert Path("answer").read_text() == "yes"
    assert (b"rank 1," in said) is False


@pytest.mark.long
def test_a_debugger_keeps_the_input_through_a_slow_command_and_another_ranks_questions():
    program = script("""
        if RANK: breakpoint(); touch('done')
        else: await_file('asked'); out('Epoch 1: '); await_file('done')
    """)
    answers = "touch('asked'); time.sleep(1)\np RANK + 41\nc\n"
    done = command("run", "-n", 2, "--stdin", "prompt", *program, input=answers)
    assert done.returncode == 0
    assert "(Pdb) 42\n" in done.stdout


def test_input_that_no_rank_asks_for_hangs_nothing():
    assert command("run", "-n", 2, "--stdin", "prompt", *py("pass"), input="unread\n").returncode == 0
    assert command("run", "-n", 2, "--stdin", "prompt", *py("sys.stdin.read()")).returncode == 0


def test_a_breakpoint_without_input_gets_a_hint():
    done = command("run", *script("breakpoint()\nprint(1)"))
    assert done.returncode == 1
    assert "--stdin prompt lets you type at a breakpoint" in done.stderr
    assert "--stdin" not in command("run", *py("1 / 0")).stderr
