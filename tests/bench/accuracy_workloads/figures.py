"""How a workload gets its model onto the device, and how it hands its figures to the benchmark."""

import json

import torch


def on_device(build):
    """Allocates as `build().cuda()` does, in the same order, but needs no RAM for the weights."""
    with torch.device("meta"):
        model = build()
    return model.to_empty(device="cuda")


def print_figures():
    """No workload empties PyTorch's cache, so the device is at its fullest at the end."""
    free, total = torch.cuda.mem_get_info()
    figures = {
        "tensors": torch.cuda.memory_stats()["requested_bytes.all.peak"],
        "reserved": torch.cuda.max_memory_reserved(),
        "device": total - free,
    }
    print("figures:", json.dumps(figures))
