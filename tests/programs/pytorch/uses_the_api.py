"""Compares the package's figures with PyTorch's own, under a cap of 256 MiB."""

import ctypes

import gpumemtrace
import torch

MiB = 1 << 20


def allocate(size_bytes):
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


def compare(outside_bytes):
    for name in [
        "memory_allocated",
        "max_memory_allocated",
        "memory_reserved",
        "max_memory_reserved",
    ]:
        ours, theirs = getattr(gpumemtrace, name)(), getattr(torch.cuda, name)()
        assert ours == theirs + outside_bytes, (name, ours, theirs)


small = allocate(512)
compare(0)
assert torch.cuda.get_device_properties(0).total_memory == 256 * MiB
assert torch.cuda.mem_get_info() == gpumemtrace.mem_get_info(small.device) == (254 * MiB, 256 * MiB)

address = ctypes.c_uint64()
driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(3 * MiB)) == 0
with gpumemtrace.measure("spike") as spike:
    allocate(100 * MiB)
assert (spike.peak_bytes - spike.before_bytes, spike.delta_bytes) == (100 * MiB, 0)
compare(3 * MiB)
stats = gpumemtrace.memory_stats()
assert (stats["framework_allocated_bytes"], stats["framework_reserved_bytes"]) == (512, 102 * MiB)

gpumemtrace.empty_cache()
gpumemtrace.reset_peak_memory_stats()
torch.cuda.reset_peak_memory_stats()
assert torch.cuda.memory_reserved() == 2 * MiB
compare(3 * MiB)

allocate(300 * MiB)
