"""Device memory through ctypes, for the scripts that use the Python package."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

MiB = 1 << 20
driver = ctypes.CDLL("libcuda.so.1")
_context = c_void_p()
assert driver.cuInit(0) == 0
assert driver.cuDevicePrimaryCtxRetain(byref(_context), 0) == 0
assert driver.cuCtxSetCurrent(_context) == 0


class Buffer:
    def __init__(self, size_bytes):
        self.address = c_uint64()
        if driver.cuMemAlloc_v2(byref(self.address), c_size_t(size_bytes)) != 0:
            raise MemoryError

    def __del__(self, free=driver.cuMemFree_v2):
        if self.address:
            free(self.address)
