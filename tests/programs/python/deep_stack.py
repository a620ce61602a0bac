"""Is killed with one block, made under more native and Python frames than any stack keeps."""

import ctypes
import os
import sys

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
driver.cuCtxSetCurrent(context)
descend_natively = ctypes.CDLL(sys.argv[1]).plugin_allocate_deeply


def descend(depth):
    return descend(depth - 1) if depth else descend_natively(600, ctypes.c_size_t(1000))


descend(600)
os.kill(os.getpid(), 9)
