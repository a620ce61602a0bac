"""The gate uses every report of this run and none of another, and no command destroys its input."""

import gzip
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import expect
from steps import check, command_line, gate, trace

pytestmark = pytest.mark.sim_only


def test_a_killed_run_takes_the_earlier_report_out_of_play(lab):
    path = lab.folder / "r.json"
    trace(lab, "gpu=0 use=1", output=path)
    earlier = path.read_text()

    trace(lab, "gpu=0 keep=1 kill", output=path, status=-9)

    check(lab, path, status=2)
    assert (lab.folder / "r.json.previous").read_text() == earlier
    path.write_text(earlier)
    assert "the state file of a newer run" in check(lab, path, status=3)
    assert "newer run" in lab.cli("merge", path, "-o", lab.folder / "job.out").stderr
    check(lab, lab.folder / "job.out", status=3)

    trace(lab, "gpu=0 use=1", output=path)
    check(lab, path, status=0)
    assert not (lab.folder / "r.json.previous").exists()


@pytest.mark.parametrize(("second", "verdict"), [("gpu=0 keep=1", 3), ("count", 0)])
def test_check_notices_the_report_of_a_second_process(lab, second, verdict):
    path = lab.folder / "r.json"
    gate(lab, ["-o", path], f"{command_line(lab, 'gpu=0 use=1')}; {command_line(lab, second)}", 0)
    (other,) = lab.folder.glob("r.*.json")

    assert other.name in check(lab, path, status=verdict)
    check(lab, path, other, status=1 if verdict else 0)


def test_ranks_of_two_jobs_do_not_make_one(lab):
    old, new = (
        [trace(lab, "gpu=0 use=1", PMIX_RANK=rank, PMIX_NAMESPACE=job).path for rank in (0, 1)]
        for job in ("old", "new")
    )
    check(lab, *new, "--ranks=2", status=0)
    check(lab, *old, *new, "--ranks=2", status=0)
    assert "different jobs" in check(lab, new[0], old[1], "--ranks=2", status=3)
    assert "different jobs" in lab.cli("merge", new[0], old[1], "-o", "-").stderr


@pytest.mark.parametrize(("worker", "verdict"), [("keep=1", 23), ("use=1", 0)])
def test_run_waits_for_a_worker_that_outlives_its_launcher(lab, worker, verdict):
    first, late = command_line(lab, "gpu=0 use=1"), command_line(lab, "")
    gate(lab, ["--max-leak=0"], f"{first}; {late} outlive=$$ gpu=0 {worker} &", status=verdict)


def test_a_worker_that_does_not_end_is_not_vouched_for(lab):
    first, late = command_line(lab, "gpu=0 use=1"), command_line(lab, "")
    text = gate(lab, ["--max-peak=1"], f"{first}; {late} outlive=$PPID >/dev/null 2>&1 &", 24)
    assert "is still running, and has loaded CUDA" in text


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("start", ["user=65534 gpu=0", "gpu=0 user=65534"])
@pytest.mark.parametrize(("worker", "verdict"), [("keep=1", 23), ("use=1", 0)])
def test_run_judges_a_worker_of_another_user(lab, start, worker, verdict):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        script = f"{command_line(lab, 'gpu=0 use=1')}; {command_line(lab, f'{start} {worker}')}"
        text = gate(lab, ["--max-leak=0", "-o", f"{folder}/%p.json"], script, status=verdict)
    assert text.count(" leak: ") == 2


@pytest.mark.parametrize(
    ("steps", "status", "ended"),
    [
        ("keep=1 _exit=0", 24, "killed"),
        ("keep=1 _exit=5", 5, "killed"),
        ("use=1 _exit_in_handler", 24, "killed"),
        ("use=1 _exit=0", 0, "exit"),
    ],
)
def test_leaving_by_underscore_exit_does_not_slip_past_the_gate(lab, steps, status, ended):
    run = trace(lab, f"gpu=0 {steps}", fail_on_leak=1, status=status)
    expect(run.report["process"], ended=ended, exit_status=0 if ended == "exit" else None)
    trace(lab, f"gpu=0 {steps}", status=0 if status == 24 else status)


@pytest.mark.parametrize(
    ("worker", "status"),
    [("gpu=0 use=1", 0), ("gpu=0 keep=1", 23), ("gpu=0 use=1 kill", 24), ("", 24)],
)
def test_a_launcher_that_only_counts_devices_answers_for_its_workers(lab, worker, status):
    steps = "count " + shlex.quote(f"system={command_line(lab, worker)}")
    trace(lab, steps, fail_on_leak=1, status=status)


def test_no_command_overwrites_its_input(lab):
    path = shutil.copy(trace(lab, "gpu=0 use=1").path, lab.folder / "r.json")
    other, link = trace(lab, "gpu=0 use=1").path, lab.folder / "link"
    link.symlink_to(path)
    before = path.read_bytes()

    for command in (
        ["check", path, "--junit", link],
        ["check", other, "--baseline", path, "--markdown", path],
        ["diff", other, link, "-o", path],
        ["merge", other, path, "-o", path],
        ["run", "--baseline", path, "--junit", path, "--", "true"],
        ["run", "--baseline", path, "--record", path, "--", "true"],
    ):
        assert "which would be lost" in lab.cli(*command, status=2).stderr
    assert path.read_bytes() == before


def test_a_compressed_report_is_refused_by_name(lab):
    path = lab.folder / "r.json.gz"
    path.write_bytes(gzip.compress(trace(lab, "gpu=0 use=1").path.read_bytes()))
    assert "compressed with gzip" in check(lab, path, status=2)


@pytest.mark.parametrize(("worker", "verdict"), [("keep=1", 23), ("use=1", 0)])
def test_a_run_inside_a_run_hides_nothing(lab, worker, verdict):
    inner = f"{lab.build}/bin/gpumemtrace run -- {command_line(lab, f'gpu=0 {worker}')}"
    gate(lab, ["--allow-no-gpu"], inner, status=verdict)
