"""Markers for what older releases of PyTorch lack. docs/pytorch.md says what users lose by it."""

import pytest

with_replay = pytest.mark.since(2, 11, why="the cache's trace")
with_values = pytest.mark.since(2, 9, why="computed values")
with_pools_in_history = pytest.mark.since(2, 12, why="pools in a snapshot's history")
