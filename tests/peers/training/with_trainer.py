"""A Hugging Face Trainer that saves on SIGTERM. It reads its batches through two workers, and never ends by itself."""

import os
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        tokens = (torch.arange(16) + index) % 100
        return {"input_ids": tokens, "labels": tokens}


class Progress(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        if state.global_step == 3:
            Path(f"training{os.environ['RANK']}").touch()

    def on_step_begin(self, args, state, control, **others):
        # Each rank saves at its first chance 3 s after SIGTERM. A long step makes that the same chance for all.
        if state.global_step >= 3:
            time.sleep(6)


if __name__ == "__main__":
    settings = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        dataloader_num_workers=2,
        enable_jit_checkpoint=True,
        save_strategy="no",
        max_steps=1_000_000,
        report_to=[],
        disable_tqdm=True,
    )
    model = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_positions=16, n_embd=32, n_layer=1, n_head=2))
    Trainer(model, settings, train_dataset=Tokens(), callbacks=[Progress()]).train()
