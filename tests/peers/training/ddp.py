"""A plain DDP script, as written for torchrun. With --crash, rank 1 fails in the middle of the first attempt."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer, first = torch.optim.SGD(model.parameters(), lr=0.1), 0
if os.path.exists("checkpoint.pt"):
    state, first = torch.load("checkpoint.pt")
    model.load_state_dict(state)
    print("resumed at step", first)
for step in range(first, 6):
    if "--crash" in sys.argv and (step, dist.get_rank(), os.environ["TORCHELASTIC_RESTART_COUNT"]) == (3, 1, "0"):
        raise RuntimeError("a bad batch")
    optimizer.zero_grad()
    (model(torch.tensor([[float(dist.get_rank())]])) - 1).square().sum().backward()
    optimizer.step()
    if "--crash" in sys.argv and dist.get_rank() == 0:
        torch.save((model.state_dict(), step + 1), "checkpoint.pt")
    dist.barrier()
print(f"place {dist.get_rank()} {os.environ['LOCAL_RANK']} {dist.get_world_size()} {model.module.weight.item():.6f}")
dist.destroy_process_group()
