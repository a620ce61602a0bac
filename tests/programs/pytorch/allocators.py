"""Makes tensors in one of PyTorch's allocators: allocators.py MODE PLUG_IN. They outlive it."""

import contextlib
import ctypes
import sys

import torch

mode, plug_in = sys.argv[1:]
functions = torch.cuda.memory.CUDAPluggableAllocator(plug_in, "take", "give_back")
if mode == "replaced":
    torch.cuda.memory.change_current_allocator(functions)
pool = None
if mode.endswith("pool"):
    pool = torch.cuda.MemPool(functions.allocator() if mode == "plugged_in_pool" else None)


def tensor(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")


tensors = [tensor(1)]
with torch.cuda.use_mem_pool(pool) if pool else contextlib.nullcontext():
    tensors += map(tensor, (300, 7, 45))
del tensors[1]
torch.cuda.empty_cache()
tensors.append(tensor(33))
ctypes.pythonapi.Py_IncRef(ctypes.py_object((tensors, pool)))
if mode != "replaced":
    for name in "memory_allocated", "max_memory_allocated", "memory_reserved":
        print(f"{name}={getattr(torch.cuda, name)()}")
