"""Fixtures of the end-to-end tests. Their options are in tests/conftest.py."""

import pytest


@pytest.fixture(params=["on", "off"], ids=lambda state: f"cupti_{state}")
def cupti(request):
    """For tests whose figures must not depend on CUPTI."""
    return request.param
