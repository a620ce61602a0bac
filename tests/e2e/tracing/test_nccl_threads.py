"""NCCL allocates on threads of its own. What it leaves there is a leak, unless it is PyTorch's."""

import subprocess

import pytest
from harness import MiB, expect, functions, one

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]
COMMUNICATOR_BYTES = 990 * MiB + 4
RULE = "builtin:pytorch-process-groups"


@pytest.fixture
def communicators(lab):
    stripped = lab.folder / "libnccl.so.2"
    subprocess.run(["strip", "-o", stripped, lab.sim / "libnccl_stand_in.so.1"], check=True)

    def run(library, habit, **options):
        caller = lab.plugin_named(library) if library else "none"
        return lab.scenario("communicators", stripped, caller, habit, sim_world_size=2, **options)

    return run


@pytest.mark.parametrize("habit", ["nothing", "destroys_one"])
def test_a_communicator_that_pytorch_keeps_is_no_leak(lab, communicators, habit):
    run = communicators("libtorch_cuda.so", habit, fail_on_leak=1)

    expect(run.report, leaks=[], growth=[], warnings=[])
    expect(one(run.report["suppressions"]), rule=RULE, bytes=COMMUNICATOR_BYTES)
    buffers = one(run.report["suppressed_leaks"], kind="device")
    assert "libtorch_cuda.so" not in {frame.get("module") for frame in buffers["stack"]}


def test_the_rule_can_be_turned_on_after_the_run(lab, communicators):
    run = communicators("libtorch_cuda.so", "nothing", builtin_suppressions="off")

    lab.cli("check", run.path, status=1)
    lab.cli("check", run.path, "--builtin-suppressions=on")


@pytest.mark.parametrize(("library", "habit"), [(None, "loses_one"), ("libmine.so", "nothing")])
def test_a_communicator_that_another_loses_is_a_leak(lab, communicators, library, habit):
    run = communicators(library, habit)

    expect(run.report["totals"], leaked_bytes=COMMUNICATOR_BYTES)
    expect(run.report, growth=[])
    assert "communicators" in functions(run.leak(kind="pinned"))
    lab.cli("check", run.path, "--max-leak=989MiB", status=1)


def test_communicators_that_pile_up_are_growth(communicators):
    growth = communicators(None, "piles_them_up").report["growth"]

    expect(one(growth, kind="device"), bytes_per_call=990 * MiB, calls=24)


def test_a_lost_communicator_is_found_beside_pytorchs(lab, communicators):
    run = communicators("libtorch_cuda.so", "loses_one")

    assert "communicators" in functions(run.leak(kind="pinned"))
    lab.cli("check", run.path, status=1)
    # Nothing tells the buffers of the one from those of the other.
    lab.cli("check", run.path, "--max-leak=1GiB", status=3)


def test_a_block_lost_on_the_programs_thread_is_found_beside_pytorchs(communicators):
    expect(communicators("libtorch_cuda.so", "loses_a_block_on_a_thread").leak(), bytes=MiB)


@pytest.mark.parametrize(("library", "rule"), [("libtorch_cuda.so", RULE), ("libmine.so", None)])
def test_nccl_that_is_linked_into_its_caller(lab, library, rule):
    run = lab.scenario("nccl_inside_a_library", lab.plugin_named(library))

    expect(one(run.report["leaks"] + run.report["suppressed_leaks"]), suppressed_by=rule)
