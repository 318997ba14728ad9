"""A Lightning script, as written for torchrun: `with_lightning.py NODES DEVICES`."""

import sys

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return (self.layer(batch) - 1).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


nodes, devices = map(int, sys.argv[1:])
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=nodes, devices=devices, max_epochs=1, **quiet)
trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.rand(16, 1)))
print(f"place {trainer.global_rank} {trainer.local_rank} {trainer.world_size} {model.layer.weight.item():.6f}")
