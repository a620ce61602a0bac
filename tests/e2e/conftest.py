"""Fixtures of the end-to-end tests. Their options are in tests/conftest.py."""

import ctypes
import re
from functools import cache

import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


@cache
def count_real_gpus():
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        pytest.exit("--real-gpu was given, but CUDA finds no device", 1)
    return count.value


@pytest.fixture
def lab(request, tmp_path):
    options = request.config.option
    if options.real_gpu and request.node.get_closest_marker("sim_only"):
        pytest.skip("needs the simulator")
    recordings = options.record and options.record / re.sub(r"\W+", "_", request.node.name)[:120]
    real_gpus = count_real_gpus() if options.real_gpu else None
    return Lab(options.build_dir, tmp_path, real_gpus, recordings)


@pytest.fixture(params=["on", "off"], ids=lambda state: f"cupti_{state}")
def cupti(request):
    """For tests whose figures must not depend on CUPTI."""
    return request.param
