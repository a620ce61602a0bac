"""Peaks in a forward pass, while it holds a gradient that only the step before has ever made."""

import torch
from torch import nn

MiB = 1 << 20
LATE_STEP, PEAK_STEP, STEPS = 15, 16, 24


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual = nn.Parameter(torch.ones(MiB // 4, device="cuda"))
        self.late = nn.Parameter(torch.ones(MiB, device="cuda"))

    def forward(self):
        torch.empty({1: 64 * MiB, PEAK_STEP: 128 * MiB}.get(step, 1), device="cuda")
        loss = self.usual.sin().sum()
        return loss + self.late.cos().sum() if step == LATE_STEP else loss


model = Net()
optimizer = torch.optim.SGD(model.parameters())
# Each of these is a buffer for one step only, and so shows whether the profiler looked then.
probes = {14: torch.empty(1024, device="cuda"), 17: torch.empty(2048, device="cuda")}
for step in range(1, STEPS + 1):
    model.register_buffer("probe", probes.get(step))
    loss = model()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"gradient={model.usual.nbytes + model.late.nbytes}\nbuffer={probes[14].nbytes}")
