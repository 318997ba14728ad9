"""Random mixes of ranks, sinks and calls. SOAK_SECONDS makes it go on with new seeds; SOAK_SEED repeats one."""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, Error, Lines, LogDir, Pump, SinkError
from support import PATIENCE, WINDOWS, Background, both_engines, py

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))

RANK = """
    import random, subprocess
    seed, size, ending = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    rng = random.Random(seed)
    data, largest, at = rng.randbytes(size), rng.choice([50, 5000, 500_000] if size < 1e5 else [500_000]), 0
    while at < size:
        step = rng.randint(1, largest)
        out(data[at:at + step]); at += step
    if ending == "hold": subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(0.5)"], stdout=1)
    if ending == "kill": os.kill(os.getpid(), 9)
    if ending == "wait": time.sleep(0.3)
    os._exit(seed % 3)
"""


class Receiver:
    def __init__(self, rng):
        self.data = defaultdict(bytearray)
        self._delay = rng.choice([0, 0, 0.001, 0.01])
        self._stall = rng.choice([0, 0.4])
        self._calls_left = rng.choice([-1, -1, rng.randint(0, 50)])

    def __call__(self, chunk):
        if self._calls_left == 0:
            raise RuntimeError("failing on purpose")
        self._calls_left -= 1
        self.data[chunk.rank] += chunk.data
        time.sleep(self._delay + self._stall)
        self._stall = 0


def meddle(pump, ranks, rng):
    for _ in range(rng.randint(0, 3)):
        time.sleep(rng.random() * 0.3)  # the moment is part of the random input
        calls = [pump.snapshot, lambda: pump.wait(0.05), lambda: pump.broadcast(b"x" * 99_999)]
        calls += [lambda: pump.stop(0.1), lambda: rng.choice(ranks).stop(0), lambda: pump.close(rng.choice([0, 5]))]
        with contextlib.suppress(TimeoutError, Error):
            rng.choices(calls, [4, 4, 2, 1, 1, 1])[0]()


def one_round(seed):
    rng = random.Random(seed)

    def policy():
        overflow, spill_limit = rng.choice(["spill", "block", "drop"]), rng.choice([1 << 20, 1 << 30])
        return {"spill_limit": spill_limit} if overflow == "spill" else {"overflow": overflow}

    receivers = {Callback(receiver, raw=True, **policy()): receiver for receiver in (Receiver(rng), Receiver(rng))}
    read_end, write_end = os.pipe()
    capture, logs, stall = Capture(), LogDir(f"logs{seed}", **policy()), rng.choice([0, 0.5])
    with open(read_end, "rb") as reader, open(write_end, "wb") as writer:
        console = Console(stdout=writer, raw=True, streams="stdout", **policy())
        shown = Background(lambda: time.sleep(stall) or reader.read())
        pump = Pump(*receivers, capture, logs, console, Lines(**policy()), grace=rng.choice([0, 0.1]))
        plans = [
            (rng.randrange(1000), rng.choice([0, 999, 99_999, 6_000_000]), rng.choice(["exit", "hold", "kill", "wait"]))
            for _ in range(rng.randint(1, 5))
        ]
        options = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        ranks = [pump.spawn([*py(RANK), *map(str, plan)], **options) for plan in plans]
        meddlers = [Background(lambda own=random.Random(rng.random()): meddle(pump, ranks, own)) for _ in range(3)]  # noqa: B008
        with contextlib.suppress(SinkError):
            pump.wait(PATIENCE)
        for meddler in meddlers:
            meddler.result()
        pump.close()
        writer.close()
        shown = shown.result()
    for rank in ranks:
        rank.process.wait(PATIENCE)

    result = pump.snapshot()
    total = sum(rank.stdout.bytes_read for rank in result)
    for rank, (rank_seed, size, _) in zip(result, plans, strict=True):
        written = random.Random(rank_seed).randbytes(size)
        assert capture.stdout(rank.rank) == written[: rank.stdout.bytes_read]
        assert rank.stdout.bytes_read == size or rank.stopped or rank.stdout.reason == "closed"
    logged = {rank.rank: Path(f"logs{seed}/rank-{rank.rank}.stdout.log").read_bytes() for rank in result}
    for sink, delivered in [(logs, logged), *((sink, receiver.data) for sink, receiver in receivers.items())]:
        assert sum(map(len, delivered.values())) + result.lost.get(sink, 0) == total, sink
        assert sink in result.lost or all(delivered[rank.rank] == capture.stdout(rank.rank) for rank in result)
    # Elsewhere a write that is stuck at the close counts as lost, and may yet get through.
    if sys.platform == "linux" and b"rankpump: the console fell" not in shown:
        assert len(shown) + result.lost.get(console, 0) == total
    shutil.rmtree(f"logs{seed}", ignore_errors=WINDOWS)


@both_engines
@pytest.mark.timeout(SECONDS + 300)
def test_every_byte_read_is_delivered_or_reported_lost():
    end, first = time.monotonic() + SECONDS, int(os.environ.get("SOAK_SEED", 0))
    for seed in itertools.count(first):
        print("seed", seed)
        one_round(seed)
        if seed >= first + 7 and time.monotonic() >= end:
            break
