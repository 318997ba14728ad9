"""`torch.multiprocessing.spawn`, with its workers as the ranks of a pump. With "crash", one dies in C code."""

import ctypes
import os
import sys

import torch
import torch.distributed as dist

import rankpump


def work(rank, become_rank, mode):
    become_rank(rank)
    dist.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor([rank + 1]))
    print("sum", total.item())
    dist.barrier()
    if mode == "crash" and rank == 1:
        ctypes.CDLL(None).puts(b"last words from C")
        os._exit(7)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with rankpump.Pump(rankpump.Console()) as pump:
        try:
            torch.multiprocessing.spawn(work, (pump.initializer(), sys.argv[1]), nprocs=2)
        except torch.multiprocessing.ProcessExitedException as error:
            pump.say(f"torch: rank {error.error_index} gave {error.exit_code}", "stdout")
        except torch.multiprocessing.ProcessRaisedException:
            pass  # the rank that lost its peer was quicker
        pump.say(f"rankpump: rank 1 gave {pump.wait()[1].returncode}", "stdout")
