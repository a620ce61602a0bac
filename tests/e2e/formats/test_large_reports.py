"""Whatever one command writes, the others read, with exact totals."""

import json

import pytest
from harness import MiB

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


@pytest.mark.parametrize("steps", ["numbered", "distinct"])
def test_6000_leaking_steps_of_60_frames(lab, steps):
    path = lab.folder / "large.json"
    leaked_bytes = 6000 * 4 * 512
    flags = "--sim", "--summary", "off", "-o", path, "--max-leak", leaked_bytes
    lab.cli("run", *flags, "--", lab.programs / "driver", "deep_leaks", steps, 6000)
    report = json.loads(path.read_text())

    assert path.stat().st_size <= 60 * MiB and "too large to list" in report["warnings"][0]
    assert report["totals"] == {"leaked_bytes": leaked_bytes, "leaked_allocations": 24_000}
    assert sum(leak["bytes"] for leak in report["leaks"]) == leaked_bytes
    assert sum(site["leaked_bytes"] for site in report["sites"]) == leaked_bytes
    assert (len(report["leaks"]) == 4) == (steps == "numbered")
    lab.cli("check", path, "--max-leak", leaked_bytes - 1, status=1)
    lab.cli("check", path, "--max-region-peak", "step 5999=2047", status=1)


def letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def write_ranks(lab, count, regions):
    """Region n of each rank peaks at n KiB, but that of the last rank's first region at 9 MiB."""
    report = lab.scenario("no_leak").report
    report["process"]["rank"] = "RANK"

    def region(name, peak_bytes):
        row = {"ordinal": 0, "allocated_bytes": peak_bytes, "peak_bytes": peak_bytes}
        return {"path": [name], "calls": 1, "devices": [row]}

    report["regions"] = [region(f"layer {letters(n)}", n * 1024) for n in range(1, regions + 1)]
    text = json.dumps(report)
    paths = [lab.folder / f"{rank}.rank" for rank in range(count)]
    for rank, path in enumerate(paths):
        own = text.replace('"RANK"', str(rank))
        path.write_text(own.replace(": 1024}", f": {9 * MiB}}}") if rank == count - 1 else own)
    return paths


def test_1000_ranks_of_1200_regions(lab):
    job = lab.folder / "job"
    lab.cli("merge", *write_ranks(lab, 1000, 1200), "-o", job)

    assert job.stat().st_size <= 60 * MiB
    budgets = "layer b=9MiB", "layer c=2KiB", "layer d=3071"
    flags = [word for budget in budgets for word in ("--max-region-peak", budget)]
    verdicts = lab.cli("check", job, *flags, status=1).stdout
    assert verdicts.count("PASS region") == 2000
    assert verdicts.count("FAIL region layer d") == 1000
    assert verdicts.count("peaked at 9.00 MiB") == 1


def test_a_gate_cannot_vouch_for_what_was_left_out(lab):
    report = lab.scenario("deep_leaks", "numbered", 2).report
    report["left_out"] = {"regions": 5, "region_peak_bytes": 4096, "growth_bytes_per_call": 100}
    path = lab.folder / "cut"
    path.write_text(json.dumps(report))

    for flags, status in [
        (("--max-region-peak", "step*=4096"), 0),
        (("--max-region-peak", "step*=4095"), 3),
        (("--max-region-peak", "step*=2047"), 1),
        (("--max-region-peak", "unlisted=1GiB"), 3),
        (("--max-growth", 100), 0),
        (("--max-growth", 99), 3),
        (("--baseline", path), 3),
        (("--max-peak", 4096), 0),
    ]:
        lab.cli("check", path, *flags, status=status)
