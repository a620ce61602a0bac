"""Takes transforms of two sizes, for which PyTorch caches two plans."""

import torch

for size in (256, 512, 256):
    torch.fft.fft(torch.zeros(size, dtype=torch.complex64, device="cuda"))
print(f"cached_plans={torch.backends.cuda.cufft_plan_cache.size}")
