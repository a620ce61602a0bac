"""The GPU check tells agreement from a difference and from a gap, and outlives what it runs."""

import os
import random
import sys
import tarfile
import time
from types import SimpleNamespace

import pytest
from harness import ROOT, MiB

sys.path.append(str(ROOT / "scripts"))

from gpu_check import costs, evidence, leaks, peaks, suites  # noqa: E402
from gpu_check.dry_run import model_of  # noqa: E402
from gpu_check.machine import Machine  # noqa: E402
from gpu_check.part import Done, Part  # noqa: E402
from gpu_check.results import Gap, Kind, Results, same  # noqa: E402

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def sanitizer_log(*lines):
    return "".join(f"========= {line}\n" for line in ("COMPUTE-SANITIZER", *lines))


def summary(size, count):
    return f"LEAK SUMMARY: {size} bytes leaked in {count} allocations"


ONE_LEAK = (
    "Leaked 3145728 bytes at 0x7f3a54e00000",
    "    Saved host backtrace up to driver entry point at allocation time",
    "        Host Frame: clear_histogram() [0x8d21] in leak_static",
    "",
)
UNSUPPORTED = 'Error: Device not supported. Please refer to the "Supported Devices" section'


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ((*ONE_LEAK, summary(3145728, 1), "ERROR SUMMARY: 1 error"), Kind.SAME),
        ((*ONE_LEAK, summary("3,145,728", 1), "ERROR SUMMARY: 1 error"), Kind.SAME),
        ((summary(0, 0), "ERROR SUMMARY: 0 errors"), Kind.DIFFERENT),
        ((UNSUPPORTED, "", summary(3145728, 1), "ERROR SUMMARY: 2 errors"), Kind.NOT_CHECKED),
        (
            ("Error: Target application terminated before first instrumented API call",),
            Kind.NOT_CHECKED,
        ),
        (("ERROR SUMMARY: 0 errors",), Kind.NOT_CHECKED),
        (ONE_LEAK, Kind.NOT_CHECKED),
        ((summary(3145728, 1), summary(0, 0)), Kind.NOT_CHECKED),
    ],
)
def test_compute_sanitizers_output_beside_a_leak_of_3_mib(lines, verdict):
    theirs = leaks.sanitizers_leak(Done(None, sanitizer_log(*lines)))
    assert same(3 * MiB, theirs).kind == verdict


def test_a_program_that_failed_under_compute_sanitizer_is_not_clean():
    done = Done(Gap("it exited with 70"), sanitizer_log(summary(0, 0)))
    assert same(0, leaks.sanitizers_leak(done)).kind == Kind.NOT_CHECKED


def test_gaps_are_never_equal_and_hide_no_difference():
    gap = Gap("no tool")
    assert str(same(gap, gap)) == "NOT CHECKED: no tool"
    assert [same(1, 1, gap).kind, same(1, 2, gap).kind] == [Kind.NOT_CHECKED, Kind.DIFFERENT]
    verdicts = [peaks.against_nvml(5, nvml).kind for nvml in (4, 5, 6, gap)]
    assert verdicts == [Kind.DIFFERENT, Kind.SAME, Kind.MEASURED, Kind.NOT_CHECKED]


def test_what_the_check_reads_from_real_reports(lab):
    def done(scenario, **options):
        run = lab.scenario(scenario, output="run.%p.rec.json", **options)
        return Done(None, "launch_ns=7\n", run.folder)

    clean, leaky = done("no_leak", cupti="on"), done("one_leak", cupti="on", sim_cupti="busy")

    assert peaks.cleanliness(clean).kind == Kind.PASSED
    assert str(peaks.cleanliness(leaky)) == "DIFFERENT: 1,000 bytes leaked by program"
    assert peaks.cleanliness(Done(Gap("it failed"), "", clean.folder)).kind == Kind.NOT_CHECKED
    assert peaks.cleanliness(Done(None, "", lab.folder)).kind == Kind.NOT_CHECKED
    assert clean.field("devices", 0, "owners", "program", "at_peak_bytes") == 4 * MiB
    assert isinstance(clean.field("devices", 0, "allocators", "cupy", "reserved_bytes"), Gap)
    assert costs.figure_of(clean, "on", "launch_ns") == 7
    assert "another tool holds CUPTI" in costs.figure_of(leaky, "on", "launch_ns").reason


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("Tesla V100-SXM2-16GB", None),
    ],
)
def test_a_cards_name_chooses_its_model(name, model):
    assert model_of(name, ["l4", "l40s", "h100-pcie", "h100", "gh200", "h200"]) == model


