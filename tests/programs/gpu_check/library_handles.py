"""Makes two of a library's handles and ends them: library_handles.py NAME PATH.

It prints how far the device's used bytes rose at each stage, and the profiler's if it can ask.
"""

import ctypes
import importlib.util
import sys
from ctypes import byref, c_int, c_void_p

from card import call, make_context, used_bytes

name, path = sys.argv[1:]
C2C, DEFAULT_GENERATOR = 0x29, 100
create, arguments, destroy = {
    "cublas": ("cublasCreate_v2", (), "cublasDestroy_v2"),
    "cublasLt": ("cublasLtCreate", (), "cublasLtDestroy"),
    "cudnn": ("cudnnCreate", (), "cudnnDestroy"),
    "cufft": ("cufftPlan1d", (4099, C2C, 1), "cufftDestroy"),
    "curand": ("curandCreateGenerator", (DEFAULT_GENERATOR,), "curandDestroyGenerator"),
    "cusolver": ("cusolverDnCreate", (), "cusolverDnDestroy"),
    "cusparse": ("cusparseCreate", (), "cusparseDestroy"),
    "nccl": ("ncclCommInitAll", (1, None), "ncclCommDestroy"),
}[name]


def levels():
    figures = {"device": used_bytes()}
    if importlib.util.find_spec("gpumemtrace"):
        import gpumemtrace

        figures["tracked"] = gpumemtrace.memory_reserved(0)
    return figures


def note(stage, before):
    for key, value in levels().items():
        print(f"{stage}_{key}={value - before[key]}")
    print(f"{stage}=1")


make_context()
library, handles, start = ctypes.CDLL(path), [], levels()
try:
    for stage in "first", "second":
        before = levels()
        handles.append(c_int() if name == "cufft" else c_void_p())
        call(library, create, byref(handles[-1]), *arguments)
        note(stage, before)
    for handle in handles:
        call(library, destroy, handle)
    note("left", start)
except RuntimeError as error:
    for stage in "first", "second", "left":
        print(f"{stage} failed: {error}")
