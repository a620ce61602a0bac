"""A peak is exact, or has bounds that hold the truth and leave other budgets their verdicts."""

import pytest
from harness import KiB, MiB, expect


def check(lab, run, budget, status):
    return lab.cli("check", run.path, f"--max-region-peak={budget}", status=status)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("later_blocks", [10, 34_000])
def test_a_block_that_only_cupti_saw_counts_in_its_ranges(lab, later_blocks):
    plugin = lab.programs / "libplugin.so"
    run = lab.scenario("unseen_block_in_a_step", plugin, later_blocks, "exits")

    assert run.device()["peak"]["exact"] == ("peak_bounds" not in run.device())
    assert run.device()["peak"]["exact"] == (later_blocks == 10)
    check(lab, run, "main/step=255MiB", 1)
    check(lab, run, "main/step=256MiB", 0)
    check(lab, run, "main=255MiB", 1)
    check(lab, run, "main/afterwards=1KiB", 0)
    lab.cli("check", run.path, "--max-peak=255MiB", status=1)
    lab.cli("check", run.path, f"--max-peak={256 * MiB + KiB}", status=0)


@pytest.mark.no_sanitizer
def test_a_kill_that_loses_cuptis_records_passes_no_peak(lab):
    command = (lab.programs / "driver", "unseen_block_in_a_step", lab.programs / "libplugin.so")
    run = lab.cli("run", "--sim", "--max-peak=1MiB", "--", *command, 5000, "dies", status=-9)

    assert "CANNOT VOUCH peak" in run.stderr
    assert "past the hooks" in " ".join(run.stderr.split())


@pytest.mark.threads
def test_a_helpers_block_widens_each_range_that_it_may_be_in(lab):
    run = lab.scenario("helper_beside_a_loader", "plain")

    expect(run.usage("step")["peak_bounds"], least_bytes=8 * MiB, most_bytes=65 * MiB, why="thread")
    expect(run.usage("wait")["peak_bounds"], least_bytes=0, most_bytes=64 * MiB)
    check(lab, run, "step=7MiB", 1)
    check(lab, run, "step=65MiB", 0)
    assert "range on that thread" in " ".join(check(lab, run, "step=16MiB", 3).stdout.split())

    run = lab.scenario("helper_beside_a_loader", "named")
    check(lab, run, "step=16MiB", 1)
    check(lab, run, "wait=0", 0)


@pytest.mark.parametrize("churn", ["before", "after"])
def test_an_arena_that_waits_for_its_first_block_does_not_count_whole(lab, churn):
    run = lab.scenario("arena_waits_for_its_first_block", churn, program="allocators")

    check(lab, run, "solve=1025KiB", 0)
    check(lab, run, "solve=1023KiB", 1)


@pytest.mark.parametrize(("name", "offset"), [("arena", 4096), ("inner", 0)])
def test_a_sub_arena_counts_by_its_blocks(lab, name, offset):
    run = lab.scenario("sub_arena", name, offset, program="allocators")

    expect(run.usage("solve"), peak_in_use_bytes=MiB, in_use_bytes=0)
    assert "peak_bounds" not in run.usage("solve")
    lab.cli("check", run.path, "--fail-on=unreturned", status=0)


def test_a_smaller_block_at_the_start_of_a_live_one_may_be_inside_it(lab):
    run = lab.scenario("sub_arena", "arena", 0, program="allocators")

    expect(run.usage("solve")["peak_bounds"], least_bytes=MiB, most_bytes=32 * MiB)
    assert "a name of its own" in " ".join(check(lab, run, "solve=3MiB", 3).stdout.split())
