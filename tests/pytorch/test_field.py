"""Troubles that PyTorch's users often report, each with its cure."""

import json

import pytest
from harness import SOURCES, one

pytestmark = pytest.mark.sim_only

# The diagnosis, and parts of what it says.
TROUBLES = {
    "carried_state": ("retained", "is kept by model.state", "tensor.detach()"),
    "running_statistics": ("retained", "is kept by model[1].covariance", "tensor.detach()"),
    "previous_outputs": ("retained", "is kept by outputs[*]", "an earlier call", "del"),
    "whole_test_set": ("large-tensor", "float32[200000, 4096]", "the whole GPU", "smaller batches"),
    "joined_predictions": ("retained", "is kept by parts[*]", ".cpu()"),
    "folds": ("garbage", "reference cycles", "gc.collect()"),
}
LAUNCHER = "import runpy, sys; sys.argv[1:] = {}; runpy.run_path({!r}, run_name='__main__')"


def test_each_trouble_is_explained_and_each_cure_is_left_alone(lab, python, scripts, release):
    launchers = []
    for name in TROUBLES:
        for stem, arguments in (name, []), (f"{name}_cured", ["cured"]):
            launchers.append(lab.folder / f"{stem}.py")
            launchers[-1].write_text(LAUNCHER.format(arguments, f"{SOURCES}/field/{name}.py"))
    options = {"model": "t4:2GiB", "flags": ["--summary=off"], "sim_values": "off"}
    run = python(scripts / "each_in_a_child.py", *launchers, **options)
    reports = {report["process"]["pid"]: report for report in run.reports.values()}

    for name, (kind, *parts) in TROUBLES.items():
        faulty, cured = reports[run.notes[name]], reports[run.notes[f"{name}_cured"]]
        assert (run.notes[f"{name}_status"], run.notes[f"{name}_cured_status"]) == (1, 0), name
        found = one(faulty["diagnoses"])
        assert found["id"] == kind, found
        if release < (2, 16):  # There the layer's index is left open.
            parts = [it.replace("model[1]", "model[*]") for it in parts]
        assert all(part in f"{found['text']} {found['advice']}" for part in parts), found
        assert (cured["diagnoses"], cured["growth"]) == ([], []), name

    # This one fails in a backward pass, where the cache's own request has no Python frames.
    path = lab.folder / "shown.json"
    path.write_text(json.dumps(reports[run.notes["carried_state"]]))
    assert "Failed calls" not in lab.cli("report", path).stdout
