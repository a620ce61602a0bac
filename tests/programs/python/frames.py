"""Allocates through the driver from nested Python frames, with the standard library alone."""

import ctypes
import threading

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0


def allocate(size_bytes):
    driver.cuCtxSetCurrent(context)
    address = ctypes.c_uint64()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size_bytes)) == 0  # call


def größe_漢():
    yield allocate(1000)  # generator


def outer():
    return list(größe_漢())  # outer


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(_a, _b):
    allocate(2000)
    return 0


outer()  # module
ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, compare)
thread = threading.Thread(target=allocate, args=(3000,))
thread.start()
thread.join()
# Each of these code objects is likely to take the address of the one before.
for number in range(4):
    exec(compile(f"allocate({4000 + number})", f"generated{number}.py", "exec"))
