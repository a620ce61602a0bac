"""The report outlives the process, and can be read while it runs."""

import os
import pty
import signal
import stat
import struct
import subprocess
import sys

import pytest
from harness import ROOT, SOURCES, MiB, expect, line_of, load_report, one
from server import server

pytestmark = pytest.mark.threads
ENDINGS = {"_exit": 5, "abort": -6, "11": -11, "15": -15, "9": -9}


@pytest.mark.parametrize("ending", ENDINGS)
def test_process_that_never_exits_leaves_a_report_or_its_state_file(lab, ending):
    run = lab.scenario("die_holding_memory", ending, status=ENDINGS[ending])
    (state,) = run.folder.iterdir()
    assert state.suffix == (".state" if ending == "9" else ".json")
    assert ending != "9" or stat.S_IMODE(state.stat().st_mode) == 0o400
    read = lab.cli("report", state, "--format", "json", "-o", "out.json")
    assert (read.report["process"]["ended"], read.report["leaks"]) == ("killed", [])
    expect(read.device(), live_bytes=3 * MiB, peak_bytes=8 * MiB, leaked_bytes=0)
    site = one(read.report["sites"], live_bytes=3 * MiB, region=["work"])
    line = line_of(SOURCES / "driver/endings.cpp", "Held at the end")
    assert read.report["frames"][site["frames"][1]]["line"] == line
    assert "shown as live" in lab.cli("report", state).stdout
    lab.cli("check", state, status=3)
    lab.cli("check", state, "--max-peak", "8MiB")
    lab.cli("check", state, "--max-peak", 8 * MiB - 1, status=1)


@pytest.mark.sim_only
@pytest.mark.parametrize(("ending", "status"), [("_exit", 5), ("9", -9)])
def test_run_makes_the_report_of_a_killed_program(lab, ending, status):
    program = (lab.programs / "driver", "die_holding_memory", ending)
    run = lab.cli("run", "--sim", "--max-leak", 0, "--", *program, status=status)
    assert list(run.folder.iterdir()) == [run.path]
    assert run.device()["live_bytes"] == 3 * MiB
    assert "CANNOT VOUCH" in run.stderr


@pytest.mark.sim_only
def test_run_forwards_signals(lab):
    with server(lab) as (launcher, _, request):
        request(2)
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait(timeout=60) == -signal.SIGTERM
    report = load_report(lab.folder / "final.json")
    assert (report["process"]["ended"], report["devices"][0]["live_bytes"]) == ("killed", 66 * MiB)


@pytest.mark.sim_only
def test_snapshot_of_a_running_process(lab):
    with server(lab) as (_, pid, request):
        request(3)
        taken = lab.cli("snapshot", pid, "-o", "now.json")
        assert (taken.report["process"]["ended"], taken.report["leaks"]) == ("running", [])
        expect(taken.usage("request"), live_bytes=3 * MiB)
        lab.cli("check", taken.path, status=3)
    assert "does not exist" in lab.cli("snapshot", pid, status=2).stderr


@pytest.mark.sim_only
def test_top_prints_plain_lines_until_the_process_ends(lab):
    with server(lab) as (_, pid, request):
        command = [lab.build / "bin/gpumemtrace", "top", str(pid), "-d", "0.05"]
        top = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        next(line for line in top.stdout if line.startswith("No site grew"))
        request(1)
        next(line for line in top.stdout if line.startswith("Fastest-growing"))
        assert "now 1.00 MiB, cuMemAlloc on GPU 0 in request" in next(top.stdout)
    rest = top.stdout.read()
    assert (top.wait(), "\x1b" in rest) == (0, False)
    assert rest.endswith("has ended.\n")


@pytest.mark.sim_only
def test_top_draws_a_screen_on_a_terminal(lab):
    ours, theirs = pty.openpty()
    with server(lab) as (_, pid, _):
        subprocess.run([lab.build / "bin/gpumemtrace", "top", str(pid), "-n1"], stdout=theirs)
    screen = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert screen.startswith(b"\x1b[H")
    assert b"64.0 MiB" in screen


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:8] + b"\x07" + data[9:], "version 7"),
        (lambda data: b"x" + data[1:], "not a state file"),
        (lambda data: data[:8192] + b"\xff" * (len(data) - 8192), "damaged"),
        (lambda data: data.replace(struct.pack("QQ", 3 * MiB, 8 * MiB), bytes(16)), "add up"),
    ],
)
def test_damaged_state_file_is_refused_by_name(lab, damage, message):
    (state,) = lab.scenario("die_holding_memory", "9", status=-9).folder.iterdir()
    state.chmod(0o600)
    state.write_bytes(damage(state.read_bytes()))
    error = lab.cli("report", state, status=2).stderr
    assert state.name in error
    assert message in error


@pytest.mark.sim_only
@pytest.mark.no_sanitizer
def test_kills_at_random_moments(lab):
    script = ROOT / "tests/e2e/hosts/kill_soak.py"
    run = lab.execute(sys.executable, script, "--build-dir", lab.build, "--runs", 25)
    assert "25 of 25" in run.stdout
