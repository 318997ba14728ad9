"""A launcher that keeps its `Popen` calls, and writes all workers' output to one file that rotates."""

import sys
from pathlib import Path
from subprocess import PIPE, Popen

from rankpump import LogFile, Pump

WORKER = "import sys; print('epoch 1'); print('the loss is high', file=sys.stderr)"

log = LogFile("job.log", "{time:%Y-%m-%d %H:%M:%S} {label} {stream}: ", max_bytes="500M", backups=3)
with Pump(log) as pump:
    for name in ("trainer", "evaluator"):
        pump.add(Popen([sys.executable, "-c", WORKER], stdout=PIPE, stderr=PIPE), label=name)
    pump.wait().check()

for line in Path("job.log").read_text().splitlines():
    _, _, without_the_time = line.split(" ", 2)
    print(without_the_time)
