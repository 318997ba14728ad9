"""An Accelerate script, as written for torchrun."""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
layer = torch.nn.Linear(1, 1)
optimizer, batches = torch.optim.SGD(layer.parameters(), lr=0.1), torch.utils.data.DataLoader(torch.rand(16, 1))
model, optimizer, batches = accelerator.prepare(layer, optimizer, batches)
for batch in batches:
    optimizer.zero_grad()
    accelerator.backward((model(batch) - 1).square().mean())
    optimizer.step()
place = accelerator.process_index, accelerator.local_process_index, accelerator.num_processes
print("place", *place, f"{layer.weight.item():.6f}")
accelerator.end_training()
