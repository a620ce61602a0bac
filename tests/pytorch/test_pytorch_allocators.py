"""Each of PyTorch's allocators agrees with PyTorch's own counters, or the report says why not."""

import pytest
from harness import MiB, expect, one


@pytest.fixture
def tensors_in(lab, python, scripts):
    def run(mode, setting=""):
        words = scripts / "allocators.py", mode, lab.programs / "libtorch_plug_in.so"
        flags = "--max-leak=0", "--record=run.rec"
        done = python(*words, flags=flags, PYTORCH_CUDA_ALLOC_CONF=setting)
        assert lab.cli("report", done.folder / "run.rec", "-o", "r.json").report == done.report
        return done

    return run


@pytest.mark.parametrize(
    ("mode", "setting"),
    [("pool", ""), ("plugged_in_pool", ""), ("plain", "expandable_segments:True")],
)
def test_caches_agree_with_pytorch(tensors_in, mode, setting):
    run = tensors_in(mode, setting)

    notes = run.notes
    live, peak = notes["memory_allocated"], notes["max_memory_allocated"]
    allocator = one(run.device()["allocators"], name="pytorch", sees_blocks=True)
    expect(allocator, allocated_bytes=live, peak_allocated_bytes=peak)
    expect(allocator, reserved_bytes=notes["memory_reserved"])
    expect(run.device(), in_use_bytes=live, peak_in_use_bytes=peak)
    expect(run.report, warnings=[], suppressions=[])


def test_the_async_back_end_has_each_tensor_as_a_segment(tensors_in):
    run = tensors_in("plain", "backend:cudaMallocAsync")

    expect(one(run.device()["allocators"]), sees_blocks=False)
    live, peak = run.notes["memory_allocated"], run.notes["max_memory_allocated"]
    expect(run.device(), in_use_bytes=live, peak_in_use_bytes=peak)
    assert "not its tensors" in run.warnings


def test_the_tensors_of_a_replaced_allocator_are_no_leak(tensors_in):
    run = tensors_in("replaced")

    expect(run.device(), in_use_bytes=86 * MiB, peak_in_use_bytes=353 * MiB)
    expect(one(run.report["suppressions"]), rule="builtin:pytorch-plugged-in-tensors")
    assert "replaced PyTorch's allocator" in run.warnings
