"""What later drivers and other GPUs do is counted rightly, or puts the gate in doubt."""

import shutil

import pytest
from harness import MiB, expect

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]
HOST, LOCALITY_DOMAIN, UNHEARD_OF = 2, 6, 99
WAYS = ["physical", "pool", "default_pool", "node", "capture"]


def on_later_driver(lab, *scenario, **options):
    preloads = f"{lab.library}:{lab.programs / 'liblater_driver.so'}"
    return lab.scenario(*scenario, LD_PRELOAD=preloads, gpus=2, **options)


@pytest.mark.parametrize("way", WAYS)
def test_a_locality_domain_is_its_devices_memory(lab, way):
    run = on_later_driver(lab, "at_location", way, LOCALITY_DOMAIN, 3 << 8 | 1)

    expect(run.report, complete=True, warnings=[])
    expect(run.device(1), peak_bytes=8 * MiB, leaked_bytes=4 * MiB)
    expect(run.report["pinned"], peak_bytes=0)
    lab.cli("check", run.path, "--max-peak=7MiB", status=1)
    if way == "default_pool":
        assert sorted(it["peak_used_bytes"] for it in run.device(1)["pools"]) == [MiB, 8 * MiB]


def test_a_limit_holds_in_a_locality_domain(lab):
    run = on_later_driver(
        lab, "at_location", "physical", LOCALITY_DOMAIN, 1, limit="6MiB", status=70
    )

    assert "got 2, not 0" in run.stderr  # CUDA_ERROR_OUT_OF_MEMORY


@pytest.mark.parametrize("way", WAYS)
def test_an_unknown_location_is_in_no_total_and_the_gate_cannot_vouch(lab, way):
    run = on_later_driver(lab, "at_location", way, UNHEARD_OF, 1)

    (warning,) = run.report["warnings"]
    assert "at a location that this release" in warning
    assert (
        sum(it["live_bytes"] for it in run.report["sites"] if it["kind"] == "unlocated") == 4 * MiB
    )
    assert max(it["peak_bytes"] for it in run.report["devices"]) <= MiB
    expect(run.report["pinned"], peak_bytes=0)
    expect(run.report, leaks=[])
    for budget in "--max-peak=7MiB", "--max-leak=0":
        lab.cli("check", run.path, budget, status=3)


def test_an_unused_pool_at_an_unknown_location_raises_no_doubt(lab):
    expect(on_later_driver(lab, "at_location", "nothing", UNHEARD_OF, 1).report, complete=True)


@pytest.mark.parametrize("way", ["physical", "pool"])
def test_the_host_is_still_pinned_memory(lab, way):
    run = on_later_driver(lab, "at_location", way, HOST, 0)

    expect(run.report["pinned"], peak_bytes=8 * MiB, leaked_bytes=4 * MiB)
    expect(run.device(), peak_bytes=0)


def test_a_recapture_allocates_nothing_and_adds_no_node(lab):
    run = on_later_driver(lab, "recapture")

    expect(run.device(), allocations=1, frees=1, peak_bytes=4 * MiB)


def with_later_cupti(lab, oddity, *scenario):
    return lab.scenario(*scenario, cupti_library=lab.programs / "liblater_cupti.so", ODDITY=oddity)


@pytest.mark.parametrize("oddity", ["none", "incomplete", "record", "operation"])
def test_a_record_that_cannot_be_read_counts_as_dropped(lab, oddity):
    run = with_later_cupti(lab, oddity, "one_leak")

    assert run.cupti["state"] == "on" and (run.cupti["dropped"] == 0) == (oddity == "none")
    lab.cli("check", run.path, "--max-peak=1GiB", status=0 if oddity == "none" else 3)


@pytest.mark.parametrize("oddity", ["memory", "pool", "device"])
def test_unknown_memory_raises_a_doubt_unless_a_hook_has_counted_it(lab, oddity):
    expect(with_later_cupti(lab, oddity, "one_leak").report, complete=True, warnings=[])

    run = with_later_cupti(lab, oddity, "deepbind_plugin", lab.programs / "libplugin.so")
    assert "CUPTI reported memory that no hook saw" in run.warnings
    expect(run.leak(), source="hooks")
    lab.cli("check", run.path, "--max-peak=1GiB", status=3)


@pytest.mark.parametrize("variables", [{}, {"INTEGRATED": 1}], ids=["discrete", "integrated"])
def test_an_integrated_gpus_free_bytes_blame_nobody(lab, variables):
    run = lab.scenario(
        *("every_function", "leak"),
        program="runtime_shared",
        LD_LIBRARY_PATH=f"{lab.programs / 'forwarding_driver'}:{lab.sim}",
        INNER_DRIVER=shutil.copy(lab.sim / "libcuda.so.1", lab.folder / "libcuda.so.1.1"),
        sim_others="9GiB",
        cupti="off",
        **variables,
    )

    assert run.device()["peak_bytes"] > 0
    assert ("balance" in run.device()) == (not variables)
