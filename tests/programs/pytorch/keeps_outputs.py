"""A loop that keeps each step's output in a list."""

import torch

weights = torch.ones(1024, 1024, device="cuda")
history = []
for _ in range(30):
    with torch.cuda.nvtx.range("step"):
        hidden = weights + 1
        output = hidden * 2
        history.append(output)
print(f"max_allocated={torch.cuda.max_memory_allocated()}")
print(f"max_reserved={torch.cuda.max_memory_reserved()}")
