"""Uses only the few functions of bare_driver.c. It leaks 3,000 bytes."""

import ctypes
from ctypes import byref, c_size_t, c_uint64

driver = ctypes.CDLL("libcuda.so.1")
first, second = c_uint64(), c_uint64()
assert driver.cuInit(0) == 0
assert driver.cuMemAlloc_v2(byref(first), c_size_t(4000)) == 0
assert driver.cuMemAlloc_v2(byref(second), c_size_t(1000)) == 0
assert driver.cuMemAllocAsync(byref(second), c_size_t(2000), None) == 0
assert driver.cuMemAlloc_v2(byref(second), c_size_t(1 << 40)) == 2
assert driver.cuMemFree_v2(first) == 0
assert not hasattr(driver, "cuMemAllocManaged"), "the profiler made up a function"
