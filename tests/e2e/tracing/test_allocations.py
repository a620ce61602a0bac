"""Each kind of allocation, each route to the driver, and contexts that end too soon."""

import json

import pytest
from harness import SOURCES, KiB, MiB, expect, functions, line_of, one

RUNTIMES = ["runtime_static", "runtime_shared"]


def test_live_peak_and_leak(lab, cupti):
    run = lab.scenario("one_leak", cupti=cupti)

    device = run.device()
    expect(device, live_bytes=1000, peak_bytes=8 * MiB, leaked_bytes=1000, allocations=3, frees=2)
    expect(device, total_bytes=run.notes["total_bytes"], reserved_bytes=1000)
    assert device["uuid"].startswith(("GPU-", "MIG-")) and device["name"]
    assert [holder["bytes"] for holder in device["peak"]["holders"]] == [5 * MiB, 3 * MiB]
    expect(run.leak(), kind="device", bytes=1000, count=1, api="cuMemAlloc", region=[])
    line = line_of(SOURCES / "driver/basics.cpp", "The one leak")
    expect(run.leak()["stack"][0], function="one_leak", line=line, module="driver")
    expect(run.report["process"], pid=run.pid, ended="exit", rank=None)
    assert run.report["process"]["command"][1:] == ["one_leak"]


def test_sites_hold_the_same_figures_as_their_device(lab):
    run = lab.scenario("one_leak")

    sites = run.report["sites"]
    assert sorted(site["at_peak_bytes"] for site in sites) == [0, 3 * MiB, 5 * MiB]
    site = one(sites, leaked_bytes=1000)
    assert [run.report["frames"][index] for index in site["frames"]] == run.leak()["stack"]


@pytest.mark.parametrize("route", ["dlsym", "cuGetProcAddress", "cuGetProcAddress_v2"])
def test_functions_that_were_looked_up_are_counted(lab, route):
    run = lab.scenario("by_route", route, cupti="off")

    expect(run.device(), allocations=3, frees=2, peak_bytes=5 * MiB, leaked_bytes=MiB)


def test_pinned_and_managed_memory_are_counted_apart(lab, cupti):
    run = lab.scenario("other_kinds", cupti=cupti)

    pitched_bytes = run.notes["pitch_bytes"] * 30
    expect(run.device(), peak_bytes=pitched_bytes, allocations=1)
    expect(run.report["managed"], live_bytes=2 * MiB, peak_bytes=3 * MiB, leaked_bytes=2 * MiB)
    expect(run.report["pinned"], live_bytes=4 * KiB, peak_bytes=12 * KiB, leaked_bytes=4 * KiB)
    assert [(leak["kind"], leak["bytes"]) for leak in run.report["leaks"]] == [
        ("managed", 2 * MiB),
        ("pitched", pitched_bytes),
        ("pinned", 4 * KiB),
    ]
    expect(run.report["totals"], leaked_bytes=2 * MiB + pitched_bytes + 4 * KiB)


def test_registered_memory_is_counted_apart(lab, cupti):
    run = lab.scenario("registered_memory", cupti=cupti)

    expect(run.report["registered"], live_bytes=64 * KiB, peak_bytes=192 * KiB, frees=1)
    expect(run.report["pinned"], peak_bytes=0)
    expect(run.report["totals"], leaked_bytes=0)


def test_arrays_are_estimates(lab, cupti):
    run = lab.scenario("arrays", cupti=cupti)

    mipmap_bytes = 4 * (256**2 + 128**2 + 64**2)
    assert [leak["bytes"] for leak in run.report["leaks"]] == [MiB, 512 * KiB, mipmap_bytes]
    for leak in run.report["leaks"]:
        expect(leak, kind="array", estimated=True)
    expect(run.device(), peak_bytes=4 * MiB, allocations=5, frees=2)


@pytest.mark.parametrize("program", ["driver", *RUNTIMES])
def test_block_is_freed_on_its_own_device(lab, program, cupti):
    run = lab.scenario("free_from_other_device", program=program, gpus=2, cupti=cupti)

    expect(run.device(0), live_bytes=MiB, frees=0)
    expect(run.device(1), live_bytes=0, peak_bytes=2 * MiB, frees=1)


@pytest.mark.sim_only
def test_visible_devices_are_renumbered_and_keep_their_uuid(lab, cupti):
    plain = lab.scenario("free_from_other_device", gpus=3)
    swapped = lab.scenario(
        "free_from_other_device", gpus=3, cupti=cupti, CUDA_VISIBLE_DEVICES="1,0"
    )

    expect(swapped.device(0), live_bytes=MiB, uuid=plain.device(1)["uuid"])
    expect(swapped.device(1), peak_bytes=2 * MiB, uuid=plain.device(0)["uuid"])


