"""Trains a small model, and prints figures from PyTorch and from the installed Python package."""

import json

import gpumemtrace
import torch
from torch import nn

model = nn.Sequential()
model.add_module("up", nn.Linear(512, 2048, bias=False, device="cuda"))
model.add_module("down", nn.Linear(2048, 512, bias=False, device="cuda"))
optimizer = torch.optim.AdamW(model.parameters())
with gpumemtrace.measure("training") as training:
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 512, device="cuda")).sum().backward()
        optimizer.step()

figures = {
    "package": gpumemtrace.__file__,
    "measured_bytes": training.peak_bytes,
    "peak_bytes": torch.cuda.max_memory_allocated(),
    "small_sum": torch.arange(5, device="cuda").sum().item(),
}
print(json.dumps(figures))
