"""Convolutions whose first plans want more than there is: workspaces.py ENDING."""

import gc
import os
import sys

import torch

MiB = 1 << 20


def raw(size_mib):
    return torch.empty(size_mib * MiB, dtype=torch.uint8, device="cuda")


def convolve(channels, workspaces_mib):
    """Each number of channels is a new problem, for which PyTorch asks cuDNN for plans."""
    os.environ["GPUMEMTRACE_SIM_WORKSPACES_MIB"] = workspaces_mib
    images, filters = (torch.empty(8, channels, n, n, device="cuda") for n in (64, 3))
    return torch.nn.functional.conv2d(images, filters)


def healthy():
    convolve(4, "99999,1024,0")
    print(f"workspace={torch.cuda.max_memory_allocated() // MiB}")
    # The cache is now so cut up that a refused tensor would be put down to fragmentation.
    torch.cuda.empty_cache()
    raw(8192)
    small = [raw(20) for _ in range(20)]
    return small, convolve(5, "8192,0")


def runs_out_later():
    for channels in range(4, 10):
        convolve(channels, "99999,0")
    gc.collect()
    while True:
        cycle = [torch.empty(1024 * MiB, dtype=torch.uint8, device="cuda")]  # the real failure
        cycle.append(cycle)


def has_no_plan_left():
    convolve(4, "99999")


try:
    globals()[sys.argv[1]]()
finally:
    print(f"refusals={torch.cuda.memory_stats()['num_ooms']}")
