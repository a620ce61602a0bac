"""Runs a convolution with room for its tensors, and for little else."""

import torch
from torch.nn import functional

MiB = 1 << 20
weight = torch.ones(256, 256, 3, 3, device="cuda")
functional.conv2d(torch.ones(2, 256, 56, 56, device="cuda"), weight, padding=1)  # Loads cuDNN.
images = torch.ones(128, 256, 56, 56, device="cuda")
torch.cuda.empty_cache()
room_bytes = images.nbytes + 200 * MiB
ballast = torch.empty(torch.cuda.mem_get_info()[0] - room_bytes, dtype=torch.uint8, device="cuda")
try:
    functional.conv2d(images, weight, padding=1)
    print("The convolution ran.")
except torch.cuda.OutOfMemoryError:
    print("The convolution ran out of memory.")
print(f"refused_requests={torch.cuda.memory_stats()['num_ooms']}")
