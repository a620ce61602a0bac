"""Snapshots that real PyTorch wrote, as input."""

import pytest
from harness import MiB, expect, line_of, one


def dump(shared, scripts, *arguments, expandable=False):
    setting = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    run = shared(scripts / "dumps_a_snapshot.py", "memory.pickle", *arguments, **setting)
    return run.folder / "memory.pickle", run.notes


@pytest.mark.parametrize("expandable", [False, True])
def test_a_snapshot_has_pytorchs_own_figures(lab, shared, scripts, expandable):
    path, true = dump(shared, scripts, 100, expandable=expandable)
    device = lab.cli("report", path, "-o", "r.json").device()

    expect(
        device, peak_bytes=true["reserved_bytes_peak"], live_bytes=true["reserved_bytes_current"]
    )
    expect(
        device["framework"],
        peak_allocated_bytes=true["requested_bytes_peak"],
        allocated_bytes=true["requested_bytes_current"],
    )
    largest = device["framework"]["peak"]["holders"][0]
    assert largest["bytes"] == 100 * MiB + 7
    own = [it for it in largest["stack"] if it["file"].endswith("dumps_a_snapshot.py")]
    assert own[1]["line"] == line_of(scripts / "dumps_a_snapshot.py", "large = raw")


def test_check_and_diff_read_snapshots(lab, shared, scripts):
    (small, true), (large, _) = dump(shared, scripts, 100), dump(shared, scripts, 200)
    failed, _ = dump(shared, scripts, 100, "fail")

    lab.cli("check", small, f"--max-peak={true['reserved_bytes_peak']}")
    lab.cli("check", small, f"--max-peak={true['reserved_bytes_peak'] - 1}", status=1)
    assert "a snapshot does not show the end" in lab.cli("check", small, status=3).stdout
    lab.cli("check", small, "--baseline", large)
    lab.cli("check", large, "--baseline", small, status=1)
    assert "+100 MiB" in lab.cli("diff", small, large).stdout
    lab.cli("check", failed, "--fail-on=oom", status=1)
    assert one(lab.cli("report", failed, "-o", "r.json").report["failures"])["bytes"] == 1 << 40
