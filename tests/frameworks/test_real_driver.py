"""Real frameworks on NVIDIA's real driver library answer the same with and without the profiler.

With no device they get as far as the driver's refusal, which shows that they have reached it.
"""

import re
from pathlib import Path

import pytest
from harness import ROOT, SOURCES, expect, unavailable

DRIVER = ROOT / ".deps/driver/cuda-compat"


def messages(text):
    """What a framework logged, without its time stamps and process ids."""
    return re.sub(r"\b0x[0-9a-f]+|[\d:.-]{4,} *", "", text).split()


@pytest.mark.parametrize(
    ("framework", "refusal"),
    [
        ("tensorflow", "CUDA_ERROR_NO_DEVICE"),
        ("jax", "CUDA_ERROR_NO_DEVICE"),
        ("cupy", "cudaErrorNoDevice"),
        ("torch", "No CUDA GPUs are available"),
        ("torch_after_cuda", "cuInit: 100"),
        ("nccl", "ncclCommInitAll: 1"),
    ],
)
def test_same_results_and_errors(lab, request, framework, refusal):
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a GPU, whose kernel driver would answer")
    if not DRIVER.exists():
        unavailable("NVIDIA's driver library")
    lab.timeout_s = 300
    command = (request.config.option.pytorch, SOURCES / "frameworks/start.py", framework)
    options = {"LD_LIBRARY_PATH": DRIVER, "NCCL_SOCKET_IFNAME": "lo"}

    plain = lab.execute(*command, **options)
    run = lab.execute(*command, LD_PRELOAD=lab.library, summary="off", **options)

    assert refusal in plain.stdout + plain.stderr
    assert run.stdout == plain.stdout
    assert messages(run.stderr) == messages(plain.stderr)
    expect(run.report, complete=True, leaks=[], warnings=["CUDA found no device (error 100)."])
