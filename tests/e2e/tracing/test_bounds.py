"""Past its limits the profiler stays small, exact in its totals, and readable."""

import re

import pytest
from harness import KiB, MiB

pytestmark = pytest.mark.sim_only


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    ("style", "overflow"),
    [("numbers", "step #"), ("registered", "step #"), ("letters", "(other ranges)")],
)
def test_two_million_range_names(lab, style, overflow):
    run = lab.scenario("many_names", style, 2_000_000)
    assert run.notes["last_rss_bytes"] < 100 * MiB
    assert len(run.stderr.splitlines()) < 60
    assert overflow in run.stderr
    report = run.report
    assert sum(region["calls"] for region in report["regions"]) == 2_000_000
    assert sum(r["devices"][0]["live_bytes"] for r in report["regions"]) == 2000 * KiB
    assert report["totals"]["leaked_bytes"] == 2000 * KiB
    assert report["complete"]


def test_nesting_past_the_limit(lab):
    run = lab.scenario("deep_nesting")
    assert run.leak(bytes=MiB)["region"] == ["deeper"] * 256 + ["(other ranges)"]
    assert run.leak(bytes=2 * MiB)["region"] == ["afterwards"]
    assert run.usage("deeper")["live_bytes"] == MiB


def test_hostile_names_stay_text(lab):
    run = lab.scenario("hostile_names")
    names = [region["path"][0] for region in run.report["regions"]]
    assert names == ['"quoted\\\n', "\x1b]0;title\a\x1b[2J\r", "bad \ufffd\ufffd( \x9b", "x" * 1024]
    for text in (run.stderr, lab.cli("report", run.path).stdout, run.path.read_text()):
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    assert "\\x1b[2J" in run.stderr
    assert max(len(line) for line in run.stderr.splitlines()[:-1]) <= 100


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(("cupti", "events"), [("off", 50_000_000), ("on", 5_000_000)])
def test_soak_shows_flat_memory_and_disk(lab, cupti, events):
    run = lab.scenario("soak", events, cupti=cupti)
    assert run.device()["allocations"] == events // 4
    assert run.notes["last_state_bytes"] == run.notes["early_state_bytes"]
    assert run.notes["last_rss_bytes"] < run.notes["early_rss_bytes"] + 8 * MiB


@pytest.mark.no_sanitizer
def test_pools_that_come_and_go_under_cupti_leave_memory_flat(lab):
    run = lab.scenario("soak_pools", 200_000, cupti="on")
    assert run.device()["allocations"] == 200_000
    assert run.report["sources"]["cupti"]["confirmed"] == 400_000
    assert run.notes["last_state_bytes"] == run.notes["early_state_bytes"]
    assert run.notes["last_rss_bytes"] < run.notes["early_rss_bytes"] + 2 * MiB
