"""Shows whether torch.profiler still sees the GPU with the profiler preloaded."""

import torch

matrix = torch.ones(256, 256, device="cuda")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    (matrix @ matrix).sum().item()
on_gpu = [event for event in profile.events() if event.device_type.name == "CUDA"]
print(f"gpu_events={len(on_gpu)}")
