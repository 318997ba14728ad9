"""The console on a terminal, and ranks on pseudo-terminals."""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("Windows has no pseudo-terminals of this kind", allow_module_level=True)

import termios

from emulated_terminal import Terminal
from rankpump import Capture, Pump
from rankpump._os import ptys
from support import (
    PATIENCE,
    RANKPUMP,
    both_engines,
    command,
    eventually,
    is_alive,
    linux_only,
    numbered,
    py,
    read_pid,
    script,
)

pytestmark = both_engines


def running(program, *flags, **options):
    return Terminal([*RANKPUMP, "run", *map(str, flags), *program], **options)


def step(name):
    Path(name).touch()


def test_a_bar_is_live_below_the_lines_and_exact_in_the_log():
    program = py("""
        if RANK == 0: out('\\r10%'); await_file('a'); out('\\r50%'); await_file('c'); out('\\r100%\\n')
        else: await_file('b'); out('a line\\n'); await_file('d'); out('the end\\n')
    """)
    with running(program, "-n", 2, "--log-dir", "logs") as terminal:
        terminal.expect("[0] 10%")
        step("a")
        terminal.expect("[0] 50%")
        step("b")
        terminal.expect("[1] a line", "[0] 50%")
        step("c")
        terminal.expect("[1] a line", "[0] 100%")
        step("d")
        assert terminal.finish() == 0
        assert sorted(terminal.lines()) == ["[0] 100%", "[1] a line", "[1] the end"]
    assert Path("logs/rank-0.stdout.log").read_bytes() == b"\r10%\r50%\r100%\n"


NESTED = """
    from tqdm import tqdm
    bar = lambda count, name, **more: tqdm(range(count), name, bar_format="{desc} {n}/{total}", mininterval=0, **more)
    for epoch in bar(3, "epoch"):
        for batch in bar(4, "batch", leave=False):
            if (epoch, batch) == (1, 2): await_file("go")
"""


def test_nested_tqdm_bars_are_live_and_leave_their_final_state():
    with running(script(NESTED), "-n", 2) as terminal:
        terminal.expect("[0] epoch 1/3", "[0] batch 2/4", "[1] epoch 1/3", "[1] batch 2/4")
        step("go")
        terminal.finish()
        assert sorted(terminal.lines()) == ["[0] epoch 3/3", "[1] epoch 3/3"]


def test_nested_tqdm_bars_are_thinned_out_in_a_file():
    step("go")
    lines = command("run", *script(NESTED)).stderr.splitlines()
    assert lines[0] == "[0] epoch 0/3"
    assert lines[-1] == "[0] epoch 3/3"
    assert len(lines) <= 5


def test_live_rows_stay_within_the_screen():
    program = py("out('\\r' + '好' * 40); await_file('go')")
    with running(program, "-n", 12, columns=30, lines=10) as terminal:
        terminal.expect(*(f"[{rank}] " + "好" * 12 for rank in range(4)), "... and 8 more")
        step("go")
        terminal.finish()
        assert "".join(terminal.lines()).count("好") == 12 * 40


@pytest.mark.parametrize(
    "attack",
    ["\\x1b[5A\\x1b[2K", "\\x1b[2J\\x1b[H", "\\x1bc", "\\x1bM\\x1bM", "\\x1b[?1049h\\x1b[1;2r\\x1b(0", "\\b" * 9],
)
def test_no_rank_can_erase_anothers_output(attack):
    program = py(f"out('kept\\n') if RANK == 0 else (await_file('go'), out('{attack}mine\\n'))")
    with running(program, "-n", 2) as terminal:
        terminal.expect("[0] kept")
        step("go")
        terminal.finish()
        assert terminal.lines() == ["[0] kept", "[1] mine"]


def test_a_ranks_colour_carries_across_its_lines_and_tints_no_other():
    program = py("""
        if RANK == 0: out('\\x1b[3'); time.sleep(0.05); out('1mred\\n'); await_file('b'); out('too\\n')
        else: await_file('a'); out('not\\n')
    """)
    with running(program, "-n", 2) as terminal:
        terminal.expect("[0] red")
        step("a")
        terminal.expect("[0] red", "[1] not")
        step("b")
        terminal.finish()
        assert terminal.lines() == ["[0] red", "[1] not", "[0] too"]
        assert terminal.colours(0) == terminal.colours(2) == ["cyan"] * 4 + ["red"] * 3
        assert terminal.colours(1) == ["brown"] * 4 + ["default"] * 3
        assert terminal.screen.cursor.attrs.fg == "default"


