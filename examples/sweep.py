"""Runs many commands, a few at a time. Each is forgotten when it ends, so memory stays flat however many there are."""

import itertools
import sys

from rankpump import Capture, Pump

TRIAL = "import sys; rate = float(sys.argv[1]); assert rate < 1, 'diverged'; print(abs(rate - 0.1))"
AT_A_TIME = 3

rates, losses = iter(["0.001", "0.01", "0.1", "0.3", "1", "0.03"]), {}
with Pump(output := Capture()) as pump:

    def start(count):
        for rate in itertools.islice(rates, count):
            pump.spawn([sys.executable, "-c", TRIAL, rate], label=rate)

    start(AT_A_TIME)
    for rank in pump.as_completed():
        if rank.returncode == 0:
            losses[rank.label] = float(output.stdout(rank))
        else:
            print(f"rate {rank.label} failed: {output.stderr(rank).decode().splitlines()[-1]}")
        rank.forget()
        start(1)
print("best rate:", min(losses, key=losses.get))
