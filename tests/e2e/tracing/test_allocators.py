"""Memory inside allocators: a stand-in for PyTorch's, and pools announced through the API."""

import pytest
from harness import MiB, expect, functions, one

pytestmark = pytest.mark.threads


@pytest.fixture
def trace(lab):
    return lambda *words, **options: lab.scenario(*words, program="allocators", **options)


def allocator(run, name):
    return one(run.device()["allocators"], name=name)


def test_tensors_and_other_memory_are_in_one_list(trace, cupti):
    run = trace("tensors_beside_an_extension", "exit", cupti=cupti)

    peak_bytes = 67 * MiB + 512
    expect(run.device(), peak_bytes=264 * MiB, peak_in_use_bytes=peak_bytes, in_use_bytes=512)
    figures = {"allocated_bytes": 512, "peak_allocated_bytes": 3 * MiB + 512}
    expect(allocator(run, "pytorch"), **figures, reserved_bytes=200 * MiB)
    expect(allocator(run, "pytorch"), parent=None, sees_blocks=True)
    expect(run.device()["framework"], **figures, reserved_bytes=200 * MiB, name="pytorch")
    holders = run.device()["in_use"]["peak"]["holders"]
    assert [(it["kind"], it["bytes"]) for it in holders] == [
        ("device", 64 * MiB),
        ("tensor", 3 * MiB),
        ("tensor", 512),
    ]
    expect(run.usage("step"), peak_in_use_bytes=67 * MiB, in_use_bytes=0)
    expect(run.usage("step")["framework"], peak_bytes=3 * MiB)
    expect(run.report, leaks=[], warnings=[], complete=True)
    assert "By owner: program 64.0 MiB, pytorch 3.00 MiB" in run.stderr
    assert run.notes["reports_received"] == 4  # Every call still reaches the framework's profiler.


def test_one_tensor_does_not_hide_other_memory_from_a_gate(lab, trace):
    path = trace("tensors_beside_an_extension", "exit").path

    lab.cli("check", path, "--max-region-peak", "step=67MiB")
    for flags in ("--max-region-peak", f"step={67 * MiB - 1}"), ("--max-peak", "263MiB"):
        first_blamed = lab.cli("check", path, *flags, status=1).stdout.split(" from ")[1]
        assert "extension_buffer" in first_blamed


@pytest.mark.sim_only
def test_a_kill_loses_none_of_the_bytes_in_use(lab, trace):
    (state,) = trace("tensors_beside_an_extension", "die", status=-9).folder.iterdir()
    run = lab.cli("report", state, "-o", "report.json")

    expect(run.device(), peak_in_use_bytes=67 * MiB + 512, in_use_bytes=512)
    expect(run.usage("step"), peak_in_use_bytes=67 * MiB)


@pytest.mark.sim_only
def test_a_kill_late_in_a_run_leaves_a_readable_state(lab, trace):
    (state,) = trace("killed_after_many_tensors", status=-9).folder.iterdir()
    run = lab.cli("report", state, "-o", "report.json")

    expect(run.device(), peak_in_use_bytes=3 * MiB, in_use_bytes=MiB)


def test_exports_count_every_byte_in_use_once(lab, trace):
    path = trace("tensors_beside_an_extension", "exit").path

    def folded(*flags):
        lines = lab.cli("report", path, "--format", "folded", *flags).stdout.splitlines()
        return sorted(int(line.rpartition(" ")[2]) for line in lines)

    assert folded() == [512, 3 * MiB, 64 * MiB]
    assert folded("--measure", "live") == [512]
    assert folded("--tensors") == [512, 3 * MiB]
    metrics = lab.cli("report", path, "--format", "prometheus").stdout.splitlines()
    for name in "gpumemtrace_peak_in_use_bytes{", "gpumemtrace_region_peak_bytes{":
        (line,) = (line for line in metrics if line.startswith(name))
        assert int(line.split()[-1]) in (67 * MiB, 67 * MiB + 512)


@pytest.mark.parametrize("depth", [64, 0])
def test_a_segment_is_known_by_the_tensors_in_it_whoever_allocated_it(trace, depth):
    clean = trace("tensors_in_a_plugged_in_pool", "clean", stack_depth=depth, fail_on_leak=1)
    expect(allocator(clean, "pytorch"), reserved_bytes=32 * MiB, allocated_bytes=8 * MiB)
    expect(clean.device(), peak_in_use_bytes=9 * MiB, peak_bytes=33 * MiB)
    expect(one(clean.report["sites"], kind="segment"), carved=True, at_peak_bytes=32 * MiB)

    # With no stacks, the segment and the leak come from one site.
    leaky = trace("tensors_in_a_plugged_in_pool", "leak", stack_depth=depth)
    expect(leaky.leak(), bytes=MiB, kind="device")