@pytest.mark.parametrize(
    ("flags", "env", "colour"),
    [
        (["--color", "never"], {}, "default"),
        ([], {"NO_COLOR": "1"}, "default"),
        ([], {"TERM": "dumb"}, "default"),
        (["--color", "always"], {"NO_COLOR": "1"}, "cyan"),
    ],
)
def test_colour_can_be_refused_or_forced(flags, env, colour):
    with running(py("out('a\\n')"), *flags, **env) as terminal:
        terminal.finish()
        assert terminal.lines() == ["[0] a"]
        assert terminal.colours(0)[0] == colour


def test_a_prompt_shows_before_the_answer_and_a_debugger_can_be_driven():
    with running(script("secret = input('go? '); breakpoint()\nprint('bye')"), "--stdin", 0) as terminal:
        terminal.expect("[0] go?")
        terminal.type("yes\n")
        terminal.await_text("[0] (Pdb)")
        terminal.type("p secret\n")
        terminal.await_text("[0] (Pdb) p secret\n[0] 'yes'\n[0] (Pdb)")
        terminal.type("c\n")
        assert terminal.finish() == 0
        assert terminal.lines()[0] == "[0] go? yes"
        assert terminal.lines()[-2:] == ["[0] (Pdb) c", "[0] bye"]


def test_two_hidden_ranks_at_breakpoints_take_turns():
    program = script("""
        print('noise')
        if RANK:
            RANK == 2 or await_file('a')
            breakpoint()
        await_file('b')
    """)
    with running(program, "-n", 3, "--ranks", 0, "--stdin", "prompt") as terminal:
        terminal.await_text("[2] (Pdb)")
        terminal.type("p RANK\n")
        terminal.await_text("[2] (Pdb) p RANK\n[2] 2\n[2] (Pdb)")
        step("a")
        terminal.await_text("[1] (Pdb)")
        terminal.type("p RANK\n")
        terminal.await_text("[1] (Pdb) p RANK\n[1] 1\n[1] (Pdb)")
        terminal.type("c\n")
        terminal.await_text('[1] (Pdb) c\nrankpump: input goes to rank 2, which shows "(Pdb)"\n[2] (Pdb)')
        terminal.type("c\n")
        step("b")
        assert terminal.finish() == 0
        assert [line for line in terminal.lines() if "noise" in line] == ["[0] noise"]


def test_an_answer_survives_other_ranks_lines():
    program = py("print('got', input('go? ')) if RANK == 0 else (await_file('a'), out('noise\\n'))")
    with running(program, "-n", 2, "--stdin", 0) as terminal:
        terminal.expect("[0] go?")
        terminal.type("ye")
        terminal.expect("[0] go? ye")
        step("a")
        terminal.expect("[1] noise", "[0] go?")
        terminal.type("s\n")
        terminal.finish()
        assert terminal.lines()[-2:] == ["[0] go? yes", "[0] got yes"]


def test_ctrl_c_ends_a_flood_and_leaves_the_terminal_as_it_was():
    program = py("touch('pid', os.getpid()); out('\\x1b[?25l\\x1b[31m')\nwhile True: out('flood\\n' * 9999)")
    with running(program) as terminal:
        pid, tail = read_pid("pid"), b""
        eventually(terminal.read)
        terminal.type("\x03")
        while terminal.process.poll() is None:
            tail = (tail + terminal.read())[-2000:]
        terminal._stream.feed(tail)
        terminal.lines()
        assert terminal.process.returncode == -signal.SIGINT
        assert is_alive(pid) is False
        assert terminal.screen.cursor.hidden is False
        assert terminal.screen.cursor.attrs.fg == "default"
        assert sys.platform == "darwin" or termios.tcgetattr(terminal.slave) == terminal.settings


def test_folds_filters_and_messages_work_on_a_terminal():
    with running(
        py("out('same\\nhidden\\n'); os._exit(3)"), "--fold", "--exclude", "hid", "--max-restarts", 1
    ) as terminal:
        terminal.finish()
        assert [line for line in terminal.lines() if line.startswith(("[", "rankpump"))] == [
            "[0] same",
            "rankpump: rank 0 failed first: exit code 3",
        ] * 2


