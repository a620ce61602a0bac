"""`doctor` says what it finds, and how to fix each problem."""

import pytest

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def test_healthy_machine(lab):
    text = lab.cli("doctor", "--sim=2xa100").stdout
    for subject in ("library", "unwinder", "symbols", "driver", "hooks"):
        assert f"ok      {subject}" in text
    assert text.count("ok      device") == 2
    assert "confirmed 2 calls" in text


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "check nvidia-smi"),
        ({"NVTX_INJECTION64_PATH": "/opt/other.so"}, "unset NVTX_INJECTION64_PATH"),
        ({"stack_depth": "deep"}, "correct the variable"),
    ],
)
def test_problem_comes_with_its_fix(lab, variables, fix):
    text = lab.cli("doctor", "--sim", status=1, **variables).stdout
    assert text.count("PROBLEM") == 1
    assert f"Fix: {fix}" in text


def test_cupti_held_by_another_tool_is_only_a_note(lab):
    assert "another tool holds CUPTI" in lab.cli("doctor", "--sim", sim_cupti="busy").stdout