@pytest.fixture
def part(tmp_path):
    section = Results(tmp_path / "results.md", ["one", "two"]).start("one", "A machine.")
    machine = Machine(True, tmp_path)
    machine.patience = 1
    return Part(machine, section, tmp_path / "one", time.monotonic() + 3600)


def test_a_hang_and_a_crash_are_shown_at_once_and_hide_nothing(part, tmp_path):
    hung = part.run("hangs", "sh", "-c", "sleep 9999 & sleep 9999", limit_s=1)
    crashed = part.run("crashes", "sh", "-c", "echo early=1; exit 9", limit_s=999)
    sound = part.run("works", "echo", "answer=42", limit_s=999)
    part.deadline = time.monotonic()
    late = part.run("late", "echo", "answer=42", limit_s=999)

    assert hung.note("answer") == Gap("hangs was stopped after 1 s")
    assert (crashed.note("early"), crashed.note("answer")) == (1, Gap("crashes exited with 9"))
    assert (sound.note("answer"), late.note("answer")) == (42, Gap("no time was left"))
    text = (tmp_path / "results.md").read_text()
    assert "## one: 2 FAILED, UNFINISHED" in text and "    early=1" in text
    assert "These parts are not in this file: two." in text


def test_a_part_replaces_only_its_own_section(tmp_path):
    path = tmp_path / "results.md"
    for name, output in ("two", "old"), ("one", "## two: a program's line"), ("two", "new"):
        section = Results(path, ["one", "two"]).start(name, "A machine.")
        section.block("A probe", output, same(1, 1))
        section.finish()

    first, second = path.read_text().split("\n## ")[1:]
    assert first.startswith("one: 1 same, took") and "a program's line" in first
    assert second.startswith("two: 1 same, took") and "new" in second and "old" not in second


SUITE = """
import os, pytest
def test_passes(): pass
def test_skips(): pytest.skip("needs 2 GPUs")
def test_fails(): assert 1 == 2
def test_ends_pytest(): os._exit(1)
def test_comes_too_late(): pass
"""
OPTIONS = """
def pytest_addoption(parser):
    for name in "--record", "--pytorch":
        parser.addoption(name)
"""


def test_each_outcome_of_a_test_reaches_the_results(part, tmp_path, monkeypatch):
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "suite").mkdir()
    (tmp_path / "conftest.py").write_text(OPTIONS)
    (tmp_path / "suite/test_mixed.py").write_text(SUITE)
    (tmp_path / "suite/test_sound.py").write_text("def test_passes(): pass")
    monkeypatch.setattr(suites, "ROOT", tmp_path)

    suites.Suite(part, "suite", test_limit_s=999).check(files_in_brief=0)

    text = (tmp_path / "results.md").read_text()
    assert "| test_mixed.py | 1 | 1 | 2 | 1 | FAILED |" in text
    assert "| test_sound.py | 1 | 0 | 0 | 0 | passed |" in text
    assert "1 skipped: needs 2 GPUs" in text
    assert "test_fails` (alone: failed): assert 1 == 2" in text
    assert "test_ends_pytest` (alone: failed): pytest ended during this test" in text


def test_a_test_that_hangs_is_stopped_and_the_next_one_runs(lab):
    script = lab.folder / "test_hang.py"
    script.write_text("import time\ndef test_hangs(): time.sleep(9999)\ndef test_next(): pass")
    plugin = "-p", "gpu_check.outcomes", "-p", "no:cacheprovider"
    variables = {"GPU_CHECK_TEST_LIMIT_S": 1, "GPU_CHECK_OUTCOMES": "outcomes.txt"}
    search = os.pathsep.join([str(ROOT / "scripts"), *sys.path])

    run = lab.execute(
        sys.executable, "-m", "pytest", *plugin, script, status=1, PYTHONPATH=search, **variables
    )

    written = (run.folder / "outcomes.txt").read_text()
    assert 'test_hangs", "failed", "Failed: it was stopped after 1 s"' in written
    assert written.splitlines()[-1].startswith('["test_hang.py::test_next"')


def test_the_archive_stays_under_its_limit_and_splits_no_pair(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "time", SimpleNamespace(monotonic=lambda: 0))
    folder, archive, source = tmp_path / "part", tmp_path / "part.tar.xz", random.Random(1)
    folder.mkdir()
    for name, size_bytes in ("large", MiB), ("small", MiB // 4):
        (folder / f"{name}.rec").write_bytes(source.randbytes(size_bytes))
        (folder / f"{name}.rec.json").write_text("{}")

    said = evidence.pack(folder, archive, limit_bytes=MiB)

    with tarfile.open(archive) as tar:
        assert tar.getnames() == ["part/small.rec", "part/small.rec.json"]
    assert archive.stat().st_size < MiB and "leaves out 2 large files" in said
