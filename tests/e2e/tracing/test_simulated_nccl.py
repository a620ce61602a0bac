"""The stand-in for NCCL, between real processes and for a rank that stands alone."""

import sys

import pytest
from harness import SOURCES

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def run_case(lab, case, **variables):
    script = SOURCES / "python/nccl_ranks.py"
    run = lab.cli("run", "--sim=2xh100", "--", sys.executable, script, case, **variables)
    assert run.reports and not any(report["leaks"] for report in run.reports.values())
    return run


@pytest.mark.parametrize("case", ["collectives", "ring", "split", "one_thread"])
def test_small_messages_travel_between_ranks(lab, case):
    assert "simulated GPU:" not in run_case(lab, case).stderr


def test_a_lone_rank_never_waits(lab):
    run_case(lab, "alone", sim_world_size=64)


@pytest.mark.parametrize(
    ("case", "message"),
    [("deserter", "rank 1 has left the job"), ("mismatch", "sent 8 bytes where 4 were expected")],
)
def test_a_message_that_cannot_arrive_is_an_error(lab, case, message):
    assert message in run_case(lab, case).stderr


def test_the_wait_for_a_rank_is_bounded(lab):
    run = run_case(lab, "absentee", sim_nccl_timeout=1)
    assert "rank 0 waited 1 s for all 2 ranks to join" in run.stderr
