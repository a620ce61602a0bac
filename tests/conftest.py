"""The options and the main fixture of the Python tests."""

import ctypes
import re
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


def absolute(text):
    return Path(text).resolve()


def pytest_addoption(parser):
    default_build = Path(__file__).resolve().parents[1] / "build"
    parser.addoption("--build-dir", type=absolute, default=default_build, help="what to test")
    parser.addoption("--real-gpu", action="store_true", help="use the GPU, not the simulator")
    parser.addoption("--record", type=absolute, help="folder for recordings and raw events")
    parser.addoption("--emulator", help="the qemu-user command that runs a cross-compiled build")
    parser.addoption("--pytorch", metavar="PYTHON", help="run tests/pytorch with this interpreter")
    parser.addoption("--frameworks", action="store_true", help="run tests/frameworks with it too")


def pytest_ignore_collect(collection_path, config):
    optional = {"pytorch": config.option.pytorch, "frameworks": config.option.frameworks}
    is_a_suite = collection_path.parent == Path(__file__).parent
    return (is_a_suite and not optional.get(collection_path.name, True)) or None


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
    return Lab(options.build_dir, tmp_path, real_gpus, recordings, options.emulator)
