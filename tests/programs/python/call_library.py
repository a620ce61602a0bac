"""Loads one of NVIDIA's libraries, makes its first calls, and prints what they return."""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_void_p

library = ctypes.CDLL(sys.argv[1])
pointer, number = c_void_p(), c_int()
calls = {
    "cudaMalloc": (byref(pointer), c_size_t(4096)),
    "cudaGetDeviceCount": (byref(number),),
    "cudaDriverGetVersion": (byref(number),),
    "cudaMallocHost": (byref(pointer), c_size_t(4096)),
    "cudaFree": (None,),
    "cudaGetLastError": (),
    "cublasCreate_v2": (byref(pointer),),
    "cufftPlan1d": (byref(number), 256, 0x29, 1),
}
for name in sys.argv[2:]:
    print(f"{name}={getattr(library, name)(*calls[name])}")
print(f"number={number.value}")
