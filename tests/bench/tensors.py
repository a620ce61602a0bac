"""Prints the nanoseconds that making and dropping one tensor takes, ten Python frames down."""

import sys
import time

import torch


def measure(depth, count):
    if depth:
        return measure(depth - 1, count)
    start = time.perf_counter_ns()
    for _ in range(count):
        torch.empty(256, device="cuda")
    return (time.perf_counter_ns() - start) / count


torch.cuda.init()
if "--pytorch-recorder" in sys.argv:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
measure(8, 20_000)
print(min(measure(8, 1000) for _ in range(400)))
