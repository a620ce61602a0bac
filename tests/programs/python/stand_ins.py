"""Calls the simulator's preloaded stand-ins, with no PyTorch and none of NVIDIA's libraries."""

import ctypes
from ctypes import byref, c_int64, c_size_t, c_void_p

process, runtime = ctypes.CDLL(None), ctypes.CDLL("libcudart.so.13")
INT64, ONE = 4, c_size_t(1)

kept, destroyed = c_void_p(), c_void_p()
assert process.cublasCreate_v2(byref(kept)) == 0
assert process.cublasCreate_v2(byref(destroyed)) == 0
assert process.cublasDestroy_v2(destroyed) == 0
print(f"product={process.cublasSgemm_v2(kept)}")
print(f"product_without_handle={process.cublasSgemm_v2(None)}")
print(f"factorization={process.cublasSgetrfBatched(kept)}")
print(f"recurrence={process.cudnnRNNForward()}")
print(f"graphics={runtime.cudaGraphicsMapResources()}")

# The second of three ranks. Simulated copies take host addresses too.
ranks, own, gathered = c_void_p(), c_int64(7), (c_int64 * 3)()
assert process.ncclCommInitRankScalable(byref(ranks), 3, 1) == 0
assert process.ncclAllGather(byref(own), gathered, ONE, INT64, ranks, None) == 0
print(f"gathered={sum(gathered)}")
assert process.ncclCommDestroy(ranks) == 0
