"""Folding, grouping and colour, where the console is no terminal."""

import functools
import io
import os
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpump import Console, LogDir, Pump, SinkError, run
from rankpump._console.arrange import Folded, Speaker
from rankpump._engine import choice
from rankpump._util import ranges
from support import (
    RANKPUMP,
    ROOMY,
    await_files,
    both_engines,
    eventually,
    lines_by_rank,
    linux_only,
    numbered,
    peak_mib,
    py,
    send_in_reads,
    started,
)


def at_once(console, outputs, *more):
    """Each rank's output is in its pipe before any is read."""
    pipes = [os.pipe() for _ in outputs]
    for (_, write_end), output in zip(pipes, outputs, strict=True):
        os.write(write_end, output.encode())
        os.close(write_end)
    with Pump(console, *more) as pump:
        for read_end, _ in pipes:
            pump.add_pipes(read_end)


@both_engines
def test_only_identical_lines_fold_and_logs_stay_exact(clock):
    clock.set_rate(0.01)  # so that lines wait to fold, however slow the machine
    outputs = [f"I am {rank}\nloaded\nloss {'9e30' if rank == 2 else 0.5}\ndone\n" for rank in range(5)]
    at_once(Console(stdout=(shown := io.StringIO()), fold=True), outputs, LogDir("logs"))
    lines = shown.getvalue().splitlines()
    assert sorted(lines[:5]) == [f"[{rank}] I am {rank}" for rank in range(5)]
    assert lines[5] == "[0-4] loaded"
    assert set(lines[6:8]) == {"[0-1,3-4] loss 0.5", "[2] loss 9e30"}
    assert lines[8:] == ["[0-4] done"]
    assert Path("logs/rank-2.stdout.log").read_text() == outputs[2]


@both_engines
def test_a_line_does_not_wait_for_ranks_that_never_print_it():
    with Pump(Console(stdout=(shown := io.StringIO()), fold=True)) as pump:
        for code in ("out('alone\\n')", "pass"):
            pump.spawn(py(code + "; await_file('go')"))
        eventually(lambda: shown.getvalue() == "[0] alone\n")
        Path("go").touch()


@pytest.fixture
def new_folds(engines, clock):
    """That of each engine."""
    clock.set_rate(0.01)  # so that lines wait to fold, however slow the machine
    started_engines = [choice.start(name, 100) for name in engines]
    yield [engine.new_fold for engine in started_engines]
    for engine in started_engines:
        engine.close()


@pytest.mark.parametrize("seed", range(40))
def test_unfolding_gives_each_rank_its_lines_in_order(seed, new_folds):
    rng, shown, others, said = random.Random(seed), [], [], {rank: [] for rank in range(5)}
    folds = [
        Folded(lambda text, own=own: own.extend(text.splitlines()), new(), lambda _: 5 * (seed % 2))
        for own, new in zip([shown, others], new_folds, strict=False)
    ]
    for _ in range(300):
        rank, text = rng.randrange(5), str(rng.randrange(rng.choice([3, 60])))
        said[rank].append(text)
        for fold in folds:
            fold.add(Speaker(rank, "stdout", 0, (f"[{rank}] ",)), text, 0)
    for fold in folds:
        fold.release(everything=True)
    assert others == shown or not folds[1:]
    unfolded = {rank: [] for rank in range(5)}
    for ranks, text in (line[1:].split("] ") for line in shown):
        for rank in ranges.expand(ranks):
            unfolded[int(rank)].append(text)
    assert unfolded == said
    assert fold.held() == 0
    assert len(shown) < 300


@both_engines
def test_a_group_shows_when_its_rank_ends():
    shown = io.StringIO()
    with Pump(Console(stdout=shown, stderr=shown, group=True)) as pump:
        pump.spawn(py("out('a\\n'); touch('said'); await_file('go'); err('b\\n')"))
        await_files("said")
        pump.spawn(py("out('c\\nd')"))
        eventually(lambda: shown.getvalue() == "[1] c\n[1] d\n")
        Path("go").touch()
    assert shown.getvalue() == "[1] c\n[1] d\n[0] a\n[0] b\n"


@both_engines
@linux_only
@pytest.mark.long
def test_large_groups_take_little_memory():
    count = 70_000 * ROOMY
    program = py(f"numbered({count}, 1000); touch(f'said{{RANK}}'); await_file('go')")
    with started([*RANKPUMP, "run", "-n", "2", "--group", "--overflow", "block", *program]) as launcher:
        await_files("said0", "said1")
        Path("go").touch()
        first = [(line[1], int(line[4:])) for line, _ in zip(launcher.stdout, range(2 * count - 10_000), strict=False)]
        assert peak_mib(launcher.pid) < 110 * ROOMY
        launcher.stdout.read()
    one, other = first[0][0], first[-1][0]
    assert first == [(one, n) for n in range(count)] + [(other, n) for n in range(count - 10_000)]


