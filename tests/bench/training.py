"""Prints the nanoseconds that the fastest training step of a small transformer takes."""

import sys
import time

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.TransformerEncoder(layer, 12).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.ones(4, 16, 64, device="cuda")


def step():
    start = time.perf_counter_ns()
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter_ns() - start


if "--pytorch-recorder" in sys.argv:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
print(min(step() for _ in range(400)))
