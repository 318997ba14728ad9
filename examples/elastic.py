"""A job that shrinks until its ranks can start, and goes on with the same sinks."""

import sys

from rankpump import HandshakeError, Job

WORKER = """
import os, sys
if int(os.environ["RANK"]) >= 2:
    sys.exit("no GPU for me")
print("ready")
print("trained with", os.environ["WORLD_SIZE"], "ranks")
"""

with Job([sys.executable, "-c", WORKER], ready="ready") as job:
    size = 3
    while not job.is_initialized:
        try:
            job.reconfigure(size, timeout=60)
        except HandshakeError as error:
            print(f"{size} ranks are too many: {error}", flush=True)
            size -= 1
    job.wait().check()
    print("final size:", job.size)
