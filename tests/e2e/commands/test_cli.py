"""The commands `run`, `report` and `check`."""

import json

import pytest
from harness import MiB, expect


def run_command(lab, flags, *command, **options):
    where = ["--sim"] if lab.real_gpus is None else []
    return lab.cli("run", *where, *flags.split(), "--", *command, **options)


@pytest.mark.parametrize(
    ("flags", "scenario", "status"),
    [
        ("", "one_leak", 0),
        ("", "leak_and_exit_with 5", 5),
        ("--fail-on-leak", "one_leak", 23),
        ("--max-leak 0", "no_leak", 0),
        ("--max-leak 999", "one_leak", 23),
        ("--max-leak 1KB", "one_leak", 0),
        ("--max-leak 0", "leak_and_exit_with 5", 5),
        ("--max-peak 8MiB", "one_leak", 0),
        ("--max-peak 8MB", "one_leak", 23),
        ("--max-leak 0", "no_cuda", 24),
        ("--fail-on-leak", "no_cuda", 24),
    ],
)
def test_run_exit_status(lab, flags, scenario, status):
    run_command(lab, flags, lab.programs / "driver", *scenario.split(), status=status)


@pytest.mark.parametrize(
    "flag", ["--max-peak=lots", "--cupti=maybe", "--stack-depth=-1", "--no-such-flag"]
)
def test_run_refuses_bad_usage_before_the_program_starts(lab, flag):
    run = run_command(lab, flag, lab.programs / "driver", "no_cuda", status=2)

    assert run.stdout == ""
    assert flag.split("=")[0] in run.stderr


def test_run_names_a_program_that_is_not_there(lab):
    assert "no-such-program" in run_command(lab, "", "./no-such-program", status=2).stderr


def test_run_passes_settings_on(lab):
    flags = "-o out.json --cupti off --stack-depth 1 --summary off"
    run = run_command(lab, flags, lab.programs / "driver", "one_leak")

    assert (run.path.name, run.stderr, len(run.leak()["stack"])) == ("out.json", "", 1)
    expect(run.cupti, state="off")


@pytest.mark.sim_only
def test_run_simulates_the_devices_asked_for(lab):
    program = lab.programs / "runtime_shared"
    run = lab.cli("run", "--sim=2xh100:1GiB", "--", program, "free_from_other_device")

    expect(run.report, simulated=True)
    expect(run.device(1), total_bytes=1024 * MiB, peak_bytes=2 * MiB)
    assert "simulated" in run.stderr.lower()


def test_report_prints_the_summary_and_the_json_again(lab):
    run = lab.scenario("nested_ranges")

    table = lab.cli("report", run.path).stdout
    for text in ("Leaked 1.00 MiB", "22.0 MiB", "forward", "nested_ranges"):
        assert text in table and text in run.stderr
    assert json.loads(lab.cli("report", run.path, "--format", "json").stdout) == run.report
    assert lab.cli("report", run.path, "--format", "json", "-o", "copy.json").report == run.report


def test_check_exit_status(lab):
    clean, leaky = lab.scenario("no_leak").path, lab.scenario("one_leak").path

    lab.cli("check", clean, status=0)
    lab.cli("check", clean, leaky, status=1)
    lab.cli("check", leaky, "--max-leak", "1000", status=0)
    lab.cli("check", leaky, "--max-peak", "8m", status=0)
    lab.cli("check", leaky, "--max-peak", 8 * MiB - 1, status=1)
    lab.cli("check", leaky, "--max-peak", "lots", status=2)
    lab.cli("check", status=2)
    failed = lab.cli("check", leaky, status=1)
    assert "one_leak" in failed.stdout + failed.stderr


@pytest.mark.parametrize("command", ["report", "check"])
@pytest.mark.parametrize("content", [None, "", "{}", "[1]", '{"schema_version": 99}', '{"sche'])
def test_unreadable_input_is_named(lab, command, content):
    path = lab.folder / "input.json"
    if content is not None:
        path.write_text(content)

    assert "input.json" in lab.cli(command, path, status=2).stderr