@pytest.mark.parametrize("program", RUNTIMES)
def test_each_runtime_function_is_named_and_counted_once(lab, program, cupti):
    run = lab.scenario("every_function", "leak", program=program, cupti=cupti)

    assert {leak["bytes"]: (leak["api"], leak["kind"]) for leak in run.report["leaks"]} == {
        1000: ("cudaMalloc", "device"),
        run.notes["pitch_bytes"] * 30: ("cudaMallocPitch", "pitched"),
        3000: ("cudaMallocManaged", "managed"),
        4000: ("cudaMallocHost", "pinned"),
        5000: ("cudaHostAlloc", "pinned"),
        6000: ("cudaMallocAsync", "pool"),
        7000: ("cudaMallocAsync", "pool"),
    }
    expect(run.report["totals"], leaked_allocations=7)
    assert {functions(leak)[0] for leak in run.report["leaks"]} == {"every_function"}


@pytest.mark.parametrize("program", RUNTIMES)
def test_each_runtime_free_is_seen(lab, program, cupti):
    run = lab.scenario("every_function", "free", program=program, cupti=cupti)

    expect(run.report, leaks=[], failures=[])
    expect(run.device(), allocations=4, frees=4, live_bytes=0)


@pytest.mark.sim_only
def test_each_local_plugin_reaches_its_own_runtime(lab):
    plugins = [lab.programs / f"libruntime_plugin_{major}.so" for major in (12, 13)]
    run = lab.scenario("plugins_with_runtimes", *plugins)

    assert (run.notes["first_version"] // 1000, run.notes["second_version"] // 1000) == (12, 13)
    for size_bytes in (MiB, 2 * MiB):
        expect(run.leak(bytes=size_bytes), api="cudaMalloc", count=1)


@pytest.mark.parametrize("program", RUNTIMES)
def test_leak_survives_cuda_device_reset(lab, program, cupti):
    run = lab.scenario("leak_then_reset", program=program, cupti=cupti)

    expect(run.leak(), bytes=3 * MiB, count=1)
    expect(run.device(), live_bytes=0, peak_bytes=3 * MiB, leaked_bytes=3 * MiB, frees=1)


@pytest.mark.parametrize(
    ("program", "scenario"),
    [("driver", "release_during_exit"), *((name, "leak_then_exit") for name in RUNTIMES)],
)
def test_leak_survives_the_release_during_exit(lab, program, scenario, cupti):
    run = lab.scenario(scenario, program=program, cupti=cupti)

    expect(run.leak(), bytes=3 * MiB, count=1)
    expect(run.device(), live_bytes=3 * MiB, leaked_bytes=3 * MiB, frees=0)


@pytest.mark.parametrize(
    "command",
    [
        "primary_context_ends cuDevicePrimaryCtxReset",
        "primary_context_ends cuDevicePrimaryCtxReset_v2",
        "primary_context_ends cuDevicePrimaryCtxRelease",
        "primary_context_ends cuDevicePrimaryCtxRelease_v2",
        "own_context_ends cuCtxCreate_v2 cuCtxDestroy",
        "own_context_ends cuCtxCreate_v3 cuCtxDetach",
        "own_context_ends cuCtxCreate_v4 cuCtxDestroy_v2",
    ],
)
def test_end_of_a_context_reclaims_memory_and_keeps_the_leaks(lab, command, cupti):
    run = lab.scenario(*command.split(), cupti=cupti)

    expect(run.device(), live_bytes=0, peak_bytes=3 * MiB, leaked_bytes=3 * MiB)
    expect(run.report["managed"], live_bytes=0, leaked_bytes=8 * KiB)
    expect(run.report["pinned"], live_bytes=0, leaked_bytes=4 * KiB)
    expect(run.handles("context"), created=2, live=1, peak=1)


def test_release_that_is_not_the_last_reclaims_nothing(lab):
    run = lab.scenario("release_that_is_not_the_last")

    expect(run.device(), frees=1, leaked_bytes=0)
    expect(run.handles("context"), created=1, live=1)


def test_end_of_one_context_leaves_the_other_alone(lab, cupti):
    run = lab.scenario("one_of_two_contexts_ends", cupti=cupti)

    expect(run.device(), live_bytes=0, leaked_bytes=2 * MiB, allocations=2, frees=1)


@pytest.mark.threads
def test_a_crowded_context_ends_while_another_thread_allocates(lab, cupti):
    recording = lab.folder / "run.rec"
    run = lab.scenario("crowded_context_ends_beside_a_busy_thread", cupti=cupti, record=recording)

    expect(run.device(), live_bytes=0, leaked_bytes=5000 * 1024, allocations=10_000, frees=5000)
    replayed = json.loads(lab.cli("report", recording, "--format", "json").stdout)
    assert replayed["devices"] == run.report["devices"]


def test_spike_is_caught_with_its_region_and_holders(lab):
    run = lab.scenario("spike")

    peak = run.device()["peak"]
    expect(run.device(), peak_bytes=210 * MiB, leaked_bytes=0)
    expect(peak, exact=True, region=["step", "validate"])
    assert [(holder["bytes"], holder["region"]) for holder in peak["holders"]] == [
        (200 * MiB, ["step", "validate"]),
        (10 * MiB, []),
    ]
    assert all("spike" in functions(holder) for holder in peak["holders"])
    assert max(run.device()["timeline"]["peak_bytes"]) == 210 * MiB
