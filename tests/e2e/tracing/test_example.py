"""The example and the Python clients: unmodified programs, with figures known from the source."""

import importlib.util
import sys

import pytest
from harness import ROOT, SOURCES, MiB, expect, line_of, unavailable

SOURCE = ROOT / "examples/leak.cu"


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_example_gives_exact_figures_and_the_leaks_line(lab, runtime, cupti):
    run = lab.trace(lab.programs / f"leak_{runtime}", cupti=cupti)

    assert run.stdout == "filtered 3 times\n"
    expect(run.report, complete=True, warnings=[], simulated=lab.real_gpus is None)
    expect(run.cupti, state=cupti)
    expect(run.report["totals"], leaked_bytes=3 * MiB, leaked_allocations=3)
    expect(run.device(), live_bytes=3 * MiB, peak_bytes=35 * MiB, allocations=7, frees=4)
    expect(run.usage("load"), allocated_bytes=16 * MiB, live_bytes=0, after_bytes=16 * MiB)
    expect(run.region("process", "filter"), calls=3)
    expect(
        run.usage("process", "filter"),
        allocated_bytes=51 * MiB,
        live_bytes=3 * MiB,
        peak_bytes=19 * MiB,
        device_peak_bytes=35 * MiB,
        before_bytes=16 * MiB,
        after_bytes=19 * MiB,
    )
    leak = run.leak()
    expect(leak, kind="device", device=0, bytes=3 * MiB, count=3, api="cudaMalloc")
    expect(leak, region=["process", "filter", "histogram"], owner="program")
    # cuda_runtime.h has a template around cudaMalloc, which is compiled into the program.
    frame = next(f for f in leak["stack"] if not f["file"].endswith("cuda_runtime.h"))
    line = line_of(SOURCE, "Never freed")
    expect(frame, function="clear_histogram", line=line, module=f"leak_{runtime}")
    assert frame["file"].endswith("leak.cu")
    for text in ("35.0 MiB", "histogram", "clear_histogram", f"leak.cu:{line}"):
        assert text in run.stderr


def trace_script(lab, script, package, cupti):
    for name in (package, "nvtx"):
        if not importlib.util.find_spec(name):
            unavailable(f"the Python package {name}")
    variables = {"NUMBA_CUDA_DRIVER": lab.sim / "libcuda.so.1"} if lab.real_gpus is None else {}
    return lab.trace(sys.executable, SOURCES / "python" / script, cupti=cupti, **variables)


@pytest.mark.no_sanitizer
def test_numba(lab, cupti):
    run = trace_script(lab, "numba_arrays.py", "numba", cupti)

    expect(run.report, complete=True)
    expect(run.device(), peak_bytes=12 * MiB, allocations=5, leaked_bytes=MiB)
    expect(run.usage("load"), allocated_bytes=4 * MiB, live_bytes=0)
    expect(run.region("train", "step"), calls=3)
    expect(run.usage("train", "step"), allocated_bytes=24 * MiB, peak_bytes=8 * MiB)
    expect(run.leak(), bytes=MiB, region=["cache"])


@pytest.mark.no_sanitizer
def test_cuda_python(lab, cupti):
    run = trace_script(lab, "cuda_python.py", "cuda", cupti)

    expect(run.report, complete=True)
    expect(run.device(), peak_bytes=8 * MiB, allocations=3, frees=2, leaked_bytes=MiB)
    expect(run.usage("solve", domain="physics"), allocated_bytes=8 * MiB, live_bytes=0)
    expect(run.usage("solve", "halo", domain="physics"), peak_bytes=2 * MiB, before_bytes=6 * MiB)
    expect(run.leak(), bytes=MiB, region=["output"], api="cuMemAlloc")
