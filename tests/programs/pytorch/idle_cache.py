"""Leaves 4 GiB idle in the cache, and then asks for 6 GiB in the way that the argument names."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def make(gib):
    return torch.empty(gib << 30, dtype=torch.uint8, device="cuda")


way = sys.argv[1]
pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
make(4)
if way == "pool":
    with torch.cuda.use_mem_pool(pool):
        make(6)
elif way == "pool on a side stream":
    with torch.cuda.stream(side), torch.cuda.use_mem_pool(pool):
        make(6)
elif way == "beside a pool":
    with torch.cuda.use_mem_pool(pool), ThreadPoolExecutor() as threads:
        threads.submit(make, 6).result()
elif way == "pool on another GPU":
    with torch.cuda.device(1), torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        torch.cuda.empty_cache()
    make(6)
else:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        graph.capture_begin()
        make(6).zero_()
        graph.capture_end()
