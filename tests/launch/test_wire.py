"""What a launcher and its relays send each other through srun arrives unchanged."""

import random

from hypothesis import given
from hypothesis import strategies as st

from rankpump._launch.allocation import messages, wire

BYTES = st.lists(st.sampled_from([b"\n", b"\x1e", b"\x1f", b"\x1en", b"\x1erp", b"x" * 331]) | st.binary(max_size=4))
FRAMES = st.lists(
    st.builds(wire.Output, st.integers(0, 9), BYTES.map(b"".join)) | st.builds(messages.Warned, st.text())
)


def encoded(frame):
    return wire.output_frame(*frame) if isinstance(frame, wire.Output) else wire.report_frame(frame)


@given(st.lists(FRAMES, min_size=1, max_size=3), st.integers())
def test_each_nodes_frames_arrive_whole_and_in_order_however_lines_and_reads_mix(sent, seed):
    chance = random.Random(seed)
    lines = [
        [line for frame in frames for line in wire.as_lines(node, encoded(frame)).split(b"\n")[:-1]]
        for node, frames in enumerate(sent)
    ]
    assert all(len(line) < 1023 for own in lines for line in own)
    printed = b"a banner\n"
    while any(lines):
        printed += chance.choice([own for own in lines if own]).pop(0) + b"\n"
    decoder, got = wire.Decoder(), [[] for _ in sent]
    while printed:
        size = chance.randint(1, 1500)
        for node, frame in decoder.push(printed[:size]):
            got[node].append(frame)
        printed = printed[size:]
    assert got == sent
    assert decoder.other_lines == [b"a banner"]


def test_an_escape_may_be_cut_in_two_by_a_lines_end():
    for size in range(980, 1000):
        frame = wire.Output(1, b"x" * size + b"\x1e\x1f\n")
        decoder = wire.Decoder()
        lines = wire.as_lines(7, encoded(frame)).splitlines(keepends=True)
        assert [found for line in lines for found in decoder.push(line)] == [(7, frame)]


def test_orders_keep_text_that_is_not_unicode():
    orders = [messages.Greet("gpu", {"NAME": "\udcff\n"}), messages.Start(), messages.Input(3, "\xff\0")]
    assert wire.decode_orders(wire.encode_orders(orders)) == orders


def test_a_line_that_a_dying_relay_has_left_unended_does_not_harm_the_next_nodes():
    frame = wire.Output(0, b"y\n" * 2000)
    dying, healthy = (wire.as_lines(node, encoded(frame)) for node in range(2))
    for cut in range(1, 1100):
        assert list(wire.Decoder().push(dying[:cut] + healthy)) == [(1, frame)]
