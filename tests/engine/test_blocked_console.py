"""What counts as lost when a console can only be written by calls that block: a socket, or any pipe on macOS."""

import os
import socket
from types import SimpleNamespace

import pytest

from rankpump import Console, Pump
from rankpump._os import terminals
from support import PATIENCE, both_engines, numbered, py, unix_only

pytestmark = [both_engines, unix_only("sockets that are files")]

LARGEST_WRITE = 16 << 10


def small_sockets():
    ends = socket.socketpair()
    ends[1].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 << 10)
    return [end.detach() for end in ends]


@pytest.mark.parametrize("make_ends", [os.pipe, small_sockets])
def test_what_a_stuck_reader_has_got_is_not_lost(make_ends, monkeypatch):
    monkeypatch.setattr(terminals, "sys", SimpleNamespace(platform="darwin"))
    read_end, write_end = make_ends()
    with open("data", "wb") as file:
        file.write(data := numbered(10_000))
    with open(read_end, "rb") as reader:
        with open(write_end, "wb") as writer:
            pump = Pump(console := Console("", writer, streams="stdout"))
        (rank := pump.follow("data")).finish()
        rank.wait(PATIENCE)
        received = reader.read(100_000)
        pump.close(0.5)
        lost = pump.snapshot().lost[console]
        received += reader.read()  # this lets the write that was stuck end
    assert data.startswith(received)
    assert len(data) - len(received) <= lost <= len(data) - len(received) + LARGEST_WRITE


@pytest.mark.parametrize("width", [100, 50_000])
def test_small_writes_deliver_everything(width):
    read_end, write_end = small_sockets()
    with open(read_end, "rb") as reader, open(write_end, "wb") as writer, Pump(Console("", writer)) as pump:
        pump.spawn(py(f"numbered({1_000_000 // width}, {width})"))
        assert reader.read(1_000_000) == numbered(1_000_000 // width, width)
