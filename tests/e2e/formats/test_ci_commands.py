"""No name from the program becomes a command to the CI service that reads our output."""

import json
import random
import re
import sys

import pytest
from harness import ROOT
from steps import program

pytestmark = pytest.mark.sim_only
COMMANDS = ["::warning::x", "::\u200berror::x", "##[error]x", "##vso[task.x]", "#\u00ad#teamcity["]
GAPS = ["", " ", " ", " ", "  ", "\n", "\r", "\t", "\u00a0", "\u3000", "\u2028", "\u200b", "#", ":"]
NAMES = {"name", "path", "region", "domain", "function", "signature", "file", "module", "command"}
NAMES |= {"warnings", "text", "advice", "host", "api", "owner", "error", "reason", "allocator"}


def random_name(rng):
    """Words of all lengths lie between the commands, so wrapping puts some at a line's start."""
    words = (rng.choice(GAPS) + rng.choice(COMMANDS) + " " + "w" * rng.randrange(40) for _ in "123")
    return " ".join(words) * rng.choice([1, 1, 4])


def commands_in(text):
    """The lines that GitHub's runner, Azure's agent or TeamCity would obey."""
    lines = re.sub("[\u200b\u00ad]", "", text).splitlines()
    return [it for it in lines if it.lstrip().startswith("::") or re.search(r"##[a-z]*\[", it)]


def assert_inert(run):
    for text in (run.stdout, run.stderr, *(path.read_text() for path in run.folder.iterdir())):
        assert commands_in(text) == []


def renamed(value, names, is_name=False):
    if isinstance(value, dict):
        return {key: renamed(it, names, key in NAMES) for key, it in value.items()}
    if isinstance(value, list):
        return [renamed(it, names, is_name) for it in value]
    return names(value) if is_name and isinstance(value, str) and value else value


@pytest.mark.parametrize("seed", range(6))
def test_no_format_of_a_report_has_a_command(lab, seed):
    rng, known = random.Random(seed), {}
    source = [
        lambda: lab.scenario("nested_ranges").path,
        lambda: lab.scenario("out_of_memory").path,
        lambda: ROOT / "tests/fixtures/version1.tensors.json",
    ][seed % 3]()
    report = json.loads(source.read_text())
    path = lab.folder / "::warning::x"
    path.write_text(json.dumps(renamed(report, lambda it: known.setdefault(it, random_name(rng)))))
    gate = ["--max-leak=0", "--max-peak=0", "--max-region-peak=*=0", "--baseline", source]
    script = 'cd "$1"; shift; exec "$@"'

    def cli(*words, status=0):
        tool = lab.build / "bin/gpumemtrace"
        run = lab.execute("sh", "-c", script, "sh", lab.folder, tool, *words, status=status)
        assert_inert(run)
        return run.stdout

    for name in "table", "markdown", "json", "html", "folded", "prometheus":
        cli("report", path.name, "--format", name)
    (lab.folder / "job").write_text(cli("merge", path.name, "-o", "-"))
    for name in "table", "markdown":
        cli("report", "job", "--format", name)
        cli("report", path.name, "--sort=calls", "--format", name)
        cli("diff", source, path.name, "--format", name)
    assert "warning" in cli("check", path.name, *gate, "--junit=-", "--markdown=-", status=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_prints_no_command_and_its_report_keeps_the_names(lab, seed):
    rng = random.Random(seed)
    names = [rng.choice(GAPS) + it + random_name(rng)[:200] for it in COMMANDS]
    top = f"system={lab.build / 'bin/gpumemtrace'} top $PPID -n1"
    steps = [word for name in names for word in (f"push={name}", "keep=1", "pop")]

    run = lab.trace(*program(lab, "gpu=0"), *steps, top, fail_on_leak=1, log="trace", status=23)

    assert_inert(run)
    assert "Region" in run.stdout and "Region" in run.stderr
    assert [region["path"] for region in run.report["regions"]] == [[name] for name in names]


def test_messages_have_no_command(lab):
    name = random_name(random.Random(0)).replace("\n", " ")
    assert_inert(lab.cli("report", name[:200], status=2))
    assert_inert(lab.cli("doctor", limit=" ::warning::x ##[error]x" * 20, status=None))
    assert_inert(lab.cli("fit", "--", "sh", "-c", 'echo "$0"; exit 1', name, status=3))


MEASURES = """import gpumemtrace
with gpumemtrace.measure("::warning::x ##[error]x", log=print): pass
print(gpumemtrace.memory_summary())"""


@pytest.mark.no_sanitizer
def test_the_api_gives_no_command(lab):
    run = lab.trace(sys.executable, "-c", MEASURES, PYTHONPATH=ROOT / "python")

    assert "warning" in run.stdout
    assert_inert(run)
