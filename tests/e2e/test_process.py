"""What the traced process sees of the profiler, and what it leaves behind."""

import json
import shutil
import signal

import pytest
from harness import MiB, expect, exports


def test_process_that_never_touches_cuda_shows_nothing(lab):
    run = lab.scenario("no_cuda")

    assert (run.stdout, run.stderr, list(run.folder.iterdir())) == ("ran=1\n", "", [])


def test_clean_exit_leaves_the_report_alone(lab):
    run = lab.scenario("no_leak")

    assert [path.name for path in run.folder.iterdir()] == [f"gpumemtrace-{run.pid}.json"]
    assert run.stdout == ""


def test_errno_dlerror_and_rtld_next_are_as_without_the_profiler(lab):
    plain = lab.on_gpu(lab.programs / "driver", "host_state")

    assert lab.scenario("host_state").notes == plain.notes
    expect(plain.notes, dlerror_left_over=0, next_is_libc=1)


def test_library_works_when_copied_alone(lab):
    run = lab.scenario("one_leak", LD_PRELOAD=shutil.copy(lab.library, lab.folder))

    assert run.leak()["stack"][0]["function"] == "one_leak"


def test_library_exports_no_cpp_symbols(lab):
    assert [name for name in exports(lab.library) if name.startswith(("_Z", "_Unwind"))] == []


def test_block_that_a_static_destructor_frees_is_no_leak(lab, cupti):
    run = lab.scenario("freed_by_static_destructor", cupti=cupti)

    expect(run.device(), allocations=1, leaked_bytes=0)


def test_forked_child_neither_hangs_nor_reports_its_parents_memory(lab):
    run = lab.scenario("fork_then_exit", cupti="on", fail_on_leak=1)

    assert len(run.reports) == 1
    expect(run.device(), allocations=1, frees=1)


def test_output_and_summary_paths(lab):
    run = lab.scenario("one_leak", output="%e-%q{TAG}-100%%.json", summary="summary.txt", TAG="a")

    assert run.path.name == "driver-a-100%.json"
    assert "one_leak" in (run.folder / "summary.txt").read_text()
    assert run.stderr == ""


def test_two_processes_of_one_job_keep_both_reports(lab):
    program = lab.programs / "driver"
    run = lab.trace("sh", "-c", f"'{program}' one_leak; '{program}' no_leak", output="job.json")

    assert sorted(r["totals"]["leaked_bytes"] for r in run.reports.values()) == [0, 1000]


def test_report_that_cannot_be_written_does_not_fail_the_program(lab):
    run = lab.scenario("one_leak", output="/dev/null/report.json")

    assert "/dev/null/report.json" in run.stderr and "one_leak" in run.stderr


@pytest.mark.parametrize("setting", ["cupti", "stack_depth", "log"])
def test_bad_setting_is_named_and_the_default_used(lab, setting):
    run = lab.scenario("one_leak", summary="off", **{setting: "banana"})

    (line,) = run.stderr.splitlines()
    assert f"GPUMEMTRACE_{setting.upper()}" in line
    assert run.leak()["stack"]


@pytest.mark.parametrize(
    ("command", "value", "status"),
    [
        ("no_leak", "1", 0),
        ("one_leak", "1", 23),
        ("one_leak", "YES", 23),
        ("one_leak", "off", 0),
        ("leak_and_exit_with 5", "1", 5),
        ("no_leak", "banana", 24),
    ],
)
def test_fail_on_leak(lab, command, value, status):
    run = lab.scenario(*command.split(), fail_on_leak=value, status=status)

    assert run.device()["allocations"] > 0


def test_killed_process_leaves_its_state(lab):
    (state,) = lab.scenario("killed", status=-signal.SIGKILL).folder.glob("*.state")

    report = json.loads(lab.cli("report", state, "--format", "json").stdout)
    expect(report["process"], ended="killed")
    expect(report["devices"][0], live_bytes=2 * MiB, peak_bytes=5 * MiB)
    lab.cli("check", state, status=3)
    lab.cli("check", state, "--max-peak", "4MiB", status=1)


def test_trace_log_has_the_raw_events(lab):
    lines = lab.scenario("no_leak", log="trace", cupti="on").stderr.splitlines()

    for source in ("hook", "cupti"):
        assert any(line.startswith(f"{source} ") and str(4 * MiB) in line for line in lines)
