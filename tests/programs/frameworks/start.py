"""Starts one framework's use of CUDA, and prints what it answers: start.py FRAMEWORK."""

import ctypes
import importlib.util
import sys


def attempt(what, call):
    try:
        print(f"{what}: {call()}")
    except Exception as error:
        print(f"{what}: {type(error).__name__}: {error}")


def tensorflow():
    import tensorflow as tf

    attempt("devices", lambda: tf.config.list_physical_devices("GPU"))
    attempt("sum", lambda: tf.reduce_sum(tf.ones(8)).numpy())


def jax():
    import jax

    attempt("devices", lambda: jax.devices("cuda"))
    attempt("sum", lambda: jax.numpy.ones(8).sum())


def cupy():
    import cupy

    attempt("driver", cupy.cuda.runtime.driverGetVersion)
    attempt("devices", cupy.cuda.runtime.getDeviceCount)
    attempt("sum", lambda: cupy.ones(8).sum())


def torch():
    import torch

    attempt("available", torch.cuda.is_available)
    attempt("sum", lambda: torch.ones(8, device="cuda").sum())


def torch_after_cuda():
    attempt("cuInit", lambda: ctypes.CDLL("libcuda.so.1").cuInit(0))
    torch()


def nccl():
    (folder,) = importlib.util.find_spec("nvidia.nccl").submodule_search_locations
    library = ctypes.CDLL(f"{folder}/lib/libnccl.so.2")
    memory = ctypes.c_void_p()
    attempt("ncclMemAlloc", lambda: library.ncclMemAlloc(ctypes.byref(memory), ctypes.c_size_t(64)))
    attempt("ncclCommInitAll", lambda: library.ncclCommInitAll(ctypes.byref(memory), 1, None))


globals()[sys.argv[1]]()
