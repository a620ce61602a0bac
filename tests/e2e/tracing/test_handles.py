"""Contexts, streams, events, modules, textures, and IPC mappings."""

import pytest
from harness import MiB, expect, functions, one


@pytest.mark.threads
def test_context_on_a_device_that_the_process_never_used(lab):
    run = lab.scenario("stray_context", gpus=2)

    context = one(run.report["idle_contexts"])
    expect(context, device=0)
    assert "prefetcher" in context["name"]
    assert "prefetch_without_choosing_a_device" in functions(context)
    assert "prefetcher" in run.stderr


def test_context_that_is_used_is_not_flagged(lab):
    expect(lab.scenario("no_leak").report, idle_contexts=[])


@pytest.mark.parametrize("handle_type", ["event", "stream"])
def test_events_and_streams_that_are_never_destroyed(lab, handle_type):
    handles = lab.scenario("events_and_streams").handles(handle_type)

    expect(handles, created=200, live=100, peak=101)
    careless, careful = handles["sites"]
    expect(careless, created=100, live=100, peak=100)
    expect(careful, created=100, live=0, peak=1)
    assert "launch_carelessly" in functions(careless)


def test_modules_that_are_never_unloaded(lab):
    run = lab.scenario("modules_per_work_item")

    site = one(run.handles("module")["sites"])
    expect(site, created=40, live=38, peak=39)
    assert functions(site)[0] == "load_work_item"
    assert "load_work_item" in run.stderr


def test_libraries_pools_executables_and_contexts(lab):
    run = lab.scenario("other_handles")

    for handle_type in ("library", "pool", "graph_exec"):
        expect(run.handles(handle_type), created=3, live=1, peak=2)
    expect(run.handles("context"), created=4, live=2, peak=3)


def test_handles_end_with_their_context(lab):
    run = lab.scenario("handles_end_with_their_context")

    for handle_type in ("event", "stream"):
        expect(run.handles(handle_type), created=2, live=0, peak=1)


def test_textures_and_surfaces_that_are_never_destroyed(lab):
    run = lab.scenario("textures_and_surfaces", "keeps")

    for handle_type in ("texture", "surface"):
        expect(run.handles(handle_type), created=20, live=20)
        expect(one(run.report["growth"], kind=handle_type), handles_per_call=1, region=["frame"])
    assert (
        "20 textures from bind_texture"
        in lab.cli("check", run.path, "--max-handles=39", status=1).stdout
    )
    lab.cli("check", run.path, "--max-handles=40")


@pytest.mark.parametrize("ending", ["destroys", "resets"])
def test_textures_and_surfaces_that_end(lab, ending):
    run = lab.scenario("textures_and_surfaces", ending)

    for handle_type in ("texture", "surface"):
        expect(run.handles(handle_type), created=20, live=0)
    lab.cli("check", run.path, "--max-handles=0")


@pytest.mark.sim_only
def test_two_contexts_may_give_their_textures_one_number(lab):
    preloads = f"{lab.library}:{lab.programs / 'libsparing_driver.so'}"
    run = lab.scenario("a_texture_on_each_device", gpus=2, LD_PRELOAD=preloads)

    assert run.notes["second"] == 1
    expect(run.handles("texture"), created=2, peak=2, live=1)
    expect(one(run.handles("texture")["sites"], live=1), device=0)


@pytest.mark.parametrize(("closes", "live"), [(1, 1), (2, 0)])
def test_ipc_mapping_is_reference_counted_and_the_exporters(lab, closes, live, cupti):
    run = lab.scenario("ipc_opened_twice", closes, cupti=cupti)

    expect(run.handles("ipc_mapping"), created=1, live=live, peak=1)
    expect(run.device(), peak_bytes=0, leaked_bytes=0)
    (exporter,) = (report for report in run.reports.values() if report is not run.report)
    expect(exporter["devices"][0], peak_bytes=8 * MiB, leaked_bytes=0)


def test_transport_that_seldom_closes_its_mappings(lab):
    transport = lab.plugin_named("libmpi.so.40")
    run = lab.scenario("transport_keeps_mappings", transport, OMPI_COMM_WORLD_RANK=3)

    expect(run.report["process"], rank=3)
    site = one(run.handles("ipc_mapping")["sites"])
    expect(site, owner="MPI", created=5, live=4)
    assert functions(site)[:2] == ["plugin_open", "transport_keeps_mappings"]
    expect(run.report["totals"], leaked_bytes=0)
