"""Run by pytest with the plug-in. BLIND_SPOT says what the profiler cannot see."""

import ctypes
import os
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

import pytest
from small_gpu import Buffer, MiB, driver

pytestmark = [pytest.mark.gpu_leak_limit(0), pytest.mark.gpu_peak_limit("2MiB")]
kept = []


@pytest.fixture
def blind_spot():
    spot = os.environ["BLIND_SPOT"]
    if spot == "bypass":
        libc = ctypes.CDLL(None)
        libc.dlvsym.restype = c_void_p
        found = libc.dlvsym(None, b"dlsym", b"GLIBC_2.34")
        look_up = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(found)
        unseen = ctypes.CFUNCTYPE(ctypes.c_int)(look_up(driver._handle, b"cuMemAlloc_v2"))
        address = c_uint64()
        unseen(byref(address), c_size_t(MiB))
        driver.cuMemFree_v2(address)
    elif spot:
        ctypes.CDLL(spot).plugin_allocate(c_size_t(64 * MiB))


def test_quiet(blind_spot):
    Buffer(MiB)


def test_seen_to_leak():
    kept.append(Buffer(MiB))
