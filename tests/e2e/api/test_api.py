"""The C and C++ API. Each scenario checks the API's answers itself, and these check its report."""

import re

import pytest
from harness import SOURCES, MiB, expect, line_of, load_report, one

pytestmark = pytest.mark.threads


def scenario(lab, *arguments, **options):
    return lab.scenario(*arguments, program="api", **options)


def test_header_is_harmless_without_the_preload(lab):
    run = lab.execute(lab.programs / "api_without_cuda")

    not_loaded = dict.fromkeys(["begin", "limit", "end"], 1)
    assert run.notes == not_loaded | dict(loaded=0, limit_bytes=0, allocated=0, has_message=0)


def test_api_alone_does_not_make_a_process_use_cuda(lab):
    run = lab.trace(lab.programs / "api_without_cuda")

    expect(run.notes, loaded=1, begin=0, limit=0, end=0, limit_bytes=4096, has_message=1)
    assert (run.stderr, list(run.folder.iterdir())) == ("", [])


def test_resets_leave_the_reports_peak_alone(lab, cupti):
    run = scenario(lab, "peaks", cupti=cupti)

    expect(run.device(), peak_bytes=10 * MiB, peak_reserved_bytes=10 * MiB)


def test_idle_pools_are_shown_and_emptied(lab):
    run = scenario(lab, "pools")

    assert re.search(r"^Allocated +0 B +64.0 MiB$", run.stdout, re.M)
    assert "created pool, 0 B used" in run.stdout
    assert run.device()["reserved_bytes"] == 0


def test_calls_take_a_device(lab):
    run = scenario(lab, "two_devices", gpus=2)

    assert run.stdout.splitlines() == [
        "Cannot ask GPU 1 for its free memory: the program has no usable context there.",
        "There is no GPU 99.",
    ]
    assert [run.device(ordinal)["limit_bytes"] for ordinal in (0, 1)] == [0, 16 * MiB]


@pytest.mark.parametrize("setting", ["", "64MiB"])
def test_limit_can_be_set_below_what_is_live_and_removed(lab, setting):
    run = scenario(lab, "limit_comes_and_goes", limit=setting)

    expect(one(run.report["failures"]), free_bytes=0, total_bytes=4 * MiB)
    expect(run.device(), limit_bytes=0, peak_bytes=136 * MiB)


def test_measurements_nest_and_are_regions(lab):
    run = scenario(lab, "measures", limit="128MiB")

    assert run.stdout.startswith(
        "step: GPU 0 1.00 MiB -> 4.00 MiB (+3.00 MiB), peak 17.0 MiB; "
        "free 127 MiB -> 124 MiB of 128 MiB; host RSS "
    )
    expect(run.usage("step", "forward"), peak_bytes=16 * MiB, live_bytes=0)
    assert run.leak()["region"] == ["step", "backward"]
    assert min(run.region("step")["host_rss"].values()) > MiB


def test_host_rss_is_added_to_plain_ranges_on_request(lab):
    assert "host_rss" not in scenario(lab, "host_memory").region("load")
    run = scenario(lab, "host_memory", host_rss=1)

    rss = run.region("load")["host_rss"]
    assert rss["after_bytes"] - rss["before_bytes"] >= 63 * MiB


@pytest.mark.sim_only
def test_ballast_is_rounded_to_pages_and_given_back(lab):
    run = scenario(lab, "ballast")

    assert run.notes["free_bytes"] - run.notes["free_with_ballast_bytes"] == 32 * MiB
    assert run.notes["free_at_last_bytes"] == run.notes["free_bytes"]
    assert "1.00 MiB of ballast on GPU 0: the program has no context there yet" in run.stdout
    assert re.search(r"on GPU 0: [\d.]+ GiB of [\d.]+ GiB is free", run.stdout)
    expect(run.device(), ballast_bytes=32 * MiB, peak_bytes=0, leaked_bytes=0)


def test_custom_blocks_are_sites_and_are_not_counted_twice(lab):
    run = scenario(lab, "custom_pool", fail_on_leak=1)

    expect(run.device(), peak_bytes=16 * MiB, allocations=1)
    blocks = [site for site in run.report["sites"] if site["kind"] == "custom"]
    assert sorted(
        (b["api"], b["at_peak_bytes"] // MiB, b["live_bytes"] // MiB) for b in blocks
    ) == [
        ("arena", 2, 2),
        ("arena", 4, 0),
        ("slab", 1, 0),
    ]
    line = line_of(SOURCES / "api.cpp", '("arena", address')
    kept = run.stderr.split("never returned")[1]
    assert "2.00 MiB" in kept and f"carve at api.cpp:{line}" in kept
    assert 'The pool "arena" has no block at 0x' in run.stdout


def test_snapshot_is_a_report_of_that_moment(lab):
    run = scenario(lab, "snapshot", lab.folder / "now.json")

    now = load_report(lab.folder / "now.json")
    assert now["process"]["ended"] == "running"
    assert one(now["devices"])["live_bytes"] == 3 * MiB
    assert "no/such/folder.json" in run.stdout
    assert run.report["complete"] and run.device()["live_bytes"] == 0


def test_no_call_invalidates_a_capture(lab):
    run = scenario(lab, "during_capture")

    assert run.stdout.count("a stream capture is under way") == 4


def test_misuse_is_named_and_recording_goes_on(lab):
    run = scenario(lab, "misuse")

    assert run.stdout.splitlines() == [
        "The tag is null.",
        "This measurement is not under way in this process.",
        "The result is null.",
        "The path is null.",
        "A measurement must end on the thread that began it.",
    ]
    assert run.report["complete"] and run.region("tag")["calls"] == 1


def test_measurement_and_the_programs_ranges_may_overlap(lab):
    run = scenario(lab, "measurement_overlaps_ranges")

    regions = {leak["bytes"]: leak["region"][-1:] for leak in run.report["leaks"]}
    assert regions == {1000: ["outlasts"], 2000: ["second"], 3000: []}
    expect(run.report, warnings=[])
