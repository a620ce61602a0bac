"""Which gates decline after a program has read what no kernel computed, or was refused."""

import json
import os
import re
import sys

import pytest
from harness import ROOT, SOURCES, expect, one

pytestmark = pytest.mark.sim_only
PASSES, FAILS, DECLINES = 0, 1, 3


def reads(lab, words, **options):
    status = 1 if words.endswith("fail") else 0
    return lab.scenario("reads_results", *words.split(), status=status, **options)


@pytest.mark.parametrize(
    ("words", "peak", "leak"),
    [
        ("new launch read free", PASSES, PASSES),
        ("new read launch free", PASSES, PASSES),
        ("new launch read push=check pop free", PASSES, PASSES),
        ("new launch read new free free", DECLINES, PASSES),
        ("new launch read launch free", DECLINES, PASSES),
        # A size of 0 hides both the block and its leak.
        ("new launch read sized free free", DECLINES, DECLINES),
        ("new select read free", DECLINES, DECLINES),
        # A program that got as far as its frees has reached its end.
        ("new launch read free fail", PASSES, PASSES),
        ("new new launch read free", PASSES, FAILS),
        ("new launch fail", PASSES, FAILS),
        ("new launch read", PASSES, FAILS),
        ("new launch read unload fail", DECLINES, DECLINES),
        ("new launch read fail", DECLINES, DECLINES),
        ("new new launch read free fail", DECLINES, DECLINES),
        # The host cannot read its own memory before it has waited.
        ("pin new launch send launch send wait free unpin", PASSES, PASSES),
        ("pin new launch send wait launch free unpin", DECLINES, PASSES),
        ("pin new launch read_pinned launch free unpin", DECLINES, PASSES),
        ("managed launch launch wait free", PASSES, PASSES),
        ("managed launch wait launch free", DECLINES, PASSES),
        ("managed free new launch wait launch free", PASSES, PASSES),
        ("pin launch wait launch unpin", PASSES, PASSES),
        ("pin map launch wait launch unpin", DECLINES, PASSES),
        ("new probe launch free", PASSES, PASSES),
    ],
)
def test_a_guess_matters_only_to_what_may_come_after_it(lab, words, peak, leak):
    run = reads(lab, words)

    for budget, status in (("--max-peak=1GiB", peak), ("--max-leak=0", leak)):
        said = " ".join(lab.cli("check", run.path, budget, status=status).stdout.split())
        assert ("--ignore-guesses" in said) == (status == DECLINES)
        assert ("--ignore-status" in said) == (status == DECLINES and words.endswith("fail"))
    if not words.endswith("fail"):
        assert run.report["dry_run"]["verdict"] == ("fits" if peak == PASSES else "unsure")


def test_what_was_settled_before_the_guess_stands(lab):
    words = "push=load new new free pop launch read push=solve new new free free pop free"
    run = reads(lab, words, record=lab.folder / "r.rec")

    guess = one(run.report["dry_run"]["guesses"], matters=True, steers=False)
    assert 0 < guess["time_s"] < run.report["process"]["elapsed_s"]
    for budget, status in (
        ("--max-peak=7MiB", FAILS),
        ("--max-peak=8MiB", DECLINES),
        ("--max-region-peak=load=8MiB", PASSES),
        ("--max-region-peak=load=7MiB", FAILS),
        ("--max-region-peak=solve=1MiB", DECLINES),
        ("--max-region-peak=*=1GiB", DECLINES),
        ("--max-growth=0", DECLINES),
        ("--fail-on=oom", DECLINES),
    ):
        lab.cli("check", run.path, budget, status=status)
    replayed = lab.cli("report", lab.folder / "r.rec", "--format=json").stdout
    assert json.loads(replayed)["doubts"] == run.report["doubts"]


@pytest.mark.parametrize("words", ["new launch read new free free", "new select read free"])
def test_the_user_can_vouch_for_the_guesses(lab, words):
    path = reads(lab, words).path
    lab.cli("check", path, "--max-peak=8MiB", "--max-leak=0", "--ignore-guesses")
    lab.cli("check", path, "--max-peak=3MiB", "--ignore-guesses", status=FAILS)


def test_a_test_that_checks_its_results_gets_a_verdict_with_the_advice(lab):
    def run(words, *flags, status):
        command = (lab.programs / "driver", "reads_results", *words.split())
        gate = ("--fail-on-leak", "--ignore-status", *flags)
        lab.cli("run", "--sim", *gate, "--", *command, status=status)

    run("new launch read free fail", status=0)
    run("new new launch read free fail", status=24)
    run("new new launch read free fail", "--ignore-guesses", status=23)


def test_a_limit_on_one_test_is_in_doubt_only_from_its_own_guesses(lab):
    command = [sys.executable, "-m", "pytest", "-v", "-c", os.devnull, "--noconftest"]
    command += ["-p", "gpumemtrace.pytest_plugin", "-p", "no:cacheprovider"]
    path = f"{ROOT / 'python'}:{SOURCES / 'python'}"
    options = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "status": 1}
    command.append(SOURCES / "python/guess_cases.py")

    for flags, doubted in (([], ["reads_and_goes_on"]), (["--ignore-guesses"], [])):
        run = lab.cli("run", "--sim", *flags, "--", *command, **options)
        assert re.findall(r"::test_(\w+) FAILED", run.stdout) == [*doubted, "is_refused"]


def test_no_gate_passes_a_runtime_that_was_refused(lab):
    # The shell hides the program's own status, as a program that checks no call would.
    command = ("sh", "-c", '"$0"; true', lab.programs / "leak_nvidia_static")
    run = lab.cli("run", "--sim", "--fail-on-leak", "--allow-no-gpu", "--", *command, status=24)

    expect(run.report["dry_run"], verdict="unsure", refused=["cuGetExportTable"])
    said = lab.cli("check", run.path, "--allow-no-gpu", "--max-leak=0", status=DECLINES).stdout
    assert "-cudart shared" in " ".join(said.split())
