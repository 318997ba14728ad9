"""A small real job for `rankpump run`: the ranks fit a line together, and add up their gradients over TCP."""

import os
import random
import sys
import time
from multiprocessing.connection import Client, Listener

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def connect():
    if rank == 0:
        with Listener(master, backlog=size) as listener:
            return [listener.accept() for _ in range(size - 1)]
    while True:
        try:
            return [Client(master)]
        except ConnectionRefusedError:
            time.sleep(0.02)


def average(value):
    if rank > 0:
        peers[0].send(value)
        return peers[0].recv()
    mean = (value + sum(peer.recv() for peer in peers)) / size
    for peer in peers:
        peer.send(mean)
    return mean


peers = connect()
samples = [(x := random.uniform(-1, 1), 3 * x) for _ in range(100)]
print(f"rank {rank} of {size} has {len(samples)} samples")
slope = 0.0
for step in range(1, 41):
    slope -= average(sum((slope * x - y) * x for x, y in samples) / len(samples))
    print(f"\rstep {step}/40 {'#' * step:40}", end="\n" * (step == 40), file=sys.stderr)
    time.sleep(0.03)
print(f"the slope is {slope:.3f}", end="")  # a last line without a newline arrives too
