"""A small training job on gloo, in which one rank goes wrong. Usage: gloo_job.py FAULT GUILTY_RANK"""

import atexit
import ctypes
import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

fault, is_guilty = sys.argv[1], os.environ["RANK"] == sys.argv[2]


def upload_checkpoint():
    for part in range(150):
        print(f"uploading part {part}", file=sys.stderr)
        time.sleep(0.1)


def load_batch():
    open("stuck", "w").close()
    time.sleep(600)


def go_wrong():
    if fault == "sigkill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault in ("sleep", "hang"):
        load_batch()
    torch.ones(2, 3) @ torch.ones(4, 5)


def train():
    for step in range(5):
        if step == 3 and is_guilty:
            go_wrong()
        dist.all_reduce(torch.ones(4))
        print("step", step)


dist.init_process_group("gloo")
if fault == "sleep":
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))
if fault == "atexit" and is_guilty:
    atexit.register(upload_checkpoint)
try:
    train()
finally:
    if fault in ("destroy", "cleanup", "atexit"):
        dist.destroy_process_group()
    if fault == "cleanup" and is_guilty:
        time.sleep(3)
