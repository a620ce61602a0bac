"""Files that a release has written stay readable, whole. Never regenerate these fixtures."""

import json

import pytest
from harness import ROOT

FIXTURES = ROOT / "tests/fixtures"
pytestmark = pytest.mark.sim_only


def assert_contains(new, old, where="report"):
    """Later releases may add fields, and may change none."""
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for new_item, old_item in zip(new, old, strict=True):
            assert_contains(new_item, old_item, where)
    else:
        assert new == old, where


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("version1.json", "version1.json"),
        ("version1.job.json", "version1.job.json"),
        ("version1.state", "version1.state.json"),
    ],
)
def test_fixture_opens_whole(lab, file, expected):
    read = lab.cli("report", FIXTURES / file, "--format", "json").stdout
    assert_contains(json.loads(read), json.loads((FIXTURES / expected).read_text()))
