"""Each retainer that is named is dropped, and must free the bytes that were claimed for it."""

import json

import pytest
from harness import SOURCES, MiB, expect, one

PACKAGE = {"PYTHONPATH": SOURCES.parents[1] / "python"}
PATHS = {
    "list": "kept[*]",
    "dict": "kept['valid'][*]",
    "numbered": "kept[*]['past']",
    "deque": "kept[*]",
    "attribute": "kept.items[*]",
    "slots": "kept[*].logits",
    "bound_method": "kept.__self__.items[*]",
    "partial": "kept.args[0][*]",
    "closure": "kept.__closure__[0].cell_contents[*]",
    "generator": "kept.gi_frame.f_locals['items'][*]",
    "traceback": "kept.__traceback__.tb_next.tb_frame.f_locals['_items'][*]",
    "lru_cache": "kept",
    "ring": "kept.items[*]",
    "hook": "kept[1]._forward_hooks[*].__closure__[0].cell_contents[*]",
    "watchful": "kept['items'][*]",
    "views": "kept[*]",
    "storage": "kept",
    "gradient": "kept.grad",
    "graph": "kept.grad_fn",
    "graphs": "kept[*].grad_fn",
    "function": "kept.grad_fn",
    "checkpoint": "kept.grad_fn",
    "chain": "kept",
    "aliased": "kept[*]",
    "two_lists": "kept[*] and other[*]",
    "class": "Holder.shared[*]",
    "library": "json.remembered[*]",
    "garbage": "(garbage)",
    "native": "(native code)",
    "future": "kept and (native code)",
    "autograd_cycle": "(cycles through autograd)",
    "local": "history[*]",
    "thread": "queued[*]",
}


@pytest.mark.parametrize("way", PATHS)
def test_dropping_the_reference_frees_what_it_was_said_to_retain(shared, scripts, way):
    run = shared(scripts / "holders.py", **PACKAGE)
    answer = one(map(json.loads, run.stdout.splitlines()), name=way)

    named = one([it for it in answer["found"] if it["holder"] != "shared"])
    assert named["path"] == PATHS[way]
    assert named["retained_bytes"] == pytest.approx(answer["freed"], rel=0.05)
    assert answer["freed"] > MiB / 2
    assert answer["ran"] == {}


def test_a_deep_graph_can_still_be_dropped_and_a_stale_view_is_not_made_again(shared, scripts):
    answers = list(map(json.loads, shared(scripts / "holders.py", **PACKAGE).stdout.splitlines()))

    expect(one(answers, name="deep"), freed=512)
    expect(one(answers, name="stale_view"), ran={})


def test_the_links_of_a_recurrence_fold_into_one_retainer(shared, scripts):
    answers = list(map(json.loads, shared(scripts / "holders.py", **PACKAGE).stdout.splitlines()))
    answer = one(answers, name="recurrence")

    graph, outputs = (it for it in answer["found"] if it["holder"] == "reference")
    assert (set(graph["references"]), outputs["path"]) == (
        {"other.grad_fn", "kept[*].grad_fn"},
        "kept[*]",
    )
    claimed = graph["retained_bytes"] + outputs["retained_bytes"]
    assert claimed == pytest.approx(answer["freed"], rel=0.05)


def test_report_has_the_latest_request(shared, scripts, release):
    report = shared(scripts / "holders.py", **PACKAGE).report

    # Older releases keep cuBLAS's workspaces among the tensors.
    paths = ["(native code)"] * (release < (2, 16)) + ["(shared by model, optimizer)"]
    assert [it["path"] for it in report["retainers"] if it["moment"] == "request"] == paths


GROWS = """
import torch
model, history = torch.nn.Linear(256, 256, device="cuda"), []
optimizer = torch.optim.SGD(model.parameters())
for _ in range(70):
    batch = torch.empty(65536, 256, device="cuda")
    model(batch).sum().backward(), optimizer.step()
    history.append(torch.empty(1 << 18, device="cuda"))
del batch
"""


def test_a_global_that_grows_has_its_bytes_at_exit(python):
    found = one(python("-c", GROWS).report["retainers"])

    expect(found, moment="growth", path="history[*]", retained_bytes=70 * MiB, tensors=70)


@pytest.mark.parametrize("is_traced", [True, False])
def test_notebook(python, scripts, is_traced):
    run = python(scripts / "notebook.py", *["untraced"] * (not is_traced), **PACKAGE)
    empty, after_del, after_error, after_another = json.loads(run.stdout)

    assert empty == "No tensor or array was found on a GPU.\n"
    assert "last_traceback" not in after_another and "has 64.0 MiB" in after_another
    heading, row = after_del.splitlines()
    assert heading == "GPU 0 has 64.0 MiB in tensors, which are kept by:"
    assert row.startswith("    64.0 MiB  ") and "Out[3]" in row
    assert "128 MiB  sys.last_traceback" in after_error and "f_locals['large']" in after_error
    kernels = [it for it in run.reports.values() if it["devices"]]
    assert len(kernels) == is_traced
    for report in kernels:
        site = one(report["sites"], kind="tensor", peak_bytes=128 * MiB)
        frames = [report["frames"][at] for at in site["frames"]]
        expect(one(frames, function="fail"), file="In [6]", line=2)


def test_a_pile_has_its_whole_rate_beside_a_large_buffer_from_the_same_line(python, scripts):
    run = python(scripts / "one_line_loop.py")

    expect(one(run.report["retainers"]), path="kept[*]", growth_bytes_per_call=2 * MiB)
