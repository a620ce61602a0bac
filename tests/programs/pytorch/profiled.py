"""Prints the device memory events that PyTorch's own profiler gets."""

import torch
from torch.profiler import profile

torch.cuda.init()
with profile(profile_memory=True) as profiler:
    block = torch.empty(6 << 20, dtype=torch.uint8, device="cuda")
    del block
changes = [event.self_device_memory_usage for event in profiler.events()]
print(f"allocated={sum(change for change in changes if change > 0)}")
print(f"freed={-sum(change for change in changes if change < 0)}")
