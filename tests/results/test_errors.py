"""`RankResult.error`: which of the text that a rank printed is its error."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import rank, result, stopped
from samples import ABORTED, SHAPES, caught, dump, terminate, traceback

from rankpump._diagnosis.stacks import from_output
from support import PATIENCE, WINDOWS

CHATTER = "".join(f"uploading part {part}\n" for part in range(200))
WHOLE = {
    "traceback": (traceback(SHAPES), 1),
    "several lines": (traceback("ValueError: two keys are missing:\n\tlayer1.bias\n\tlayer2.bias"), 1),
    "dump": (dump("Segmentation fault"), ABORTED),
    "terminate": (terminate("std::out_of_range", "vector::at: 9 >= 3"), ABORTED),
    "terminate, then the dump of its abort": (terminate("std::bad_alloc", "std::bad_alloc") + "\n" + dump(), ABORTED),
    "Apple's terminate": ("libc++abi: terminating due to uncaught exception of type std::runtime_error: no\n", ABORTED),
    "panic": (samples.RUST_PANIC, 101),
    "old panic": ("thread 'main' panicked at 'no shard', src/main.rs:8:5\n", 101),
    "julia": (samples.julia("DomainError with -1.0"), 1),
}


def error_of(*args, **options):
    return result(rank(*args, **options))[0].error


@pytest.mark.parametrize("after", ["", CHATTER], ids=["last", "200 lines follow"])
@pytest.mark.parametrize("before", ["", "step 1\nstep 2\n", "\r 10%|#    | 1/10\r 20%|##   | 2/10\n"])
@pytest.mark.parametrize("kind", WHOLE)
def test_an_error_is_found_whole_and_alone(kind, before, after):
    text, code = WHOLE[kind]
    assert error_of(before + text + after, code) == text.rstrip("\n")


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("RuntimeError", "\x1b[1;35mRuntimeError\x1b[0m"),
        lambda text: " 20%|##   | 2/10" + text,
        lambda text: textwrap.indent(text, "[rank12]: "),
        lambda text: textwrap.indent(text, "2026-01-01 03:00:00 worker| "),
    ],
    ids=["CRLF", "colour", "after an unfinished bar", "torch's prefix", "a logger's prefix"],
)
def test_a_traceback_is_the_same_however_it_is_dressed(dress):
    assert error_of(dress(traceback(SHAPES))) == traceback(SHAPES).rstrip()


@pytest.mark.parametrize(
    "program",
    [
        "try: 1 / 0\nexcept Exception as error: raise KeyError('outer') from error",
        "try: 1 / 0\nfinally: {}['in the clean-up']",
        "def deeper(): deeper()\ndeeper()",
        "assert 1 == 2",
        "class Own(Exception): pass\nraise Own('first line\\nsecond line')",
        "def broken(:",
        "import not_installed",
        "raise ValueError('Traceback (most recent call last) is in my source')",
        "raise OSError('Traceback (most recent call last):\\n  File \"far.py\", line 1, in serve\\nKeyError: 1')",
        "raise RuntimeError('a thread panicked at src/lib.rs:1:1')",
        *["raise ExceptionGroup('two', [KeyError(1), ValueError(2)])"] * (sys.version_info >= (3, 11)),
    ],
)
def test_what_python_really_prints_is_the_error(program):
    Path("train.py").write_text(program)
    printed = subprocess.run([sys.executable, "-S", "train.py"], capture_output=True, text=True, timeout=PATIENCE)
    assert error_of("step 1\n" + printed.stderr) == "\n".join(map(str.rstrip, printed.stderr.splitlines()))


def test_a_fatal_traceback_wins_over_one_from_the_way_out():
    ignored = caught("OSError: already closed").replace("ERROR:root:the step failed", "Exception ignored in: <close>")
    assert error_of(traceback(SHAPES) + ignored).endswith(SHAPES)


def test_a_traceback_that_was_caught_long_ago_is_not_why_the_rank_died():
    logged = caught("TimeoutError: the store is slow")
    assert error_of(logged + CHATTER) is None
    assert error_of(logged, quiet=3600) is None
    assert error_of(logged, ABORTED) is None
    assert WINDOWS or error_of(logged, -9) is None
    assert error_of(logged + CHATTER + traceback(SHAPES)) == traceback(SHAPES).rstrip()


def test_an_old_traceback_is_mentioned_but_is_no_error():
    failed = result(rank(traceback(SHAPES), old=len(traceback(SHAPES))))
    assert failed[0].error is None
    assert f"which may not be why: {SHAPES}" in failed.report()


def test_a_traceback_that_was_caught_just_before_the_exit_is_shown_as_such():
    failed = result(rank(caught("TimeoutError: the store is slow"), code=2))
    assert failed[0].error.endswith("TimeoutError: the store is slow")
    assert "it seems to have caught this error" in failed.report()


def test_a_rank_that_succeeded_or_caught_its_error_and_was_stopped_has_none():
    ranks = result(rank(traceback(SHAPES), code=0), stopped(caught("KeyError: 1")), rank(dump(), running=True))
    assert [one.error for one in ranks] == [None] * 3


def test_a_victim_that_is_stopped_in_the_middle_of_its_traceback_has_no_error():
    text = traceback(samples.PEER_CLOSED)
    assert [end for end in range(len(text)) if result(stopped(text[:end]))[0].error] == []


def test_past_40_frames_the_middle_goes_from_the_report_and_no_line_is_cut():
    frames = "".join(f'  File "deep.py", line {n}, in level{n}\n    level{n + 1}()\n' for n in range(100))
    failed = result(rank(text := traceback(frames + (message := "ValueError: " + "x" * 3000))))
    assert failed[0].error == text.rstrip()
    report = failed.report()
    assert report.count('File "') == 40
    assert "... 62 more frames ..." in report
    assert message in report
    assert all(words in report for words in ("in <module>", "in level99"))


PIECES = [
    *(line for text, _ in WHOLE.values() for line in text.splitlines(keepends=True)),
    *(samples.NCCL_TIMEOUT + samples.JULIA_ON_SIGTERM + samples.MPI_ABORT).splitlines(keepends=True),
    *("During handling of the above exception, another exception occurred:\n", "Original ", "  + Exception Group "),
    *("[rank1]: ", "\n", "\r", "    ", "  | ", "╭", '  File "', "SyntaxError: no", "ERROR: ", samples.PEER_CLOSED),
    *(
        "\x1b[2J",
        "\x1b]0;title\x07",
        "\x1b]52;c;",
        "\x1bP",
        "\x1bc",
        "\x1b",
        "\x9b2J",
        "\x9d0;",
        "\x08",
        "\x00",
        "\x0e",
    ),
]
ANY_BYTES = st.lists(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=8), max_size=30).map(b"".join)


@settings(max_examples=250)
@given(ANY_BYTES, ANY_BYTES, st.sampled_from([1, 2, 101, ABORTED]), st.integers(0, 300))
@pytest.mark.long
def test_any_bytes_give_a_report_with_no_control_character(first, second, code, old):
    failed = result(rank(first, code, old=old), rank(second, code), stopped(second, stack=from_output(first)))
    text = "".join([failed.report(), *(f"{one.error}{one.stack}" for one in failed)])
    assert [char for char in text if (char < " " or "\x7f" <= char <= "\x9f") and char not in "\n\t"] == []


def seconds_to_report(data):
    began = time.process_time()
    result(rank(data), stopped(data)).report()
    return time.process_time() - began


@settings(max_examples=25)
@given(ANY_BYTES, ANY_BYTES.filter(len), st.booleans())
@pytest.mark.long
def test_time_grows_no_faster_than_the_text(start, repeated, as_one_line):
    """A rank's text is 256 KiB at most. That takes well under a second; quadratic work would take minutes."""
    repeated = repeated.replace(b"\n", b" ").replace(b"\r", b" ") if as_one_line else repeated
    assert seconds_to_report(start + repeated * ((256 << 10) // len(repeated))) < 5


ACCESS_VIOLATION = 0xC0000005


def windows_dump(what):
    return dump(what).replace("Fatal Python error", "Windows fatal exception")


@pytest.mark.parametrize("ending", [{"code": 1}, {"code": 2}, {"code": 1, "stopped": True}], ids=str)
def test_a_windows_exception_without_a_crash_was_handled(ending):
    handled = windows_dump("code 0x8001010d")
    assert error_of(handled, **ending) is None
    assert from_output(handled.encode()) is None


def test_a_windows_exception_that_was_handled_does_not_hide_the_real_error():
    handled, crash = windows_dump("code 0x8001010d"), windows_dump("access violation")
    assert error_of(caught(SHAPES) + handled).endswith(SHAPES)
    assert error_of(handled + crash + CHATTER, ACCESS_VIOLATION) == crash.rstrip()
    assert "caught" not in result(rank(crash, ACCESS_VIOLATION)).report()
