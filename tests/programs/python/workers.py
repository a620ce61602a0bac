"""Starts three workers by the given method. Worker r has rank r and leaks r + 1 KB."""

import ctypes
import multiprocessing
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p


def work(rank):
    os.environ["RANK"] = str(rank)
    driver, context, address = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_uint64()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemAlloc_v2(byref(address), c_size_t((rank + 1) * 1000)) == 0


if __name__ == "__main__":
    start = multiprocessing.get_context(sys.argv[1])
    workers = [start.Process(target=work, args=(rank,)) for rank in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
