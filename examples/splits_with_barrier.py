"""A consumer for each rank. Rank 1 goes on only after rank 0's consumer has finished, and nothing deadlocks."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from rankpump import Lines, Pump

splits = [Lines(ranks=0), Lines(ranks=1)]
barrier = threading.Barrier(len(splits))  # stands for a gradient sync

with Pump(*splits) as pump:
    pump.spawn([sys.executable, "-c", "print(1); print(2)"])
    slow = pump.spawn([sys.executable, "-c", "input(); print(30)"], stdin=subprocess.PIPE)

    def consume(split):
        total = sum(int(line.text) for line in split)  # ends with its own rank
        if split is splits[0]:
            slow.write("go on\n")
        barrier.wait()
        return total

    with ThreadPoolExecutor(len(splits)) as pool:
        print("totals:", list(pool.map(consume, splits)))
