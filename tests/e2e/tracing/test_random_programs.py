"""Seeded random programs: the report must equal the books that the simulator keeps on its own."""

import pytest
from books import MEMORY, read_books
from harness import expect

pytestmark = [pytest.mark.sim_only, pytest.mark.threads]

THREADS, STEPS = 4, 150


@pytest.mark.parametrize("order", ["turns", "race"])
@pytest.mark.parametrize("seed", range(12))
def test_report_equals_the_books(lab, seed, order, cupti):
    options = {"gpus": 1 + seed % 3, "sim_books": "books-%p", "sim_cupti": f"seed={seed},unknowns"}
    run = lab.scenario("random_program", seed, THREADS, STEPS, order, cupti=cupti, **options)
    books = read_books(run.folder / f"books-{run.pid}")

    def same(ours, theirs, fields):
        # Calls that overlap have no one order, and each order has its own peak.
        expect(ours, **{f: theirs[f] for f in fields if order == "turns" or "peak" not in f})

    assert run.report["complete"]
    assert run.report["warnings"] == []
    expect(run.cupti, state=cupti, added=0)
    for device in books["devices"]:
        assert device["allocations"] > 20
        ours = run.device(device["ordinal"])
        same(ours, device, MEMORY)
        pools = [pool for pool in ours["pools"] if pool["type"] != "graph"]
        assert sum(pool["used_bytes"] for pool in pools) == device["pool_used_bytes"]
        if order == "turns":  # In a race, a capture on another thread may have delayed a query.
            assert sum(pool["reserved_bytes"] for pool in pools) == device["pool_reserved_bytes"]
    for kind in ("pinned", "managed"):
        same(run.report[kind], books[kind], MEMORY)
    # Registered memory is the program's own, and never a leak.
    same(run.report["registered"], books["registered"] | {"leaked_bytes": 0}, MEMORY)
    for handle_type, handles in books["handles"].items():
        if handles["created"]:
            same(run.handles(handle_type), handles, ("created", "live", "peak"))
    leaking = [*books["devices"], books["pinned"], books["managed"]]
    leaked_bytes = sum(usage["leaked_bytes"] for usage in leaking)
    assert sum(leak["bytes"] for leak in run.report["leaks"]) == leaked_bytes
    expect(run.report["totals"], leaked_bytes=leaked_bytes)
    assert books["invalidated_captures"] == 0
