"""Ranges through NVTX's payload extension."""

from harness import expect


def test_ranges_open_and_close_through_either_api(lab):
    run = lab.scenario("payloads_mixed_with_core")

    assert {leak["bytes"]: leak["region"] for leak in run.report["leaks"]} == {
        1000: ["pushed by core", "pushed by payload"],
        2000: ["pushed by core"],
        3000: ["started by core"],
        4000: ["started by payload"],
        5000: [],
    }
    assert {region["domain"] for region in run.report["regions"]} == {"library"}
    expect(run.report, warnings=[])


def test_name_is_found_wherever_the_schema_puts_it(lab):
    regions = lab.scenario("payload_names").report["regions"]

    names = ["pointer", "fixed", "offset", "second", "counted", "wide \U0001f600", "registered"]
    names += ["schema's name", "in attributes"]
    calls = dict.fromkeys(names, 1) | {"(payload)": 2}
    assert {region["path"][0]: region["calls"] for region in regions} == calls
