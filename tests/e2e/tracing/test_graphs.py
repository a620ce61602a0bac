"""Graph memory counts when it is launched, and a capture survives the profiler."""

import pytest
from harness import MiB, expect, functions, one


@pytest.mark.parametrize("launches", [0, 3])
def test_nodes_count_at_each_launch_and_not_at_capture(lab, launches, cupti):
    run = lab.scenario("graph_frees_its_memory", launches, cupti=cupti)

    assert run.stages() == {"captured": 0}
    expect(run.device(), allocations=2 * launches, frees=2 * launches, leaked_bytes=0)
    expect(run.device(), peak_bytes=4 * MiB if launches else 0)


def test_memory_outlives_its_graph_with_the_captures_stack(lab, cupti):
    run = lab.scenario("memory_outlives_its_graph", "never", cupti=cupti)

    assert run.stages() == {"captured": 0, "launched": 4 * MiB, "destroyed": 4 * MiB}
    expect(run.leak(), kind="graph", bytes=4 * MiB, count=1)
    assert "record_allocation" in functions(run.leak())
    expect(one(run.device()["pools"], type="graph"), used_bytes=4 * MiB)


@pytest.mark.parametrize("way", ["cuMemFree", "cuMemFreeAsync", "graph"])
def test_each_way_to_free_graph_memory(lab, way, cupti):
    run = lab.scenario("memory_outlives_its_graph", way, cupti=cupti)

    expect(run.device(), allocations=1, frees=1, leaked_bytes=0)
    if way == "graph":
        assert run.stages()["free captured"] == 4 * MiB


def test_auto_free_frees_before_the_next_launch(lab, cupti):
    run = lab.scenario("auto_free_on_launch", cupti=cupti)

    expect(run.device(), allocations=3, frees=2, peak_bytes=4 * MiB, leaked_bytes=4 * MiB)


@pytest.mark.parametrize("function", ["cuGraphAddMemAllocNode", "cuGraphAddNode"])
def test_explicit_nodes(lab, function, cupti):
    run = lab.scenario("explicit_nodes", function, cupti=cupti)

    assert run.stages() == {"built": 0}
    expect(run.device(), allocations=2, frees=1, peak_bytes=6 * MiB)
    expect(run.leak(), kind="graph", bytes=2 * MiB)
    assert functions(run.leak())[0] == "explicit_nodes"


@pytest.mark.threads
def test_global_capture_survives_work_on_any_thread(lab, cupti):
    run = lab.scenario("work_beside_a_capture", cupti=cupti)

    expect(run.device(), allocations=3, frees=3, peak_bytes=64 * MiB)
    assert sum(failure["count"] for failure in run.report["failures"]) == 2
