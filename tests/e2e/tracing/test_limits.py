"""GPUMEMTRACE_LIMIT and GPUMEMTRACE_RESERVE, on programs that know nothing of them."""

import pytest
from harness import MiB, expect, functions, one

CAP = 64 * MiB


def test_cap_admits_its_last_byte_and_no_more(lab, cupti):
    run = lab.scenario("fills_the_cap", limit="64MiB", cupti=cupti)

    assert run.notes == {"total_bytes": CAP, "free_bytes": 4 * MiB}
    expect(run.device(), limit_bytes=CAP, peak_bytes=CAP, leaked_bytes=0)
    assert run.device()["total_bytes"] > CAP
    failure = one(run.report["failures"])
    expect(failure, bytes=4 * MiB + 1, free_bytes=4 * MiB, total_bytes=CAP, out_of_memory=True)
    assert functions(failure)[0] == "fills_the_cap"
    assert one(failure["holders"])["bytes"] == 60 * MiB


def test_every_kind_of_device_memory_meets_the_cap(lab):
    run = lab.scenario("every_kind_meets_the_cap", limit=CAP)

    refused = [f["kind"] for f in run.report["failures"] if f["out_of_memory"]]
    assert sorted(refused) == ["array", "graph", "pitched", "pool", "virtual"]
    assert run.device()["peak_bytes"] == 60 * MiB


def test_idle_pool_memory_counts_against_all_but_the_pools(lab):
    run = lab.scenario("idle_pool_fills_the_cap", limit=CAP)

    failure = one(run.report["failures"])
    expect(failure, free_bytes=0, live_bytes=0)
    assert one(failure["pools"])["reserved_bytes"] >= CAP


@pytest.mark.threads
def test_cap_holds_under_threads_and_leaves_no_room_unused(lab):
    run = lab.scenario("threads_race_to_the_cap", limit=CAP)

    expect(run.device(), peak_bytes=CAP, allocations=200 * 8)


@pytest.mark.parametrize("link", ["static", "shared"])
def test_runtime_agrees_with_the_cap(lab, link):
    run = lab.scenario("asks_for_too_much", program=f"runtime_{link}", limit=CAP)

    assert run.notes == {"property_bytes": CAP, "total_bytes": CAP, "free_bytes": CAP - MiB}
    expect(one(run.report["failures"]), api="cudaMalloc", count=1, total_bytes=CAP)


@pytest.mark.sim_only
def test_cap_above_the_device_adds_no_memory(lab):
    plain = lab.scenario("out_of_memory")

    assert lab.scenario("out_of_memory", limit="900GiB").notes == plain.notes


@pytest.mark.sim_only
def test_ballast_is_taken_once_outlives_a_reset_and_is_counted_apart(lab, cupti):
    plain = lab.scenario("free_bytes_across_a_reset")
    run = lab.scenario("free_bytes_across_a_reset", reserve="32M", fail_on_leak=1, cupti=cupti)

    assert run.notes == {name: size - 32 * MiB for name, size in plain.notes.items()}
    expect(run.device(), ballast_bytes=32 * MiB, peak_bytes=MiB, allocations=1)
    assert "ballast" in run.stderr


def test_ballast_counts_against_the_cap(lab):
    run = lab.scenario("free_bytes_across_a_reset", reserve="16M", limit=CAP)

    assert run.notes["free_bytes"] == 48 * MiB


def test_ballast_that_cannot_be_had_is_explained(lab):
    run = lab.scenario("free_bytes_across_a_reset", reserve="1GiB", limit=CAP, summary="off")

    message = "Cannot reserve 1.00 GiB of ballast on GPU 0: 64.0 MiB of 64.0 MiB is free."
    assert message in run.stderr and message in run.warnings
    assert run.device()["ballast_bytes"] == 0


@pytest.mark.parametrize(("name", "value"), [("limit", "lots"), ("limit", "0"), ("reserve", "-1")])
def test_bad_size_cannot_pass(lab, name, value):
    run = lab.scenario("free_bytes_across_a_reset", status=24, **{name: value})

    assert f"GPUMEMTRACE_{name.upper()}={value} is not valid" in run.stderr


@pytest.mark.sim_only
def test_flags_of_run(lab):
    program = lab.programs / "driver", "free_bytes_across_a_reset"
    run = lab.cli("run", "--sim", "--limit", "64M", "--reserve", "2M", "--", *program)

    expect(run.device(), limit_bytes=CAP, ballast_bytes=2 * MiB)
