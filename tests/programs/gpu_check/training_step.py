"""Prints the median time on the clock of some work of PyTorch's: training_step.py REPEATS."""

import sys
import time
from statistics import median_low

import torch
from torch import nn

REPEATS = int(sys.argv[1])


def nanoseconds(work):
    times = []
    # The first runs load kernels and fill the cache, and the profiler studies the first steps.
    for _ in range(REPEATS + REPEATS // 2):
        start = time.perf_counter_ns()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter_ns() - start)
    return median_low(times[-REPEATS:])


def tensors():
    for _ in range(1000):
        torch.empty(256, device="cuda")


def step_of(width, length):
    with torch.device("cuda"):
        layers = (
            nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(4)
        )
        model, batch = nn.Sequential(*layers), torch.ones(8, length, width)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


print(f"small_step_ns={nanoseconds(step_of(64, 16))}")
print(f"large_step_ns={nanoseconds(step_of(1024, 512))}")
print(f"tensor_ns={nanoseconds(tensors) // 1000}")
