"""Physical memory lives until its last mapping and its last reference are gone."""

import pytest
from harness import SOURCES, MiB, expect, functions, line_of

STAGES_IN_MIB = {
    "released_while_mapped": {"mapped twice": 4, "one mapping left": 4, "gone": 0},
    "retain_release_unmap_release": {"one reference left": 4, "gone": 0},
    "one_unmap_for_many_mappings": {"four mapped": 8, "one left": 2, "gone": 0},
    "physical_memory_survives_reset": {"after reset": 4, "gone": 0},
    "export_and_import": {"imported": 4, "import released": 4, "gone": 0},
}


@pytest.mark.parametrize("scenario", STAGES_IN_MIB)
def test_lifetime(lab, scenario, cupti):
    run = lab.scenario(scenario, cupti=cupti)

    stages = {name: size * MiB for name, size in STAGES_IN_MIB[scenario].items()}
    assert run.stages() == stages
    expect(run.device(), peak_bytes=max(stages.values()), leaked_bytes=0)
    expect(run.report, failures=[], complete=True)


def test_handle_that_was_unmapped_but_never_released(lab):
    leak = lab.scenario("unmapped_but_not_released").leak()

    expect(leak, kind="virtual", api="cuMemCreate", bytes=96 * MiB, count=3)
    assert functions(leak)[:2] == ["create_physical", "open_and_close_buffer"]
    expect(leak["stack"][1], line=line_of(SOURCES / "driver/virtual_memory.cpp", "Never released"))


def test_location_comes_from_the_properties_with_no_context(lab, cupti):
    run = lab.scenario("physical_memory_without_context", cupti=cupti)

    expect(run.device(), live_bytes=4 * MiB)
    expect(run.report["pinned"], live_bytes=2 * MiB)
    expect(run.leak(bytes=2 * MiB), device=None)


def test_location_may_be_another_device(lab, cupti):
    run = lab.scenario("physical_memory_of_other_device", gpus=2, cupti=cupti)

    expect(run.leak(), device=1, bytes=4 * MiB)


def test_import_whose_handle_has_the_value_of_a_released_one(lab):
    run = lab.scenario("import_after_a_released_import")

    expect(run.device(), allocations=16, leaked_bytes=32 * MiB)
