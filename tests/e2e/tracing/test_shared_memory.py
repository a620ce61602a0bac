"""The sizes of a peer's mappings, and memory that its owner freed while a peer had it mapped."""

import pytest
from harness import MiB, expect, functions, one
from samples import edited
from schemas import load_checked

# Freeing a block that a peer has mapped is undefined on a real GPU.
pytestmark = pytest.mark.sim_only


def merge(lab, *paths):
    path = lab.cli("merge", *paths, "-o", "job").folder / "job"
    return path, load_checked(path, "job")


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(("habit", "live"), [("keeps", 0), ("forgets", 20)])
def test_receiver_that_holds_on_to_its_mappings(lab, habit, live):
    run = lab.scenario("messages_through_ipc", habit, 20)

    handles = run.handles("ipc_mapping")
    assert handles["mapped"] == {
        "live_bytes": live * 8 * MiB,
        "peak_bytes": 160 * MiB,
        "unsized": 0,
    }
    assert one(handles["sites"])["mapped"] == handles["mapped"]
    expect(one(run.report["growth"]), handles_per_call=1, bytes_per_call=8 * MiB, calls=20)
    expect(run.device(), peak_bytes=0, leaked_bytes=0)
    assert "20 mappings, 160 MiB (8.00 MiB on average)" in run.stderr
    assert "1 ipc_mapping (8.00 MiB) per call" in words(run.stderr)

    path, job = merge(lab, *run.reports)
    row = one(job["freed_while_mapped"])
    expect(row, bytes=160 * MiB, count=20, peak_bytes=160 * MiB)
    assert "map_message" in functions(row) and "make_message" in functions(row["block"])
    assert [job["ranks"][at]["process"]["pid"] for at in row["peers"]] == [run.pid]
    assert row["owners"] == [1 - row["peers"][0]]
    expect(one(job["gpus"]), sum_of_peaks_bytes=8 * MiB)
    for form in ("table", "markdown"):
        assert "160 MiB in 20 blocks" in lab.cli("report", path, "--format", form).stdout
    metrics = lab.cli("report", run.path, "--format", "prometheus").stdout.splitlines()
    (mapped,) = (line for line in metrics if line.startswith("gpumemtrace_mapped_bytes"))
    assert mapped.endswith(f" {live * 8 * MiB}")
    gate = lab.cli("check", path, "--max-growth=0", status=1).stdout
    assert "FAIL growth of handles" in gate and "each call adds" not in gate


def test_receiver_that_closes_in_time(lab):
    run = lab.scenario("messages_through_ipc", "closes", 20)

    expect(run.handles("ipc_mapping")["mapped"], live_bytes=0, peak_bytes=8 * MiB)
    path, job = merge(lab, *run.reports)
    expect(job, freed_while_mapped=None, unmatched_mappings=None, warnings=[], growth=[])
    lab.cli("check", path, "--max-growth=0")


def test_run_tells_of_its_ranks_mappings(lab):
    command = (lab.programs / "driver", "messages_through_ipc", "keeps", 3)

    run = lab.cli("run", "--sim", "--", "env", "RANK=0", *command)

    assert "Freed while a peer still had it mapped\n  24.0 MiB in 3 blocks" in run.stderr


def test_mappings_are_not_matched_with_the_blocks_of_another_run(lab):
    first, second = (lab.scenario("messages_through_ipc", "keeps", 2) for _ in range(2))
    tokens = [it["token"] for it in one(first.report["sharing"]["imports"])["blocks"]]

    def reuse_handles(report):
        for block, token in zip(one(report["sharing"]["imports"])["blocks"], tokens, strict=True):
            block["token"] = token

    _, job = merge(lab, *first.reports, edited(second, reuse_handles))

    expect(one(job["freed_while_mapped"]), count=2)
    assert len(one(job["freed_while_mapped"])["peers"]) == 1
    expect(job, unmatched_mappings=2)
    assert "no report has the block behind 2 mappings" in "".join(job["warnings"])


def test_pool_block_and_virtual_memory(lab):
    run = lab.scenario("pool_and_virtual_memory_of_a_peer", record="%p.rec")

    expect(run.handles("ipc_mapping")["mapped"], live_bytes=4 * MiB, peak_bytes=6 * MiB, unsized=0)
    _, job = merge(lab, *run.reports)
    row = one(job["freed_while_mapped"])
    expect(row, bytes=4 * MiB, api="cuMemImportFromShareableHandle")
    expect(job, unmatched_mappings=None)
    assert merge(lab, *run.folder.glob("*.rec"))[1]["freed_while_mapped"] == [row]


def test_more_mappings_than_a_report_lists(lab):
    run = lab.scenario("messages_through_ipc", "closes", 8200, stack_depth=0, cupti="off")

    expect(run.report["sharing"], unlisted=8)
    expect(run.handles("ipc_mapping")["mapped"], live_bytes=0, peak_bytes=8 * MiB)
    _, job = merge(lab, *run.reports)
    expect(job, freed_while_mapped=None)
    assert "16 of the exports and imports could not be" in "".join(job["warnings"])