def test_a_tensor_may_span_mapped_pages(trace):
    run = trace("tensors_in_mapped_pages")

    expect(allocator(run, "pytorch"), reserved_bytes=4 * MiB, peak_reserved_bytes=6 * MiB)
    expect(run.device(), peak_in_use_bytes=5 * MiB, in_use_bytes=MiB, live_bytes=4 * MiB)
    expect(run.report, leaks=[], warnings=[])


def test_segments_whose_blocks_cannot_be_seen_count_whole(trace):
    run = trace("cache_with_no_tensors", fail_on_leak=1)

    expect(allocator(run, "pytorch"), sees_blocks=False, reserved_bytes=6 * MiB)
    expect(run.device(), peak_in_use_bytes=6 * MiB, framework=None)
    expect(run.usage("step"), peak_in_use_bytes=6 * MiB, framework=None)
    assert "not its tensors" in run.warnings


def test_a_tensor_that_does_not_fit_blames_all_that_is_in_use(trace):
    failure = one(trace("tensor_that_does_not_fit").report["failures"], kind="tensor")

    expect(failure, framework_allocated_bytes=2 * MiB, framework_reserved_bytes=20 * MiB)
    assert [holder["bytes"] for holder in failure["holders"]] == [8 * MiB, 2 * MiB]
    assert any("extension_buffer" in name for name in functions(failure["holders"][0]))


def test_growth_in_nested_pools_counts_once(lab, trace):
    run = trace("nested_pools_grow")

    expect(one(run.report["growth"], api="slab"), bytes_per_call=MiB)
    parents = {it["name"]: it["parent"] for it in run.device()["allocators"]}
    assert parents == {"pytorch": None, "arena": "pytorch", "slab": "arena"}
    expect(allocator(run, "arena"), reserved_bytes=240 * MiB, allocated_bytes=120 * MiB)
    expect(run.device(), peak_in_use_bytes=60 * MiB, peak_bytes=480 * MiB)
    lab.cli("check", run.path, "--max-growth", "8MiB")
    lab.cli("check", run.path, "--max-growth", 8 * MiB - 1, status=1)


def test_a_block_that_a_pool_never_got_back(lab, trace):
    run = trace("arena_block_never_returned", "addresses")

    expect(run.device(), peak_in_use_bytes=65 * MiB, in_use_bytes=0, peak_bytes=257 * MiB)
    expect(allocator(run, "arena"), allocated_bytes=64 * MiB, reserved_bytes=0)
    expect(run.report["totals"], leaked_bytes=0)
    assert "never got back 64.0 MiB" in run.stderr and "No leaks" not in run.stderr
    lab.cli("check", run.path, "--max-region-peak", "solve=1MiB", status=1)


def test_a_pool_that_announces_offsets_is_told_so(lab, trace):
    run = trace("arena_block_never_returned", "offsets")

    expect(run.device(), peak_in_use_bytes=257 * MiB)
    expect(allocator(run, "arena"), peak_allocated_bytes=64 * MiB, unplaced_blocks=1)
    assert "Announce blocks by their device addresses" in run.warnings
    lab.cli("check", run.path, "--max-region-peak", "solve=63MiB", status=1)
    lab.cli("check", run.path, "--max-region-peak", "solve=64MiB", status=3)
    lab.cli("check", run.path, "--max-region-peak", "solve=65MiB")


def test_pools_past_the_limit_share_a_row(trace):
    run = trace("many_pools")

    expect(allocator(run, "(other pools)"), peak_allocated_bytes=9040, allocated_bytes=0)
    assert sum(it["allocated_bytes"] for it in run.device()["allocators"]) == 10


@pytest.mark.parametrize(("kind", "domain"), [("default", ""), ("named", "app")])
def test_a_librarys_range_on_a_worker_leaves_its_blocks_in_the_users(trace, kind, domain):
    run = trace("worker_in_a_library_range", kind)

    assert run.usage("backward", domain=domain)["allocated_bytes"] == 3 * MiB
    assert run.usage("reduce", domain="library")["allocated_bytes"] == 3 * MiB
