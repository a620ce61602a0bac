"""Stream-ordered pools: used against reserved."""

import pytest
from harness import MiB, expect, one


@pytest.mark.parametrize("policy", ["keep", "release", "trim"])
def test_reserved_bytes_are_the_drivers_own(lab, policy, cupti):
    run = lab.scenario("pool_keeps_memory", policy, cupti=cupti)

    reserved, peak_reserved = run.notes["reserved_bytes"], run.notes["peak_reserved_bytes"]
    assert (reserved >= 201 * MiB) == (policy == "keep")
    pool = one(run.device()["pools"], type="created")
    expect(pool, used_bytes=MiB, peak_used_bytes=201 * MiB, trims=int(policy == "trim"))
    expect(pool, reserved_bytes=reserved, peak_reserved_bytes=peak_reserved)
    expect(pool, release_threshold_bytes=0 if policy == "release" else 2**64 - 1)
    expect(run.device(), live_bytes=MiB, reserved_bytes=reserved, peak_reserved_bytes=peak_reserved)
    expect(run.leak(), kind="pool", bytes=MiB)


@pytest.mark.parametrize("scenario", ["pool_of_other_device", "stream_of_other_device"])
def test_block_belongs_to_its_pools_device(lab, scenario, cupti):
    run = lab.scenario(scenario, gpus=2, cupti=cupti)

    expect(run.leak(), device=1, bytes=3 * MiB)
    expect(one(run.device(1)["pools"]), used_bytes=3 * MiB)


@pytest.mark.parametrize(
    ("scenario", "stages"),
    [
        ("pool_block_survives_reset", {"after reset": 3 * MiB, "gone": 0}),
        ("frees_through_the_other_api", {"plain left": MiB, "gone": 0}),
        ("pool_destroyed_with_a_live_block", {"destroyed": 3 * MiB, "gone": 0}),
    ],
)
def test_lifetime(lab, scenario, stages, cupti):
    run = lab.scenario(scenario, cupti=cupti)

    assert run.stages() == stages
    expect(run.report, leaks=[], failures=[])


def test_failure_shows_the_pool_that_holds_the_memory(lab, cupti):
    run = lab.scenario("pool_starves_the_program", cupti=cupti)

    failure = one(run.report["failures"])
    expect(failure, live_bytes=MiB, out_of_memory=True)
    pool = one(failure["pools"], type="created")
    expect(pool, used_bytes=MiB, reserved_bytes=run.notes["reserved_after_bytes"])
    expect(pool, release_threshold_bytes=2**64 - 1)
    assert pool["peak_reserved_bytes"] == run.notes["reserved_bytes"] > failure["total_bytes"] / 2
    assert "pool" in run.stderr
