"""Run by pytest under the profiler, with a cap of 64 MiB. Every case passes."""

import gc
import json
import sys
from ctypes import byref, c_size_t, c_void_p

import gpumemtrace as gmt
import pytest
from small_gpu import Buffer, MiB, driver


def test_peaks():
    gmt.reset_peak_memory_stats()
    kept = Buffer(MiB)
    Buffer(4 * MiB)
    assert (gmt.memory_allocated(), gmt.max_memory_allocated("cuda:0")) == (MiB, 5 * MiB)
    gmt.reset_max_memory_allocated()
    assert (gmt.max_memory_allocated(0), gmt.max_memory_reserved()) == (MiB, 5 * MiB)
    gmt.reset_max_memory_reserved()
    assert (gmt.memory_reserved("cuda"), gmt.max_memory_reserved()) == (MiB, MiB)
    assert gmt.mem_get_info() == (63 * MiB, 64 * MiB)
    assert "Allocated" in gmt.memory_summary()
    del kept


def test_stats_and_empty_cache():
    address = c_void_p()
    assert driver.cuMemAllocAsync(byref(address), c_size_t(MiB), None) == 0
    (pool,) = gmt.memory_stats()["pools"]
    assert (pool["type"], pool["used_bytes"]) == ("default", MiB)
    assert driver.cuMemFree_v2(address) == 0
    stats = gmt.memory_stats()
    assert stats["idle_bytes"] == stats["pool_idle_bytes"] == pool["reserved_bytes"]
    assert (stats["limit_bytes"], stats["allocations"]) == (64 * MiB, stats["frees"])
    gmt.empty_cache()
    assert gmt.memory_reserved() == 0


def test_measure():
    with gmt.measure("load", synchronize=True) as done:
        Buffer(8 * MiB)
        kept = Buffer(2 * MiB), b"x" * (32 * MiB)
    figures = done.as_dict()
    assert (done.before_bytes, done.after_bytes, done.peak_bytes) == (0, 2 * MiB, 8 * MiB)
    assert (figures["free_before_bytes"], figures["free_after_bytes"]) == (64 * MiB, 62 * MiB)
    assert figures["host_rss_delta_bytes"] >= 30 * MiB and figures["elapsed_s"] > 0
    assert done.message.startswith("load: GPU 0 0 B -> 2.00 MiB (+2.00 MiB), peak 8.00 MiB;")
    with gmt.measure("drop") as done:
        del kept
    assert done.delta_bytes == -2 * MiB and "(-2.00 MiB)" in str(done)


@pytest.mark.parametrize(("collect", "left_bytes"), [(False, MiB), (True, 0)])
def test_measure_collects_garbage_on_request(collect, left_bytes):
    gc.disable()
    with gmt.measure("cycle", collect_garbage=collect) as done:
        cycle = [Buffer(MiB)]
        cycle.append(cycle)
        del cycle
    gc.enable()
    gc.collect()
    assert done.delta_bytes == left_bytes


def test_decorator_recurses_and_lets_exceptions_through():
    lines = []

    @gmt.measure("descend", log=lines.append)
    def descend(depth):
        Buffer(depth * MiB + 512)
        return descend(depth - 1) if depth else 1 / 0

    with pytest.raises(ZeroDivisionError):
        descend(1)
    assert ["peak 512 B" in lines[0], "peak 1.00 MiB" in lines[1]] == [True, True]


def test_ballast_and_limit():
    assert gmt.reserve("60 MiB")
    with pytest.raises(gmt.OutOfMemoryError, match="4.00 MiB of 64.0 MiB is free"):
        gmt.reserve(8 * MiB)
    with pytest.raises(MemoryError):
        Buffer(8 * MiB)
    assert gmt.memory_stats()["ballast_bytes"] == 60 * MiB
    gmt.release()
    gmt.set_limit(None)
    Buffer(128 * MiB)
    gmt.set_limit("64m")
    assert gmt.mem_get_info() == (64 * MiB, 64 * MiB)


def test_custom_pool_and_snapshot(tmp_path):
    gmt.block_allocated("arena", 0, 1000)
    assert gmt.memory_stats()["custom_bytes"] == 1000
    now = gmt.snapshot(tmp_path / "now.json")
    gmt.block_freed("arena", 0)
    assert now == json.loads((tmp_path / "now.json").read_text())
    assert [site["live_bytes"] for site in now["sites"] if site["kind"] == "custom"] == [1000]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gmt.set_limit("lots"), ValueError, '"lots" is not a size'),
        (lambda: gmt.set_limit(-1), ValueError, "-1 is not a valid size"),
        (lambda: gmt.reserve(1 << 64), ValueError, "not a valid size"),
        (lambda: gmt.memory_allocated("cpu"), ValueError, "is not a GPU"),
        (lambda: gmt.memory_allocated(99), ValueError, "There is no GPU 99"),
        (lambda: gmt.snapshot("/no/such/file"), gmt.Error, "/no/such/file"),
        (lambda: gmt.measure(print), TypeError, "takes a tag"),
        (lambda: gmt.measure("lazy")(lambda: (yield)), TypeError, "before its body runs"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_torch_is_not_imported():
    assert "torch" not in sys.modules
