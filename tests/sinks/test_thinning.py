"""Where nothing can be redrawn, a bar's redraws go and all other text stays."""

import io
import logging
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpump import Console, Logging, Pump
from support import both_engines, command, eventually, py, script, send_in_reads


def thinned(text, caplog, **options):
    """The lines of a console, and those of `Logging`. A frame has just been shown, so no other is due for its time."""
    held = io.StringIO()
    with open("shown", "w", encoding="utf-8") as file:
        with Pump(Console("", file), Console("", held), Logging(level=logging.ERROR), **options) as pump:
            send_in_reads(pump, [b"go\r-\n", text.encode()])
    assert Path("shown").read_text("utf-8") == held.getvalue()
    return held.getvalue().splitlines()[2:], caplog.messages[2:]


@both_engines
@pytest.mark.parametrize(
    "texts",
    [
        ["label cat", " has 12 samples"],
        ["42", " is the answer"],
        ["3 cats", "3 dogs", "3 cows"],
        ["加载数据", "开始训练"],
        ["[12:00:01,250 cat] up", "[12:00:01,250 dog] up"],
        ["loading", "loading failed"],
        ["loading the data", "  0%|   | 0/9 [00:00<?, ?it/s]"],
        ["\x1b[31mwarning\x1b[0m", "\x1b[Kdone"],
    ],
    ids=ascii,
)
@pytest.mark.parametrize("ending", ["\n", "\r", ""], ids=repr)
def test_text_that_other_letters_replace_is_shown(texts, ending, caplog):
    assert thinned("\r".join(texts) + ending, caplog) == (texts, texts)


@both_engines
@pytest.mark.parametrize(
    "frames",
    [
        [
            "  0%|   | 0/9 [00:00<?, ?it/s]",
            " 50%|█▌ | 4/9 [00:09<00:09, 2.1s/it, file=cat]",
            "100%|███| 9/9 [00:09<00:00]",
        ],
        ["0.00B [00:00, ?B/s]", "512kB [00:01, 512kB/s]", "1.20GB [1:00:02, 1.1MB/s]"],
        ["1/9 ━━━ 0s 900ms/step - loss: 0.5", "9/9 ━━━ 9s 1s/step - loss: 1.2e-05"],
        ["⠋ waiting", "⠙ waiting.", "🌑 waiting..", "\x1b[1;32m/\x1b[0m waiting"],
    ],
    ids=["tqdm", "tqdm without a total", "keras", "spinners"],
)
def test_redraws_with_the_same_letters_are_thinned(frames, caplog):
    assert thinned("\r".join(frames) + "\n", caplog) == (frames[-1:], frames[-1:])


@both_engines
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("working\r       \rdone\n", ["working", "done"]),
        ("step 1\rstep 2\r      \rdone\n", ["done"]),
        ("step 1\rstep 2\r\x1b[2K\rdone\n", ["done"]),
        ("step 1\rstep 2\r\x1b[?25h\rdone\n", ["step 2", "done"]),
        ("step 1\rstep 2\rdone\n", ["step 2", "done"]),
        ("1 [00:01, 1it/s]\r2 [00:02, 1it/s]note\n", ["2 [00:02, 1it/s]note"]),
        ("\x1b[A\x1b[A\x1b[A\rstep 1\nstep 2\nstep 3\n", ["step 1", "step 2", "step 3"]),
        ("\rin 1\x1b[A\x1b[A\n\n\rin 2\x1b[A\x1b[A\n\n\rin 3\n", ["in 3"]),
    ],
    ids=ascii,
)
def test_only_a_redraw_is_lost_to_a_wipe_or_a_move(text, expected, caplog):
    assert thinned(text, caplog) == (expected, expected)


@both_engines
def test_the_end_of_a_long_frame_is_not_thinned(caplog):
    shown, logged = thinned("12345\r6\n", caplog, max_line=4)
    assert shown == ["12345", "6"]
    assert logged == ["1234", "5", "6"]


@both_engines
def test_a_message_above_nested_bars_does_not_wait_for_more_output():
    read_end, write_end = os.pipe()
    with Pump(Console("", shown := io.StringIO())) as pump, open(write_end, "wb", buffering=0) as rank:
        pump.add_pipes(read_end)
        rank.write(b"\rinner 1\x1b[A\rfatal: no disk\n")
        eventually(lambda: "fatal: no disk\n" in shown.getvalue())


@both_engines
def test_the_command_shows_a_label_that_ends_in_a_return():
    program = py("[print(f'label {name}\\r has 12 samples') for name in ('cat', 'dog')]")
    expected = ["label cat", " has 12 samples", "label dog", " has 12 samples"]
    assert command("run", "--prefix", "", *program).stdout.splitlines() == expected


@both_engines
@pytest.mark.parametrize("options", ["", "unit='B', unit_scale=True", "ascii=True, colour='green'", "leave=False"])
def test_a_real_bar_is_thinned_and_the_messages_around_it_stay(options):
    program = script(f"""
        from tqdm import tqdm
        err('loading the data\\r')
        for step in (bar := tqdm(range(2000), 'train', mininterval=0, miniters=1, {options})):
            bar.set_postfix(file=['cat', 'dog'][step % 2])
            if step % 100 == 50: tqdm.write(f'note {{step}}', sys.stderr)
    """)
    lines = command("run", "--prefix", "", *program).stderr.splitlines()
    bars = [line for line in lines if line.startswith("train")]
    assert [line for line in lines if line not in bars] == [
        "loading the data",
        *(f"note {n}" for n in range(50, 2000, 100)),
    ]
    assert len(bars) < 15  # a slow machine may add one every 5 s
    assert "leave" in options or "100%" in bars[-1]


@both_engines
def test_three_real_nested_bars_are_thinned():
    program = script("""
        from tqdm import tqdm
        bar = lambda name, **more: tqdm(range(12), name, mininterval=0, miniters=1, **more)
        for _ in bar("epoch"):
            for _ in bar("shard", leave=False):
                for _ in bar("batch", leave=False): pass
        err("done\\n")
    """)
    lines = [line for line in command("run", "--prefix", "", *program).stderr.splitlines() if line]
    assert len(lines) < 20
    assert lines[-2].startswith("epoch: 100%")
    assert lines[-1] == "done"


PIECES = st.sampled_from(
    ["\r", "\r", "\n", "\x1b[A", "\x1b[K", " ", "cat", "dog", "1", "?", "/", "[0:1<", "[:, ", "[", "]", "█", "é", "🌑"]
)


@settings(max_examples=200)
@given(text=st.lists(PIECES, min_size=1, max_size=30).map("".join), max_line=st.sampled_from([12, 1000]))
@pytest.mark.long
def test_both_engines_thin_alike(engines, text, max_line):
    # As in a real bar, a line that moves up begins with a CR: the engines do not search plain lines for moves.
    data, shown = re.sub("\n(?=[^\r\n]*\x1b\\[A)", "\n\r", text).encode(), set()
    for engine in engines:
        with Pump(Console("", file := io.BytesIO()), engine=engine, max_line=max_line) as pump:
            send_in_reads(pump, [data])
        shown.add(file.getvalue())
    assert len(shown) == 1
