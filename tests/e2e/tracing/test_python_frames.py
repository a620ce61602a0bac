"""Python frames stand in their place among the native ones, in every supported CPython."""

import json
import re
import sys

import pytest
from harness import ROOT, SOURCES, line_of, one, unavailable

SCRIPT = SOURCES / "python/frames.py"
pytestmark = pytest.mark.no_sanitizer


def installed(version):
    path = ROOT / f".deps/python{version}/bin/python"
    return path if path.exists() else unavailable(f"Python {version}")


@pytest.fixture(
    params=["own", *(pytest.param(f"3.{n}", marks=pytest.mark.sim_only) for n in range(10, 16))]
)
def python(request):
    return sys.executable if request.param == "own" else installed(request.param)


def in_python(leak):
    return [(frame["function"], frame["line"]) for frame in leak["stack"] if frame.get("python")]


def test_frames(lab, python):
    run = lab.trace(python, SCRIPT)
    marks = {"allocate": "call", "größe_漢": "generator", "outer": "outer", "<module>": "module"}
    expected = [(function, line_of(SCRIPT, f"# {mark}")) for function, mark in marks.items()]
    assert in_python(run.leak(bytes=1000)) == expected
    assert f"allocate at frames.py:{expected[0][1]}" in run.stderr
    assert run.report["warnings"] == []

    stack = run.leak(bytes=2000)["stack"]
    assert not [f for f in stack if f["function"].startswith(("_PyEval", "PyObject_"))]
    order = [f["function"] if f.get("python") else f["module"] for f in stack]
    assert order.index("compare") < order.index("libc.so.6") < order.index("<module>")

    assert [name for name, _ in in_python(run.leak(bytes=3000))][:2] == ["allocate", "run"]
    for number in range(4):
        files = [frame["file"] for frame in run.leak(bytes=4000 + number)["stack"]]
        assert f"generated{number}.py" in files


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("3.11.0rc1 (main)", None),
        ("3.11.0b1 (main)", "Python 3.11.0b1."),
        ("3.99.0 (main)", "Python 3.99.0."),
        ("3.11.0 free-thread", "Python 3.11.0 without the GIL."),
    ],
)
def test_an_interpreter_that_is_not_known_gets_a_warning(lab, version, name):
    # A copy of a real interpreter is given another text in place of its version's format.
    real = installed("3.11").resolve()
    image = real.read_bytes()
    pattern = b"%.80s (%.80s) %.80s"
    (program := lab.folder / "python").write_bytes(
        image.replace(pattern, version.encode().ljust(len(pattern), b"\0"))
    )
    program.chmod(0o755)
    run = lab.trace(program, SCRIPT, PYTHONHOME=real.parents[1])

    assert bool(in_python(run.leak(bytes=1000))) == (name is None)
    assert [it.rpartition("this is ")[2] for it in run.report["warnings"]] == [name] * bool(name)


def names_of_leaks(lab, path):
    """The file after which the leak of each size is named."""
    verdict = " ".join(lab.cli("check", path, status=1).stdout.split())
    return sorted(re.findall(r"from \S+ at (\w+)\.py", verdict))


@pytest.mark.sim_only
def test_the_interpreter_says_which_files_are_libraries(lab, python):
    # The standard library is in lib64, as on Fedora.
    home = lab.execute(
        python, "-c", "import os; print(os.path.dirname(os.__file__))"
    ).stdout.strip()
    (lab.folder / "usr/lib64").mkdir(parents=True)
    (lab.folder / "usr/lib64" / home.rpartition("/")[2]).symlink_to(home)
    folders = {
        "made_by_pip_target": "package-1.dist-info",
        "other/site-packages": "",
        "lib/python3-tools": "",
        "editable": "project.egg-info",
    }
    for number, (name, record) in enumerate(folders.items()):
        (lab.folder / name / record).mkdir(parents=True)
        (lab.folder / name / f"module{number}.py").write_text("def call(it): it()")
    script = SOURCES / "python/through_libraries.py"
    command = python, script, *(lab.folder / name for name in folders)
    variables = {"PYTHONHOME": lab.folder / "usr", "PYTHONPLATLIBDIR": "lib64"}
    run = lab.trace(*command, record="run.rec", **variables)

    for path in (run.path, run.folder / "run.rec"):
        assert names_of_leaks(lab, path) == ["module2", "module3", *["through_libraries"] * 3]

    (state,) = lab.trace(*command, DIE=1, status=-9, **variables).folder.iterdir()
    frames = lab.cli("report", state, "--format", "json", "-o", "out.json").report["frames"]
    said = {it["file"].rpartition("/")[2]: it["library"] for it in frames if it.get("python")}
    assert said["sched.py"] and said["module0.py"] and not said["module2.py"]

    # A report of an earlier release has only the paths, and keeps the names that they gave it.
    (old := lab.folder / "old.json").write_text(
        re.sub(r', "library": \w+', "", json.dumps(run.report))
    )
    assert names_of_leaks(lab, old) == ["module0", "module3", "sched", *["through_libraries"] * 2]


def test_state_file_with_the_deepest_stack_can_be_read(lab):
    script = (sys.executable, SOURCES / "python/deep_stack.py", lab.programs / "libplugin.so")
    (state,) = lab.trace(*script, stack_depth=512, status=-9).folder.iterdir()

    report = lab.cli("report", state, "--format", "json", "-o", "out.json").report
    assert len(one(report["sites"], live_bytes=1000)["frames"]) == 2 * 512
