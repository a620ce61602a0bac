"""Makes seeded random requests of PyTorch's cache.

With a number, it runs that many seeds, each on its own GPU. With a JSON file of cases, it runs each
in a fresh process, and prints whether it fitted and the most that the cache reserved, or an error.
"""

import contextlib
import ctypes
import json
import os
import random
import sys
from pathlib import Path

import torch

MiB = 1 << 20


def work(seed):
    """Returns whether every request that matters was served."""
    rng = random.Random(seed)
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    usual = [int(2 ** rng.uniform(8, 28.5)) for _ in range(12)]
    live, owners = [], []
    # A new expandable segment has the addresses for the first of these, and none has for the other.
    too_large = {20: torch.cuda.mem_get_info()[1] * 112 // 100, 25: 1 << 40}

    def request():
        size = rng.choice([rng.choice(usual), int(2 ** rng.uniform(17, 28.5))])
        try:
            live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            return False
        if rng.random() < 0.1 and not torch.cuda.is_current_stream_capturing():
            live[-1].record_stream(rng.choice(streams))
        while len(live) > rng.randrange(10, 80):
            del live[rng.randrange(len(live))]
        return True

    def in_a_pool():
        owners.append(torch.cuda.MemPool())
        return torch.cuda.use_mem_pool(owners[-1])

    def in_a_graph():
        owners.append(torch.cuda.CUDAGraph())
        return torch.cuda.graph(owners[-1], stream=streams[2])

    for turn in range(60):
        if turn == 15:
            torch.cuda.empty_cache()
        if turn in too_large:
            with contextlib.suppress(torch.OutOfMemoryError):
                torch.empty(too_large[turn], dtype=torch.uint8, device="cuda")
        if turn == 45:
            owners.clear()
        special = {10: in_a_graph, 35: in_a_pool}.get(turn, contextlib.nullcontext)
        with torch.cuda.stream(rng.choices(streams, [8, 1, 1])[0]), special():
            if not all(request() for _ in range(10)):
                return False
    return True


def run_case(seed, settings, capacity, by_fraction):
    torch._C._accelerator_setAllocatorSettings(settings)
    # The capture of a graph may run this kernel, whose code takes memory when it is loaded.
    torch.ones(1, dtype=torch.int64, device="cuda")
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    if capacity and by_fraction:
        torch.cuda.set_per_process_memory_fraction((capacity + 0.5) / total)
    elif capacity:
        ballast = ctypes.c_size_t((free - capacity) // (2 * MiB) * (2 * MiB))
        assert (
            ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ballast) == 0
        )
    try:
        outcome = [work(seed), torch.cuda.max_memory_reserved()]
    except torch.AcceleratorError as error:
        outcome = "broken capture" if "capture" in str(error).lower() else str(error)
    print(json.dumps(outcome), flush=True)


if sys.argv[1].isdigit():
    for seed in range(int(sys.argv[1])):
        with torch.cuda.device(seed):
            assert work(seed)
else:
    for case in json.loads(Path(sys.argv[1]).read_text()):
        if os.fork() == 0:
            run_case(*case)
            os._exit(0)
        assert os.wait()[1] == 0