def test_a_background_job_is_not_suspended_and_gets_input_in_the_foreground():
    Path("rank.py").write_text(py("out('up\\n'); await_file('go'); out('still up\\n'); print('got', input())")[-1])
    with Terminal(["bash", "--norc", "--noprofile", "-i"], columns=200, PS1="$ ", HISTFILE=os.devnull) as terminal:
        terminal.type(f"stty tostop; {shlex.join(RANKPUMP)} run --stdin 0 {shlex.quote(sys.executable)} rank.py &\n")
        terminal.await_text("[0] up")
        terminal.type("sleep 0.5; echo for the $((1 + 1))nd shell\necho also $((1 + 2))rd\n")
        terminal.await_text("also 3rd")
        step("go")
        terminal.await_text("[0] still up")
        terminal.type("fg\n")
        eventually(lambda: terminal.lines()[-1].endswith("rank.py"), terminal.lines)
        terminal.type("this\n")
        terminal.await_text("[0] got this")
        assert "Stopped" not in "".join(terminal.lines())


@pytest.mark.parametrize("as_on_macos", [False, True])
def test_a_pty_gives_exact_separate_streams_and_then_eof(as_on_macos, monkeypatch):
    monkeypatch.setattr(ptys, "HOLD_SLAVES", as_on_macos or ptys.HOLD_SLAVES)
    with Pump(capture := Capture(), grace=None) as pump:
        pump.spawn(["printf", "hi"], pty=True)
        pump.spawn(
            py("numbered(5000); err(f'{os.isatty(1)} {os.isatty(2)} {min(os.get_terminal_size(2)) > 0}\\n')"), pty=True
        )
        assert pump.wait().complete
    assert capture.stdout(0) == b"hi"
    assert capture.stdout(1) == numbered(5000)
    assert capture.stderr(1) == b"True True True\n"


@pytest.mark.parametrize("launcher", ["command", "library"])
def test_a_pty_has_our_size_less_the_prefix_and_follows_a_resize(launcher):
    rank = py("""
        import signal
        show = lambda *_: out('%dx%d\\n' % tuple(os.get_terminal_size(1)))
        signal.signal(signal.SIGWINCH, show); show(); hang()
    """)
    args = (
        [*RANKPUMP, "run", "--pty", *rank]
        if launcher == "command"
        else script(f"import rankpump; rankpump.run({rank!r}, pty=True)")
    )
    with Terminal(args, columns=100, lines=30) as terminal:
        terminal.expect("[0] 96x30")
        terminal.resize(120, 40)
        terminal.expect("[0] 96x30", "[0] 116x40")
        terminal.process.send_signal(signal.SIGINT)
        terminal.finish()


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("abc\\b\\b\\b\\n", ["[0] abc"]),
        ("spin |\\b/\\b-\\n", ["[0] spin -"]),
        ("a\\x1b[2Cb\\n", ["[0] a  b"]),
        ("db\\r\\x1b[5C[ OK ]\\n", ["[0] db   [ OK ]"]),
        ("\\n\\n\\r0%\\x1b[A\\x1b[A\\n\\n\\r  \\x1b[A\\x1b[Aend\\n", ["[0] end"]),
        ("\\na\\n\\nb\\nc\\n\\n", ["[0]", "[0] a", "[0]", "[0] b", "[0] c", "[0]"]),
    ],
)
def test_text_stays_as_on_a_terminal_of_its_own(printed, shown):
    with running(py(f"out('{printed}')")) as terminal:
        terminal.finish()
        assert terminal.lines() == shown


def test_a_long_question_shows_whole_and_takes_the_answer():
    program = py(
        "err('loading...'); await_file('a'); print('got', input('this will delete every checkpoint, go on? '))"
    )
    with running(program, "--stdin", 0, columns=30) as terminal:
        terminal.expect("[0] loading...")
        step("a")
        terminal.expect("[0] this will delete every", "[0] checkpoint, go on?", "[0] loading...")
        terminal.type("y\n")
        terminal.finish()
        assert {"[0] checkpoint, go on? y", "[0] got y", "[0] loading..."} <= set(terminal.lines())


def test_a_typed_ctrl_c_ends_a_shells_loop_and_a_sent_one_gives_130():
    rank = py("touch('pid', os.getppid()); out('up\\n'); hang()")
    with Terminal(
        ["bash", "-c", 'for n in 1 2; do "$@"; echo status $?; done', "-", *RANKPUMP, "run", *rank]
    ) as terminal:
        terminal.expect("[0] up")
        terminal.type("\x03")
        assert terminal.finish() == -signal.SIGINT
        assert ("status" in "".join(terminal.lines())) is False
    with running(rank) as terminal:
        terminal.expect("[0] up")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == (130 if sys.platform == "linux" else -signal.SIGINT)


