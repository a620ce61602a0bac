"""Drivers that are not the simulator: NVIDIA's own with no GPU, and one that has almost nothing."""

import json
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, SOURCES, expect, exports, one, unavailable

pytestmark = pytest.mark.no_gpu

DEPS = ROOT / ".deps"
MEMORY_RELATED = re.compile(
    r"cu(?!dbg|.*Memcpy|.*Memset).*(Mem|Array|Alloc|Free|Ipc|Multicast"
    r"|(Ctx|Stream|Event|Module|Library|Graph|GraphExec)"
    r"(Create|Destroy|Retain|Release|Reset$|Attach$|Detach|Load|Unload|Instantiate|Launch|Clone))"
)


@pytest.fixture
def real_driver():
    folder = DEPS / "driver/cuda-compat"
    if not (folder / "libcuda.so.1").exists():
        unavailable("NVIDIA's driver library")
    return folder


def test_every_look_up_gives_our_wrapper(lab, real_driver):
    hooks = lab.hooks()
    script = SOURCES / "python/look_ups.py"
    run = lab.execute(
        sys.executable, script, *hooks, LD_PRELOAD=lab.library, LD_LIBRARY_PATH=real_driver
    )

    result = json.loads(run.stdout)
    assert "cuMemAlloc_v2" in hooks
    too_new = ["cuStreamBeginRecaptureToGraph", "cuStreamBeginRecaptureToGraph_ptsz"]  # CUDA 13.3
    expect(result, wrong=[], unreached=[])
    assert result["absent"] in ([], too_new)


RUNTIME_CALLS = "cudaMalloc cudaGetDeviceCount cudaMallocHost cudaFree cudaDriverGetVersion"


@pytest.mark.parametrize(
    ("file", "calls"),
    [
        ("libcudart.so.12", RUNTIME_CALLS),
        ("libcudart.so.13", RUNTIME_CALLS),
        ("libcublas.so.13", "cublasCreate_v2"),
        ("libcufft.so.12", "cufftPlan1d"),
    ],
)
def test_nvidias_libraries_return_what_they_return_without_us(lab, real_driver, file, calls):
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a GPU, whose kernel driver would answer")
    library = lab.nvidia_library(file)
    command = [sys.executable, SOURCES / "python/call_library.py", library, *calls.split()]
    search = f"{real_driver}:{library.parent}"

    plain = lab.execute(*command, LD_LIBRARY_PATH=search)
    run = lab.execute(*command, LD_LIBRARY_PATH=search, LD_PRELOAD=lab.library)

    assert run.stdout == plain.stdout
    assert run.notes[calls.split()[0]] != 0
    expect(run.report, simulated=False, devices=[], leaks=[])
    assert "no device" in run.warnings and "no device" in run.stderr
    lab.cli("check", run.path, status=3)


def test_program_linked_to_nvidias_runtime_fails_as_it_does_without_us(lab, real_driver):
    program = lab.build / "examples/leak"
    options = {"LD_LIBRARY_PATH": real_driver, "CUDA_VISIBLE_DEVICES": "", "status": 1}

    plain = lab.execute(program, **options)
    run = lab.execute(program, LD_PRELOAD=lab.library, summary="off", **options)

    assert plain.stderr.startswith("CUDA failed") and plain.stderr in run.stderr
    expect(one(run.report["failures"]), api="cudaMalloc", region=["load"])


def test_every_memory_export_is_hooked_or_excluded_with_a_reason(lab, real_driver):
    related = set(filter(MEMORY_RELATED.match, exports(real_driver / "libcuda.so.1")))
    unhooked = related - set(lab.hooks())
    excluded = set()
    for line in Path(__file__).with_name("unhooked_exports.txt").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        pattern, reason = line.split(maxsplit=1)
        matches = {name for name in unhooked if re.fullmatch(pattern, name)}
        assert matches, f"{pattern} ({reason}) excludes nothing"
        excluded |= matches

    assert sorted(unhooked - excluded) == []


@pytest.mark.parametrize("variant", ["bare", "bare_with_device"])
def test_driver_that_lacks_the_functions_we_only_query(lab, variant, cupti):
    run = lab.execute(
        sys.executable,
        SOURCES / "python/bare_client.py",
        LD_PRELOAD=lab.library,
        LD_LIBRARY_PATH=lab.programs / variant,
        cupti=cupti,
    )

    device = one(run.report["devices"])
    expect(device, peak_bytes=7000, leaked_bytes=3000, allocations=3, frees=1, total_bytes=0)
    if variant == "bare_with_device":
        expect(device, ordinal=1, uuid="MIG-01220000-0000-0000-0000-000000000000")
    expect(run.report, simulated=False)
    expect(one(run.report["failures"]), bytes=1 << 40, free_bytes=None, live_bytes=7000)
