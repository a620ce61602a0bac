"""The Python package and its pytest plug-in, each in a process of its own."""

import os
import re
import sys

import pytest
from harness import ROOT, SOURCES, MiB

pytestmark = pytest.mark.no_sanitizer

SEARCH_PATH = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
WITHOUT_PRELOAD = """
import gpumemtrace as gmt
with gmt.measure("step", synchronize=True) as done:
    gmt.block_allocated("arena", 0, 1), gmt.block_freed("arena", 0)
    gmt.reset_peak_memory_stats(), gmt.empty_cache(), gmt.release()
print(gmt.is_loaded(), gmt.reserve("1g"), gmt.set_limit(1), gmt.max_memory_allocated())
print(gmt.mem_get_info(), gmt.snapshot("now.json"), gmt.memory_stats()["pools"], done.peak_bytes)
print(done.message, gmt.memory_summary())
"""


def run_pytest(start, cases, *flags, **options):
    plugins = ["-p", "gpumemtrace.pytest_plugin", "-p", "no:cacheprovider"]
    alone = ["-c", os.devnull, "--noconftest", "--rootdir", SOURCES / "python", "--strict-markers"]
    command = [sys.executable, "-m", "pytest", "-v", *plugins, *alone, *flags]
    options |= {"PYTHONPATH": SEARCH_PATH, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    return start(*command, SOURCES / "python" / cases, **options)


def outcomes(run):
    return dict(re.findall(r"::test_(\w+) (PASSED|FAILED)", run.stdout))


def test_package_is_harmless_without_the_preload(lab):
    run = lab.execute(sys.executable, "-c", WITHOUT_PRELOAD, PYTHONPATH=SEARCH_PATH)

    assert run.stdout.splitlines() == [
        "False False False 0",
        "(0, 0) {} [] 0",
        "step: not measured, as gpumemtrace is not preloaded ",
    ]
    assert not list(run.folder.iterdir())


def test_package(lab):
    run = run_pytest(lab.trace, "package_cases.py", limit="64MiB")

    assert run.usage("load")["peak_bytes"] == 8 * MiB
    assert run.region("descend", "descend")["calls"] == 1
    assert run.report["complete"] and run.report["leaks"] == []


def test_markers(lab):
    run = run_pytest(lab.trace, "marker_cases.py", status=1)

    assert len(outcomes(run)) == 6
    for name, outcome in outcomes(run).items():
        assert outcome == ("PASSED" if name.startswith("passes") else "FAILED"), run.stdout
    assert "rose by 4,194,305 bytes, over the limit of 4,194,304" in run.stdout
    assert "was left higher by 2,000 bytes, over the limit of 1,024" in run.stdout
    assert re.search(r"1.95 KiB from .*test_fails_by_leaking", run.stdout)
    assert re.search(r"up to 4.00 MiB from .*test_fails_one_byte_over", run.stdout)
    assert 'gpu_leak_limit is not valid: "some" is not a size' in run.stdout
    assert run.usage("marker_cases.py::test_fails_by_leaking")["allocated_bytes"] == 2000


def test_marked_tests_do_not_pass_unmeasured_unless_asked(lab):
    run = run_pytest(lab.on_gpu, "marker_cases.py", status=1)

    assert set(outcomes(run).values()) == {"FAILED"}
    assert "nothing is measuring it" in run.stdout
    run_pytest(lab.on_gpu, "marker_cases.py", "--no-gpu-limits")


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("spot", "options", "reason"),
    [
        ("bypass", {"cupti": "off"}, "the report is incomplete"),
        ("bypass", {"cupti": "on"}, "past the hooks"),
        ("xla_cuda_plugin.so", {}, "cannot see inside 64.0 MiB in XLA's pool"),
        ("xla_cuda_plugin.so", {"suppressions": "leak:^xla$"}, None),
        ("libother.so", {}, None),
    ],
)
def test_a_marker_that_is_blind_does_not_pass(lab, spot, options, reason):
    if "suppressions" in options:
        (lab.folder / "rules").write_text(options["suppressions"])
        options = {"suppressions": lab.folder / "rules"}
    spot = lab.plugin_named(spot) if spot.endswith(".so") else spot
    run = run_pytest(lab.trace, "blind_cases.py", BLIND_SPOT=spot, status=1, **options)

    assert outcomes(run) == {"quiet": "FAILED" if reason else "PASSED", "seen_to_leak": "FAILED"}
    assert "was left higher by 1,048,576 bytes" in run.stdout
    assert (reason in run.stdout) if reason else ("cannot vouch" not in run.stdout)
