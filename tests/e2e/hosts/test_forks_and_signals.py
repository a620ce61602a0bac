"""Forks, signal handlers and the loader's locks never hang or crash the host."""

import os
import stat
import subprocess

import pytest
from harness import MiB, expect

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def unruly(lab, *scenario, **options):
    return lab.scenario(*scenario, program="unruly", **options)


def test_fork_handlers_of_an_earlier_library_that_call_cuda(lab, cupti):
    run = unruly(lab, "fork_with_handlers", cupti=cupti, fail_on_leak=1)

    expect(run.device(), allocations=30 + 2 * 20, live_bytes=0)
    calls = {region["path"][0]: region["calls"] for region in run.report["regions"]}
    assert calls == {"before": 20, "parent": 20}


def test_ranges_in_a_child_that_ran_no_fork_handlers(lab, cupti):
    run = unruly(lab, "fork_without_handlers", cupti=cupti)

    assert [region["path"] for region in run.report["regions"]] == [["parent"]]
    assert list(run.folder.iterdir()) == [run.path]


def test_ranges_inside_a_walk_of_the_loaders_list(lab):
    run = unruly(lab, "ranges_inside_the_loader")

    expect(run.device(), allocations=30, live_bytes=0)
    assert run.region("inside the loader")["calls"] > 0


def test_constructor_and_destructor_that_wait_for_a_thread_which_calls_cuda(lab):
    run = lab.scenario("plugin_is_opened_and_closed", lab.programs / "libbusy_plugin.so")

    assert run.stdout == "loaded 1\nunloaded 1\n"
    expect(run.device(), allocations=2, frees=2)


def test_exit_in_a_handler_that_interrupted_the_profiler(lab, cupti):
    run = unruly(lab, "exit_inside_the_ledger", cupti=cupti)

    assert "Recording stopped there" in run.warnings
    assert "could not be seen" in run.leak(bytes=MiB)["doubt"]


def test_handler_that_jumps_out_of_the_profiler_costs_only_the_report(lab):
    run = unruly(lab, "jump_out_of_the_ledger", cupti="off")

    assert "Recording stopped there" in run.warnings


def test_exit_in_a_handler_that_interrupted_a_cuda_call(lab, cupti):
    preloads = f"{lab.library}:{lab.programs / 'libdriver_habits.so'}"
    run = unruly(lab, "exit_inside_a_call", LD_PRELOAD=preloads, cupti=cupti)

    expect(run.leak(), bytes=2 * MiB, doubt=None)  # A destructor has freed the other block.
    expect(run.report, complete=True)
    assert ("CUPTI's last records" in run.warnings) == (run.cupti["state"] == "on")


@pytest.mark.parametrize("how", ["exit", "errx"])
def test_exit_in_a_handler_that_interrupted_malloc(lab, how):
    run = unruly(lab, "exit_inside_malloc", how, fail_on_leak=1, status=23)

    expect(run.leak(), bytes=MiB, doubt=None)


def test_state_file_cannot_be_truncated_by_accident_and_still_grows(lab):
    # Root may write to any file, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    program = [*as_user, lab.programs / "driver", "churn_for_ever", "1"]
    variables = {"LD_PRELOAD": str(lab.library), "LD_LIBRARY_PATH": str(lab.sim)}
    options = {"cwd": lab.folder, "env": os.environ | variables, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, **options) as process:
        try:
            process.stdout.readline()
            (state,) = lab.folder.glob("*.state")
            while len(lab.cli("snapshot", process.pid, "-o", "now.json").report["regions"]) < 3000:
                pass
            assert stat.S_IMODE(state.stat().st_mode) == 0o400
            lab.execute(*as_user, "truncate", "--size=0", state, status=1)
            assert process.poll() is None
        finally:
            process.kill()
    lab.cli("check", state, "--max-peak", "1g")