RICH = script("""
    from rich.progress import Progress
    with Progress("{task.description} {task.completed}") as progress:
        tasks = [progress.add_task(name) for name in "ABC"]
        for step in range(3):
            [progress.advance(task) for task in tasks]
            progress.console.print(f"step {step}")
            await_file(f"go{step}")
""")


@pytest.mark.parametrize("launcher", ["command", "library"])
def test_richs_display_keeps_its_rows(launcher):
    def of_rank(rank):
        return [line[4:] for line in terminal.lines() if line.startswith(f"[{rank}]")]

    call = script(f"import rankpump; rankpump.run({RICH!r}, 2, pty=True)")
    with Terminal([*RANKPUMP, "run", "-n", "2", "--pty", *RICH] if launcher == "command" else call) as terminal:
        for count in range(1, 4):
            expected = [*(f"step {number}" for number in range(count)), *(f"{name} {count}" for name in "ABC")]
            eventually(lambda: of_rank(0) == of_rank(1) == expected, terminal.lines)  # noqa: B023
            step(f"go{count - 1}")
        assert terminal.finish() == 0
        assert of_rank(0) == expected
        assert of_rank(1) == expected


@pytest.mark.parametrize("flags", [[], ["--prefix", "{time} "], ["--exclude", "hidden"]])
def test_the_command_takes_back_finished_lines_that_a_rank_redraws(flags):
    def texts():
        return [line.partition(" ")[2] for line in terminal.lines() if "hidden" not in line and " " in line]

    program = py("""
        if RANK == 0: out('kept\\nA 0\\nhidden\\nB 0\\n'); await_file('b'); out('\\x1b[3AA 1\\n\\nB 1\\n')
        else: await_file('a'); out('other ' + 'x' * 90 + '\\n')
    """)
    with running(program, "-n", 2, *flags) as terminal:
        eventually(lambda: texts() == ["kept", "A 0", "B 0"], terminal.lines)
        step("a")
        terminal.await_text("other")
        step("b")
        terminal.finish()
        assert [text[:5] for text in texts()] == ["kept", "other", "A 1", "B 1"]
        assert "".join(terminal.lines()).count("x") == 90


def test_a_library_never_erases_what_its_launcher_has_printed():
    rank = py("out('A 0\\n'); await_file('b'); out('\\x1b[AA 1\\n')")
    body = f"with rankpump.Job({rank!r}) as job: job.reconfigure(1); await_file('a'); print('mine'); touch('b')"
    with Terminal(script(f"import rankpump\n{body}")) as terminal:
        terminal.expect("[0] A 0")
        step("a")
        terminal.finish()
        assert terminal.lines() == ["[0] A 0", "mine", "[0] A 1"]


def test_a_terminals_backlog_does_not_hold_up_a_timeout():
    with running(
        ["sh", "-c", "head -c 1000000 /dev/zero | tr '\\0' x; exec sleep 100"],
        "-n",
        20,
        "--timeout",
        1,
        "--log-dir",
        "logs",
    ) as terminal:
        said = bytearray()
        while terminal.process.poll() is None:  # at this pace the 20 MB would take minutes
            said += terminal.read()
            time.sleep(0.05)
    assert terminal.process.returncode == 124
    assert len(said) < 10_000_000
    stored = json.loads(Path("logs/result.json").read_text())
    assert (
        stored["lost"]["Console()"] >= sum(rank["stdout"]["bytes_read"] for rank in stored["ranks"]) - len(said) - 1e5
    )


def test_a_slurm_steps_pseudo_terminal_gets_plain_lines_unless_someone_types_there():
    program, step_variables = py("out('\\r1\\r2\\n')"), {"SLURM_STEP_ID": "0"}
    in_an_editor = {"SLURM_TASK_PID": str(os.getpid())}  # the task is a program that has made this terminal
    for more, is_drawn in (({}, False), ({"SLURM_PTY_PORT": "1"}, True), (in_an_editor, sys.platform == "linux")):
        with running(program, **step_variables, **more) as terminal:
            terminal.process.wait(PATIENCE)
            assert (b"\x1b" in terminal.read()) == is_drawn


