"""An ordinary Numba script, with ranges from the nvtx package. It leaks one buffer."""

import numpy as np
import nvtx
from numba import cuda

MiB = 1 << 20


@nvtx.annotate("step")
def step():
    scratch = cuda.device_array(2 * MiB, dtype=np.float32)
    del scratch
    cuda.current_context().memory_manager.deallocations.clear()


with nvtx.annotate("load"):
    weights = cuda.device_array((1024, 1024), dtype=np.float32)
with nvtx.annotate("train"):
    for _ in range(3):
        step()
del weights
cuda.current_context().memory_manager.deallocations.clear()
with nvtx.annotate("cache"):
    kept = cuda.device_array(MiB, dtype=np.uint8)
