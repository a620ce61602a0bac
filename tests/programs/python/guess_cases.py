"""Run by pytest with the plug-in, on the simulated GPU."""

from ctypes import byref, c_int, c_size_t

import pytest
from small_gpu import Buffer, MiB, driver

pytestmark = pytest.mark.gpu_peak_limit("4MiB")


def read_a_result():
    buffer, result = Buffer(MiB), c_int()
    driver.gpumemtrace_sim_skip_work()
    assert driver.cuMemcpyDtoH_v2(byref(result), buffer.address, c_size_t(4)) == 0
    return result.value


def test_reads_and_goes_on():
    Buffer(MiB + read_a_result())


def test_reads_at_its_end():
    read_a_result()


def test_follows_a_read():
    Buffer(MiB)


def test_is_refused():
    driver.cuGreenCtxCreate()
