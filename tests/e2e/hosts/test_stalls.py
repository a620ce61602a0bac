"""The profiler outwaits a slow file system, and waits for nothing for ever."""

import pytest
from harness import MiB, expect

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


def stalled(lab, scenario):
    return lab.scenario(scenario, LD_PRELOAD=f"{lab.library}:{lab.programs / 'libstalling.so'}")


def test_a_stall_of_the_file_system_does_not_end_the_profile(lab):
    if lab.emulator:
        pytest.skip("the kernel sees the emulator's system calls")
    run = stalled(lab, "file_system_stalls")

    expect(run.report, complete=True, warnings=[])
    expect(run.leak(), bytes=MiB)


def test_a_query_that_never_returns_holds_other_threads_up_only_once(lab):
    expect(stalled(lab, "query_never_returns").device(), peak_bytes=65 * MiB)
