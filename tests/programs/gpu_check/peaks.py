"""Prints NVML's and a framework's own figures at a peak: peaks.py WORKLOAD [ARGUMENT...].

Each workload reaches its peak at its end, and frees nothing before NVML has been asked.
"""

import os
import sys
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path

from card import call, driver, make_context, note_nvml

MiB = 1 << 20


def start():
    make_context()
    note_nvml("nvml_with_context")


def finish(**own):
    call(driver, "cuCtxSynchronize")
    note_nvml("nvml_at_peak")
    for name, value in own.items():
        print(f"own_{name}={value}")


def run_driver():
    start()
    plain, pooled = c_uint64(), c_uint64()
    call(driver, "cuMemAlloc_v2", byref(plain), c_size_t(512 * MiB))
    call(driver, "cuMemAllocAsync", byref(pooled), c_size_t(100 * MiB), None)
    finish()
    for block in plain, pooled:
        call(driver, "cuMemFree_v2", block)


def run_pytorch(name, parallel=None):
    import torch

    sys.path.append(str(Path(__file__).parents[1] / "pytorch"))
    import train

    start()
    with torch.device("cuda"):
        model, batch = getattr(train, name)()
    if parallel:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(model)
    train.train(model, batch)
    finish(used=torch.cuda.max_memory_allocated(), reserved=torch.cuda.max_memory_reserved())
    if parallel:
        torch.distributed.destroy_process_group()


def run_cupy():
    import cupy

    start()
    matrix = cupy.ones((4096, 4096), cupy.float32)
    arrays = [matrix @ matrix, cupy.fft.fft2(matrix), cupy.empty(1 << 28, cupy.float32)]
    pool = cupy.get_default_memory_pool()
    finish(used=pool.used_bytes(), reserved=pool.total_bytes())
    arrays.clear()


def run_jax():
    simulated = "GPUMEMTRACE_SIM" in os.environ
    os.environ["JAX_PLATFORMS"] = "cuda"
    if simulated:
        os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    import jax
    import numpy

    if simulated:  # JAX looks for the GPU's device file before it tries CUDA.
        jax._src.hardware_utils.has_visible_nvidia_gpu = lambda: True
    start()
    arrays = [jax.device_put(numpy.ones((4096, 4096), numpy.float32))]
    if not simulated:  # The simulator cannot run XLA's compiler.
        arrays.append(jax.jit(lambda x: jax.numpy.tanh(x @ x))(arrays[0]))
    jax.block_until_ready(arrays)
    counts = jax.devices()[0].memory_stats() or {}
    names = {"used": "peak_bytes_in_use", "reserved": "peak_pool_bytes"}
    finish(**{ours: counts[theirs] for ours, theirs in names.items() if theirs in counts})


globals()[f"run_{sys.argv[1]}"](*sys.argv[2:])
