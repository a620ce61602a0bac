"""Writes a snapshot whose trace starts in the middle of the run, and prints the true figures."""

import contextlib
import sys

import torch

MiB = 1 << 20


def raw(size_bytes):
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


early, freed_later = raw(30 * MiB + 1), raw(50 * MiB)
torch.cuda.memory._record_memory_history(stacks="python")
torch.cuda.reset_peak_memory_stats()
large = raw(int(sys.argv[2]) * MiB + 7)
del freed_later, large
torch.cuda.empty_cache()
kept = raw(3 * MiB)
if "fail" in sys.argv:
    with contextlib.suppress(torch.OutOfMemoryError):
        raw(1 << 40)
torch.cuda.memory._dump_snapshot(sys.argv[1])
statistics = torch.cuda.memory_stats()
for name in ("requested_bytes", "reserved_bytes"):
    for moment in ("peak", "current"):
        print(f"{name}_{moment}={statistics[f'{name}.all.{moment}']}")
