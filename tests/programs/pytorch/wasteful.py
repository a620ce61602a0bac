"""`wasteful.py NAME` wastes memory in one way. With `fixed` after it, it follows the advice."""

import ctypes
import gc
import sys

import torch

GiB = 1 << 30
is_fixed = "fixed" in sys.argv


def raw(size_bytes, **options):
    return torch.empty(size_bytes, dtype=torch.uint8, **({"device": "cuda"} | options))


def fragmentation():
    raw(8 * GiB)
    small = [raw(20 << 20) for _ in range(20)]  # fragmentation
    return small, raw(8 * GiB)


def idle_cache():
    raw(14 * GiB)
    if is_fixed:
        torch.cuda.empty_cache()
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    status = driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4 * GiB))  # idle-cache
    sys.exit(1 if status else driver.cuMemFree_v2(address))


def garbage():
    gc.collect()
    for _ in range(20):
        cycle = [torch.empty(GiB, dtype=torch.uint8, device="cuda")]  # garbage
        cycle.append(cycle)
        if is_fixed:
            gc.collect()


def held_by_exception():
    def attempt(layers):
        x = torch.ones(GiB // 4, device="cuda", requires_grad=True)
        for _ in range(layers):
            x = x.sin()  # held-by-exception

    try:
        attempt(20)
    except torch.OutOfMemoryError:
        if not is_fixed:
            attempt(10)
    attempt(10)


def optimizer_temporary():
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(8)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=is_fixed or None)
    model(torch.ones(1, 4096, device="cuda")).sum().backward()
    optimizer.step()  # optimizer-temporary


def pinned_rounding():
    size_bytes = 130 << 20
    if not is_fixed:
        kept = [torch.empty(size_bytes // 4, pin_memory=True) for _ in range(2)]  # pinned-rounding
        return kept, raw(1)
    for tensor in (kept := [raw(size_bytes, device="cpu") for _ in range(2)]):
        assert torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), size_bytes, 0) == 0
        assert tensor.is_pinned()
    return kept, raw(1)


def stream_caches():
    shared = torch.cuda.Stream()
    for _ in range(12):
        with torch.cuda.stream(shared if is_fixed else torch.cuda.Stream()):
            torch.empty(GiB // 8, device="cuda")  # stream-caches


result = globals()[sys.argv[1].replace("-", "_")]()
