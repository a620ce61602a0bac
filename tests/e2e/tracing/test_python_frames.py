"""Python frames stand in their place among the native ones, in every supported CPython."""

import sys

import pytest
from harness import ROOT, SOURCES, line_of, one, unavailable

SCRIPT = SOURCES / "python/frames.py"
pytestmark = pytest.mark.no_sanitizer


@pytest.fixture(
    params=["own", *(pytest.param(f"3.{n}", marks=pytest.mark.sim_only) for n in range(10, 15))]
)
def python(request):
    if request.param == "own":
        return sys.executable
    path = ROOT / f".deps/python{request.param}/bin/python"
    if not path.exists():
        unavailable(f"Python {request.param}")
    return path


def in_python(leak):
    return [(frame["function"], frame["line"]) for frame in leak["stack"] if frame.get("python")]


def test_frames(lab, python):
    run = lab.trace(python, SCRIPT)
    marks = {"allocate": "call", "größe_漢": "generator", "outer": "outer", "<module>": "module"}
    expected = [(function, line_of(SCRIPT, f"# {mark}")) for function, mark in marks.items()]
    assert in_python(run.leak(bytes=1000)) == expected
    assert f"allocate at frames.py:{expected[0][1]}" in run.stderr

    stack = run.leak(bytes=2000)["stack"]
    assert not [f for f in stack if f["function"].startswith(("_PyEval", "PyObject_"))]
    order = [f["function"] if f.get("python") else f["module"] for f in stack]
    assert order.index("compare") < order.index("libc.so.6") < order.index("<module>")

    assert [name for name, _ in in_python(run.leak(bytes=3000))][:2] == ["allocate", "run"]
    for number in range(4):
        files = [frame["file"] for frame in run.leak(bytes=4000 + number)["stack"]]
        assert f"generated{number}.py" in files


def test_state_file_with_the_deepest_stack_can_be_read(lab):
    script = (sys.executable, SOURCES / "python/deep_stack.py", lab.programs / "libplugin.so")
    (state,) = lab.trace(*script, stack_depth=512, status=-9).folder.iterdir()

    report = lab.cli("report", state, "--format", "json", "-o", "out.json").report
    assert len(one(report["sites"], live_bytes=1000)["frames"]) == 2 * 512
