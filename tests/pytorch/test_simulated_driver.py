"""PyTorch on the parts of the simulated driver that an ordinary training step does not reach."""

import pytest

pytestmark = pytest.mark.sim_only


def test_a_card_that_the_wheel_has_no_exact_code_for_can_train_and_sort(python, scripts):
    run = python(scripts / "on_any_card.py", model="l4")
    assert "capability 8 9" in run.stdout
    assert "is not simulated" not in run.stderr
