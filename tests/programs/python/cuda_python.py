"""An ordinary cuda-python script, with ranges from the nvtx package. It leaks one buffer."""

import nvtx
from cuda.bindings import driver

MiB = 1 << 20


def check(result):
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values[0] if values else None


check(driver.cuInit(0))
check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(0))))
stream = check(driver.cuStreamCreate(0))

with nvtx.annotate("solve", domain="physics"):
    grid = check(driver.cuMemAlloc(6 * MiB))
    with nvtx.annotate("halo", domain="physics"):
        check(driver.cuMemFreeAsync(check(driver.cuMemAllocAsync(2 * MiB, stream)), stream))
    check(driver.cuMemFree(grid))

output = nvtx.start_range("output")
check(driver.cuMemAlloc(MiB))
nvtx.end_range(output)