@linux_only
def test_a_pty_rank_has_a_terminal_of_its_own_and_its_descendants_outlast_it():
    words = "echo hi >/dev/tty; stty size </dev/tty; cat /dev/tty; (while kill -0 $$; do :; done 2>&-; echo late) &"
    with Pump(capture := Capture(), grace=None) as pump:
        pump.spawn(["sh", "-c", words], pty=True)
    assert capture.stderr(0) == b"hi\n"
    assert capture.stdout(0).split()[2:] == [b"late"]


def test_getpass_still_reads_the_input_of_a_pty_rank():
    done = command("run", "--pty", "--stdin", 0, *py("import getpass; print(getpass.getpass())"), input="secret\n")
    assert done.stdout == "[0] secret\n"


def flooding(before, flood, after):
    """Rank 0 writes the flood into a pipe that has room for it, so that it is read at once. Rank 1 shows a bar."""
    return py(f"""
        import fcntl
        if RANK: out('\\r50%'); await_file('end'); sys.exit()
        fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)
        out({before!r}); await_file('go'); out({flood!r}); await_file('more'); out({after!r}); await_file('end')
    """)


@linux_only
@pytest.mark.parametrize(
    ("before", "odd_line", "shown_as"),
    [("", b"x", "x"), ("\rhalf", "é好".encode(), "é好"), ("", b"a\xffb", "a\ufffdb"), ("", b"abc\rX", "Xbc")],
)
@pytest.mark.long
def test_a_flood_of_lines_shows_as_it_would_line_by_line(before, odd_line, shown_as):
    lines = [f"line {number:035}" for number in range(600)]
    flood = b"\n".join([b"", *map(str.encode, lines[:100]), odd_line, *map(str.encode, lines[100:]), b"open"])
    with running(flooding(before, flood, " and shut\n"), "-n", 2) as terminal:
        terminal.await_text("[1] 50%")
        step("go")
        finished = [f"[0] {line}".rstrip() for line in (before[1:], *lines[:100], shown_as, *lines[100:])]
        terminal.expect(*finished, "[0] open", "[1] 50%")
        step("more")
        terminal.expect(*finished, "[0] open and shut", "[1] 50%")


@linux_only
def test_a_rank_can_redraw_the_end_of_a_flood_and_its_colour_lasts_through_it():
    lines = [f"line {number:035}" for number in range(600)]
    program = flooding("\x1b[31m", "".join(f"{line}\n" for line in lines).encode(), "\x1b[A\x1b[2Knew\n")
    with running(program) as terminal:
        step("go")
        terminal.await_text(lines[-1])
        step("more")
        terminal.expect(*(f"[0] {line}" for line in [*lines[:-1], "new"]))
        assert {row[10].fg for row in terminal.screen.history.top} == {"red"}


def test_a_filter_sees_a_whole_line_without_its_colours():
    program = py("out('DE\\x1b[1mBUG' + 'x' * 3_000_000 + '\\x1b[m\\nshown\\n')")
    with running(program, "--exclude", "DEBUG") as terminal:
        assert terminal.finish() == 0
        assert terminal.lines() == ["[0] shown"]


@pytest.mark.parametrize("way", ["command", "library"])
@pytest.mark.parametrize("run", range(3))
def test_a_flood_of_ctrl_c_ends_the_launcher(way, run):
    """Small writes make the reader take very short pauses. A race decides, so it takes several runs."""
    rank = py("""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN); touch(f'pid{RANK}', os.getpid())
        while True: out('x\\n')
    """)
    library = script(f"import rankpump; rankpump.run({rank!r}, 4)")
    with running(rank, "-n", 4) if way == "command" else Terminal(library) as terminal:
        eventually(lambda: terminal.read() and all(os.path.exists(f"pid{number}") for number in range(4)))
        deadline = time.monotonic() + PATIENCE
        while terminal.process.poll() is None:
            assert time.monotonic() < deadline
            terminal.type("\x03")
            terminal.read()
            time.sleep(0.003)
        assert terminal.process.returncode in (130, -signal.SIGINT)
    eventually(lambda: not any(is_alive(read_pid(f"pid{number}")) for number in range(4)))


def test_a_terminal_whose_writes_block_as_on_macos_gets_every_line():
    launcher = script(f"""
        import types, rankpump
        from rankpump._os import terminals
        terminals.sys = types.SimpleNamespace(platform="darwin")
        rankpump.run({py("numbered(2000, 50)")!r})
    """)
    with Terminal(launcher) as terminal:
        assert terminal.finish() == 0
        assert terminal.lines() == [f"[0] {line}" for line in numbered(2000, 50).decode().splitlines()]
