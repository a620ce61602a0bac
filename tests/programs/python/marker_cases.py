"""Run by pytest with the plug-in. Each name says whether the case passes."""

import pytest
from small_gpu import Buffer, MiB

pytestmark = pytest.mark.gpu_peak_limit("4MiB")
kept = []


@pytest.fixture
def weights():
    return Buffer(32 * MiB)


def test_passes_at_the_limit_beside_a_fixture(weights):
    Buffer(4 * MiB)


def test_fails_one_byte_over():
    Buffer(4 * MiB + 1)


@pytest.mark.gpu_peak_limit(8 * MiB)
def test_passes_by_the_closer_marker():
    Buffer(8 * MiB)


@pytest.mark.gpu_leak_limit
def test_passes_with_locals_and_garbage():
    cycle = [Buffer(MiB)]
    cycle.append(cycle)


@pytest.mark.gpu_leak_limit("1KiB", device=0)
def test_fails_by_leaking():
    kept.append(Buffer(2000))


@pytest.mark.gpu_leak_limit("some")
def test_fails_for_a_bad_size():
    pass
