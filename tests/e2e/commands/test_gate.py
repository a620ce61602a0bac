"""Budgets, growth, baselines and what CI shows of them."""

import json
import re
import xml.etree.ElementTree as ET

import pytest
from harness import MiB, expect, functions, one
from steps import words


def edited(lab, run, **fields):
    path = lab.folder / "edited.json"
    path.write_text(json.dumps(run.report | fields))
    return path


@pytest.mark.parametrize(
    ("scenario", "flag", "figure", "excess", "blamed"),
    [
        ("one_leak", "--max-leak=", 1000, "1 B", "one_leak"),
        ("one_leak", "--max-peak=", 8 * MiB, "1 B", "one_leak"),
        ("keeps_outputs named 7", "--max-region-peak=step=", 8000, "1 B", "keep_output"),
        ("keeps_outputs numbered 7", "--max-region-peak=step *=", 1000, "1 B", "keep_output"),
        ("leaks_in_range_named a=b", "--max-region-peak=a=b/inner=", 1000, "1 B", "keep_output"),
        ("keeps_outputs named 99", "--max-growth=", 1000, "1 B", "keep_output"),
        ("graph_cache_outgrows_eviction", "--max-handles=", 48, "1", "48 graph_exec"),
    ],
)
def test_each_budget_passes_and_fails_one_apart(lab, scenario, flag, figure, excess, blamed):
    path = lab.scenario(*scenario.split()).path
    merged = lab.folder / "job.json"
    lab.cli("merge", path, "-o", merged)
    command = [lab.programs / "driver", *scenario.split()]
    run = [lab.build / "bin/gpumemtrace", "run", "--summary=off"]

    for file in (path, merged):
        lab.cli("check", file, f"{flag}{figure}")
        text = words(lab.cli("check", file, f"{flag}{figure - 1}", status=1).stdout)
        assert f"which is {excess} over the budget" in text and blamed in text
    lab.on_gpu(*run, f"{flag}{figure}", "--", *command)
    assert blamed in words(
        lab.on_gpu(*run, f"{flag}{figure - 1}", "--", *command, status=23).stderr
    )


def test_a_budget_that_matches_no_region_is_an_error(lab):
    path = lab.scenario("keeps_outputs", "named", 1).path
    budgets = ["--max-region-peak", "step=1g", "--max-region-peak", "stpe=1g"]

    assert "stpe matches no region" in lab.cli("check", *budgets, path, status=2).stderr


def test_tensors_of_a_report_with_no_allocators_are_not_added_to_segments(lab):
    run = lab.scenario("keeps_outputs", "named", 99)
    usage = run.usage("step")
    usage["framework"] = {key: 500 for key in usage if key != "ordinal"}
    run.report["growth"].append(run.report["growth"][0] | {"kind": "tensor"})
    path = edited(lab, run)

    lab.cli("check", path, "--max-region-peak=step=500", "--max-growth=1000")
    lab.cli("check", path, "--max-region-peak=step=499", status=1)


@pytest.mark.parametrize(
    ("ranges", "region"),
    [("named", ["step"]), ("numbered", ["step #"]), ("none", []), ("one_range", ["serve"])],
)
def test_growth_is_found_though_all_is_freed_and_a_full_cache_is_not_growth(lab, ranges, region):
    growing = lab.scenario("keeps_outputs", ranges, 99).report

    expect(one(growing["growth"]), bytes_per_call=1000, region=region, calls=40)
    assert growing["leaks"] == [] and "keep_output" in str(functions(growing["growth"][0]))
    assert lab.scenario("keeps_outputs", ranges, 25).report["growth"] == []


def test_copies_of_one_line_grow_as_one(lab):
    expect(one(lab.scenario("unrolled_growth").report["growth"]), bytes_per_call=1000, calls=40)


def test_a_cache_of_graph_executables_that_fills_faster_than_it_evicts(lab):
    run = lab.scenario("graph_cache_outgrows_eviction")

    growth = one(run.report["growth"], kind="graph_exec", region=["request"])
    assert growth["handles_per_call"] == pytest.approx(0.75, abs=0.02)
    assert "graph_cache_outgrows_eviction" in functions(growth)
    expect(one(run.handles("graph_exec")["sites"]), created=64, live=48)
    lab.cli("check", run.path)
    assert "graph_exec per call" in words(
        lab.cli("check", run.path, "--max-growth=1g", status=1).stdout
    )


