"""Allocates from inside each module that its arguments name, and then kills itself if told to."""

import ctypes
import functools
import os
import sched
import signal
import sys

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
driver.cuCtxSetCurrent(context)


def allocation(size_bytes):
    """A function with no frame of its own."""
    address = ctypes.byref(ctypes.c_uint64())
    return functools.partial(driver.cuMemAlloc_v2, address, ctypes.c_size_t(size_bytes))


scheduler = sched.scheduler()
scheduler.enter(0, 0, allocation(1000))
scheduler.run()  # standard
for number, folder in enumerate(sys.argv[1:]):
    sys.path.append(folder)
    __import__(f"module{number}").call(allocation(2000 + number))  # imported
    sys.path.pop()
if "DIE" in os.environ:
    os.kill(os.getpid(), signal.SIGKILL)
