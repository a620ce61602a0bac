"""NVTX ranges."""

import pytest
from harness import KiB, MiB, expect


def region_by_size(run):
    """Scenarios leak a block of a different size in each place."""
    return {leak["bytes"] // KiB: (leak["domain"], *leak["region"]) for leak in run.report["leaks"]}


def test_nested_ranges(lab, cupti):
    run = lab.scenario("nested_ranges", cupti=cupti)

    assert run.notes == {"outer_depth": 0, "inner_depth": 1, "popped_depth": 1}
    assert [(region["path"], region["calls"]) for region in run.report["regions"]] == [
        (["train"], 1),
        (["train", "forward"], 2),
        (["cleanup"], 1),
    ]
    for path in (["train"], ["train", "forward"]):
        expect(run.usage(*path), allocated_bytes=10 * MiB, live_bytes=MiB, peak_bytes=6 * MiB)
        expect(run.usage(*path), before_bytes=16 * MiB, after_bytes=18 * MiB)
        expect(run.usage(*path), device_peak_bytes=22 * MiB)
    expect(run.usage("cleanup"), allocated_bytes=0, device_peak_bytes=18 * MiB, after_bytes=MiB)
    assert run.region("train")["elapsed_s"] >= run.region("train", "forward")["elapsed_s"] > 0


def test_wide_registered_and_reused_strings(lab):
    assert region_by_size(lab.scenario("message_forms")) == {
        1: ("", "copied"),
        2: ("", "wide é世😀"),
        4: ("dömain", "registered"),
        8: ("dömain", "registered wide"),
        16: ("", "extended"),
    }


def test_names_stay_text(lab):
    name = 'a"b\\c/{} %s%n\n\x1b[31m<b>'
    run = lab.scenario("range_named", name)

    expect(run.leak(), region=[name])
    assert "\x1b[31m<b>" not in run.stderr


def test_name_that_is_not_utf8_still_gives_a_report(lab):
    run = lab.scenario("range_named", "caf\udce9")

    assert run.leak()["region"][0].startswith("caf")


def test_each_domain_has_its_own_stack(lab):
    run = lab.scenario("domains")

    expect(run.usage("step"), allocated_bytes=KiB)
    expect(run.usage("reduce", domain="library"), allocated_bytes=3 * KiB)
    assert region_by_size(run)[4] == ("",)


def test_unbalanced_ranges(lab):
    run = lab.scenario("unbalanced_ranges")

    assert run.notes["extra_pop_is_negative"] and "popped" in run.warnings
    assert region_by_size(run) == {1: ("", "closed"), 2: ("", "never closed")}
    expect(run.usage("never closed"), device_peak_bytes=3 * KiB)


@pytest.mark.threads
def test_start_and_end_ranges_overlap_and_cross_threads(lab):
    run = lab.scenario("overlapping_ranges")

    expect(run.usage("first"), allocated_bytes=3 * KiB, after_bytes=3 * KiB)
    expect(run.usage("second"), allocated_bytes=6 * KiB, before_bytes=KiB, after_bytes=7 * KiB)
    assert region_by_size(run)[8] == ("",)


def test_nvtx_instances_share_stacks_and_domains(lab):
    run = lab.scenario("two_nvtx_instances", lab.programs / "libplugin.so")

    assert region_by_size(run) == {1: ("", "program", "plugin"), 2: ("shared", "program")}
    expect(run.region("program", "plugin", domain="shared"), calls=1)


@pytest.mark.threads
def test_thread_with_no_range_is_charged_to_the_only_thread_that_has_one(lab):
    assert region_by_size(lab.scenario("threads_without_ranges")) == {
        1 + 8: ("", "backward"),
        2: ("", "loader"),
        4: ("",),
    }


def test_another_nvtx_tool_keeps_its_place(lab):
    run = lab.scenario("nested_ranges", NVTX_INJECTION64_PATH=lab.programs / "libplugin.so")

    expect(run.report, regions=[])
    expect(run.device(), peak_bytes=22 * MiB)
    assert "NVTX_INJECTION64_PATH" in run.warnings