def test_a_gate_that_saw_nothing_does_not_pass(lab):
    good = lab.scenario("no_leak")
    idle = good.report | {"devices": [], "process": good.report["process"] | {"job": "other"}}
    idle["pinned"] = idle["managed"] = good.report["registered"]
    idle_path = lab.folder / "idle.json"
    idle_path.write_text(json.dumps(idle))
    unprofiled = lab.on_gpu(lab.programs / "driver", "one_leak")

    lab.cli("check", unprofiled.folder / "gpumemtrace-*.json", status=2)
    for budget in ("--max-leak=1g", "--max-peak=1g", "--max-growth=1g", "--max-handles=9"):
        lab.cli("check", idle_path, budget, status=3)
        lab.cli("check", edited(lab, good, complete=False), budget, status=3)
    lab.cli("check", good.path, idle_path, status=3)
    lab.cli("check", good.path, "--baseline", idle_path, "--tolerance=5%", status=1)
    lab.cli("run", "--junit=junit.xml", "--", "true", status=24)
    killed = edited(lab, good, process=good.report["process"] | {"ended": "killed"})
    lab.cli("check", killed, status=3)
    lab.cli("check", killed, "--max-peak=1g")
    lab.cli("check", good.path, "--baseline", killed, status=3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: b"\xef\xbb\xbf\r\n", "empty"),
        (lambda text: text.replace(b'"schema_version": 1', b'"schema_version": 2'), "version 2"),
        (lambda text: text.replace(b'"complete"', b'"whole"'), "complete is missing"),
        (lambda text: text.replace(b'"bytes": 1000', b'"bytes": -1'), "leaks.bytes"),
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: b"[" * 1_000_000, "64 levels"),
        (lambda text: b"[" + b"{}," * 4_000_001, "4000000 objects"),
    ],
)
def test_a_bad_report_is_refused_by_name_and_cause(lab, change, cause):
    good = lab.scenario("one_leak").path
    path = lab.folder / "bad.json"
    path.write_bytes(change(good.read_bytes()))

    for command in (["check"], ["diff", good], ["merge", "-o", "-", good]):
        message = lab.cli(*command, path, status=2).stderr
        assert "bad.json" in message and cause in message


def test_an_oversized_report_is_refused_unread(lab):
    with (lab.folder / "huge.json").open("wb") as file:
        file.truncate(256 * MiB + 1)

    assert "limit of 256 MiB" in lab.cli("check", file.name, status=2).stderr


def test_an_untidy_report_with_unknown_fields_reads_like_a_clean_one(lab):
    run = lab.scenario("one_leak")
    text = json.dumps(run.report | {"later": {"field": [1]}}, indent=1).replace("\n", "  \r\n\r\n")
    path = lab.folder / "untidy.json"
    path.write_text("\ufeff" + text, newline="", encoding="utf-8")

    assert json.loads(lab.cli("report", path, "--format=json").stdout) == run.report


@pytest.fixture
def builds(lab):
    return [lab.scenario("model", program=f"{name}_build").path for name in ("first", "second")]


def test_diff_matches_sites_by_function(lab, builds):
    diff = json.loads(lab.cli("diff", *builds, "--format=json").stdout)

    changes = [(site["status"], functions(site)[1]) for site in diff["sites"]]
    assert changes == [("new", "add_cache"), ("grown", "load_weights"), ("gone", "old_scratch")]
    assert diff["unchanged_sites"] == 1
    expect(one(diff["figures"], name="device peak"), before=1_000_000, after=1_050_000)
    assert re.search(r"Sites: grown.*\n.*load_weights.*\+48.8 KiB", lab.cli("diff", *builds).stdout)


def test_a_baseline_passes_and_fails_one_byte_apart(lab, builds):
    check = ["check", builds[1], "--baseline", builds[0]]

    lab.cli(*check, "--tolerance=5%")
    text = words(lab.cli(*check, "--tolerance=4.9999%", status=1).stdout)
    assert "which is 1 B over" in text
    assert re.search("new: .*add_cache.*grown: .*load_weights.*gone: .*old_scratch", text)
    lab.cli(*check, "--tolerance=0.05", status=2)
    lab.cli("check", builds[0], "--baseline", builds[1])


def test_names_stay_text_in_junit_and_markdown(lab):
    name = '<b>&"]]>|`x`[l](http://e)\x01\uffff\n# h'
    path = lab.scenario("leaks_in_range_named", name).path
    junit, markdown = lab.folder / "junit.xml", lab.folder / "summary.md"
    markdown.write_text("earlier step\n")
    outputs = ["--junit", junit, "--markdown", markdown]

    lab.cli("check", path, "gone.json", "--max-leak=0", "--max-peak=1g", *outputs, status=2)

    suite = ET.parse(junit).find("testsuite")
    expect(suite.attrib, tests="3", failures="1", errors="1")
    assert '<b>&"]]>|`x`' in suite.find("testcase/failure").text
    assert "gone.json" in suite.find("testcase/error").get("message")
    assert markdown.read_text().startswith("earlier step\n## GPU memory gate")
    for text in (markdown.read_text(), lab.cli("report", path, "--format=markdown").stdout):
        assert "&#60;b&#62;" in text
        assert not any(raw in text for raw in ("<b>", "`x`", "[l]", "http://", "\n# h", "\x01"))
