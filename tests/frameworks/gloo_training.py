"""A job on gloo whose ranks go wrong in ways that no single rank's error shows. Usage: gloo_training.py FAULT RANK"""

import datetime
import os
import sys
import threading
import time

import torch
import torch.distributed as dist

fault, is_guilty = sys.argv[1], os.environ["RANK"] == sys.argv[2]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 6 if fault == "extra batch" and is_guilty else 5

    def __getitem__(self, index):
        if fault == "worker" and is_guilty and index == 3:
            open("stuck", "w").close()
            lock = threading.Lock()
            lock.acquire()
            lock.acquire()  # the deadlock
        return torch.ones(4)


def save():
    from torch.distributed import checkpoint

    class Writer(checkpoint.FileSystemWriter):
        def write_data(self, plan, planner):
            if is_guilty:
                raise OSError(5, "Input/output error")
            return super().write_data(plan, planner)

    checkpoint.save({"weights": torch.ones(4)}, storage_writer=Writer("checkpoint"))


def show_usage():
    while True:
        print("GPU usage: 100%")
        time.sleep(0.2)


def wait_for_data():
    open("stuck", "w").close()
    time.sleep(600)


def train():
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=2 * (fault == "worker"))):
        is_wrong = is_guilty and step == 3
        if step == 3 and fault == "checkpoint":
            save()
        if (is_wrong and fault == "no exit") or (step == 3 and fault == "everywhere"):
            torch.ones(2, 3) @ torch.ones(4, 5)
        if is_wrong and fault == "chatter":
            wait_for_data()
        if not (is_wrong and fault == "skip"):
            dist.all_reduce(torch.ones(8) if is_wrong and fault == "sizes" else batch)
        print("step", step)


dist.init_process_group("gloo")
dist.barrier()
print("step 0 begins")
if fault == "skip":
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))
if fault == "chatter":
    threading.Thread(target=show_usage, daemon=True).start()
if fault == "no exit":
    threading.Timer(600, print).start()  # Python waits for this thread before it exits
train()
if fault == "skip":
    dist.barrier()
dist.destroy_process_group()
