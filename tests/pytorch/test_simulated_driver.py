"""PyTorch on the parts of the simulated driver that an ordinary training step does not reach."""

from pathlib import Path

import pytest
from harness import expect

pytestmark = pytest.mark.sim_only


def test_a_card_that_the_wheel_has_no_exact_code_for_can_train_and_sort(python, scripts):
    run = python(scripts / "on_any_card.py", model="l4")
    assert "capability 8 9" in run.stdout
    assert "is not simulated" not in run.stderr


def test_torch_compile_fuses_and_replays(lab, python, scripts, request):
    find = "import sysconfig; print(sysconfig.get_path('include'))"
    headers = Path(lab.execute(request.config.option.pytorch, "-c", find).stdout.strip())
    if not (headers / "Python.h").exists():
        pytest.skip("Triton needs Python's headers")
    caches = {"TORCHINDUCTOR_CACHE_DIR": lab.folder / "cache", "TRITON_HOME": lab.folder}
    run = python(scripts / "compiled.py", TORCHINDUCTOR_COMPILE_THREADS=1, **caches)
    assert "is not simulated" not in run.stderr
    assert run.notes["default"] < run.notes["eager"]
    expect(run.notes, recorded_graphs=1, skipped_graphs=0)
