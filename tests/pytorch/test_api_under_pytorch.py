"""The Python package and the cap, with PyTorch's own counters as the oracle."""

from harness import ROOT, MiB, expect, one


def test_figures_and_cap_agree_with_pytorch(python, scripts):
    script = scripts / "uses_the_api.py"
    run = python(script, flags=["--limit", "256MiB"], PYTHONPATH=ROOT / "python", status=1)

    assert "torch.OutOfMemoryError" in run.stderr and "capacity of 256.00 MiB" in run.stderr
    failure = one(run.report["failures"], kind="tensor")
    expect(failure, bytes=300 * MiB, free_bytes=251 * MiB, total_bytes=256 * MiB)
    assert run.usage("spike")["framework"]["peak_bytes"] == 100 * MiB
