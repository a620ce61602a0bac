"""What `run --sim` does about NVIDIA's runtime and libraries, which need a real driver."""

import re
import sys

import pytest
from harness import SOURCES, KiB, MiB, expect

pytestmark = pytest.mark.sim_only


@pytest.mark.no_sanitizer
def test_stand_ins_hold_memory_and_fail_by_name(lab):
    run = lab.cli("run", "--sim", "--", sys.executable, SOURCES / "python/stand_ins.py")
    expect(run.leak(owner="cuBLAS"), bytes=8 * MiB + 129 * KiB, count=3)
    expect(run.notes, product=0, product_without_handle=1, gathered=3 * 7)
    expect(run.notes, factorization=15, recurrence=3000, graphics=801)
    refused = re.findall(r"simulated GPU: (\w+) is not simulated", run.stderr)
    assert refused == ["cublasSgetrfBatched", "cudnnRNNForward", "cudaGraphicsMapResources"]


def test_a_program_with_nvidias_static_runtime_is_told_what_to_do(lab):
    run = lab.cli("run", "--sim", "--", lab.programs / "leak_nvidia_static", status=None)
    assert run.status != 0
    (line,) = [line for line in run.stderr.splitlines() if "-cudart shared" in line]
    assert "wheel" in line