@both_engines
def test_a_group_with_no_room_on_disk_shows_early_and_whole():
    run(py("numbered(20_000, 1000)"), sinks=[Console("", shown := io.BytesIO(), group=True, spill_limit=0)])
    assert list(map(int, shown.getvalue().split())) == list(range(20_000))


@both_engines
def test_forced_colour_carries_across_lines_and_tints_no_prefix():
    with Pump(Console(stdout=(shown := io.StringIO()), color="always")) as pump:
        send_in_reads(pump, [b"\x1b[1;38;5;9ma\n", b"b\x1b[22m\nc\x1b[m\nd\n"])
    prefix = "\x1b[36m[0] \x1b[0m"
    assert shown.getvalue().replace(prefix, "|").replace("\x1b", "^").splitlines() == [
        "|^[1;38;5;9ma^[0m",
        "|^[1;38;5;9mb^[22m^[0m",
        "|^[38;5;9mc^[m^[0m",
        "|d",
    ]


@both_engines
def test_a_pipe_gets_no_colour_of_ours():
    assert subprocess.check_output([*RANKPUMP, "run", *py("out('\\x1b[31mred\\n')")]).rstrip() == b"[0] \x1b[31mred"


CODES = st.sampled_from(["", "0", "1", "22", "31", "39", "4:3", "38;5;9", "48;2;1;2;3", "38", "38;5", "007", "9" * 70])
SEQUENCES = st.lists(CODES, max_size=3).map(lambda codes: f"\x1b[{';'.join(codes)}m".encode())
PIECES = SEQUENCES | st.sampled_from([b"\n", b"\n", b"a", "é".encode(), b"\xff", b"\x1b", b"\x1b[", b"\x1b[2K", b"m"])


@settings(max_examples=60)
@given(chunks=st.lists(st.lists(PIECES, min_size=1, max_size=12).map(b"".join), max_size=4))
@pytest.mark.parametrize("arrangement", [{}, {"fold": True}, {"group": True}], ids=str)
@pytest.mark.long
def test_an_engine_colours_a_file_as_python_colours_an_object(engines, arrangement, chunks):
    for engine in engines:
        with open("file", "w+", encoding="utf-8") as file:
            held = io.StringIO()
            consoles = (Console(stdout=place, color="always", **arrangement) for place in (file, held))
            with Pump(*consoles, engine=engine) as pump:
                send_in_reads(pump, chunks)
            file.seek(0)
            assert file.read() == held.getvalue()


@both_engines
def test_floods_of_the_same_lines_fold_at_different_paces(clock):
    clock.set_rate(0.01)  # so that lines wait to fold, however slow the machine
    program = py("""
        if RANK: await_file(f'said{RANK - 1}')
        numbered(20_000); touch(f'said{RANK}')
    """)
    with open("file", "w", encoding="utf-8", newline="") as file:
        run(program, 3, sinks=[Console(stdout=file, fold=True)])
    assert Path("file").read_bytes().splitlines() == [b"[0-2] " + line for line in numbered(20_000).splitlines()]


@both_engines
def test_a_fold_that_is_full_shows_its_oldest_lines_early_and_loses_none(clock):
    clock.set_rate(0.01)  # so that lines wait to fold, however slow the machine
    program = py("await_file('go') if RANK else numbered(110_000, 8)")
    with open("file", "w", encoding="utf-8") as file, Pump(Console(stdout=file, fold=True)) as pump:
        pump.spawn(program, env={"RANK": "0"})
        pump.spawn(program, env={"RANK": "1"})
        eventually(lambda: os.path.getsize("file"))
        Path("go").touch()
    assert lines_by_rank(Path("file").read_bytes()) == {0: numbered(110_000, 8).splitlines()}


def test_a_flood_before_a_shared_line_is_released_in_small_parts(new_folds):
    for new_fold in new_folds:
        fold = new_fold()
        fold.add(0, False, b"[0] ", b"done", 1, 2)
        fold.add(1, False, b"[1] ", b"%s\n" % (b"x" * 100) * 50_000 + b"done", 1, 2)
        parts = list(iter(functools.partial(fold.release, 0, 0, 2), b""))
        assert max(map(len, parts)) < 1 << 20
        assert b"".join(parts) == b"[1] %s\n" % (b"x" * 100) * 50_000 + b"[0-1] done\n"


@both_engines
@pytest.mark.parametrize("arrangement", [{}, {"group": True}, {"group": True, "color": "always"}], ids=str)
def test_a_loss_counts_no_prefix_and_no_colour_of_ours(arrangement):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "w", encoding="utf-8") as pipe:
        console = Console("[a long prefix {rank}] ", pipe, **arrangement)
        with pytest.raises(SinkError) as raised:
            run(py("numbered(100, 10)"), sinks=[console])
    assert raised.value.result.lost == {console: 1000}
