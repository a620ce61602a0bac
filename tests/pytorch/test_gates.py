"""The gate's verdicts on real PyTorch."""

from pathlib import Path

import pytest
from harness import ROOT, line_of


@pytest.mark.parametrize("way", ["activations", "gradients", "losses", "graph", "nothing"])
def test_growth_is_found_with_no_ranges(python, scripts, way):
    script = scripts / "quiet_leaks.py"
    options = {"flags": ["--max-growth=0"], "sim_values": "off"}  # Computing them takes long.
    run = python(script, way, status=0 if way == "nothing" else 23, **options)

    if way == "losses":
        assert [it["bytes_per_call"] for it in run.report["growth"]] == [512]


def test_a_tests_first_use_of_cublas_is_no_leak(python, scripts):
    script = scripts / "first_use_cases.py"
    pytest_folder = Path(pytest.__file__).parents[1]
    options = ["-p", "gpumemtrace.pytest_plugin", "-p", "no:cacheprovider", "--noconftest", "-v"]
    start = f"import sys; sys.path.append({str(pytest_folder)!r}); import pytest;"
    start += "sys.exit(pytest.main())"
    variables = {"PYTHONPATH": ROOT / "python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    run = python("-c", start, *options, "-c", "/dev/null", script, status=1, **variables)

    assert "1 failed, 1 passed" in run.stdout
    assert f"first_use_cases.py:{line_of(script, 'kept.append')}" in run.stdout
    assert "4.00 KiB from test_fails_by_keeping_a_tensor" in run.stdout
