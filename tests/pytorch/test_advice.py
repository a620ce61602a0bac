"""Each mistake gets its advice, and the program that follows the advice finishes and gets none."""

import json

import pytest
from harness import MiB, expect, one

pytestmark = pytest.mark.sim_only

SET_UP = """
import functools, gc, torch, transformers
from torch import nn
def network(layers=4, width=1024):
    pairs = ((nn.Linear(width, width, device="cuda"), nn.ReLU()) for _ in range(layers))
    return nn.Sequential(*sum(pairs, ()))
def batch(rows=2048, width=1024): return torch.empty(rows, width, device="cuda")
def train(model, optimizer, steps=3, **shape):
    for _ in range(steps):
        model(batch(**shape)).sum().backward(), optimizer.step(), optimizer.zero_grad()
def llama(layers=2, width=256, words=256):
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(
            hidden_size=width, intermediate_size=width, num_hidden_layers=layers,
            num_attention_heads=2, vocab_size=words))
def tokens(*shape): return torch.zeros(shape, dtype=torch.long, device="cuda")
"""
# The diagnosis, a part of its text, a part of its advice, and the program. CURED is set before it.
MISTAKES = {
    "kept_graph": (
        "retained",
        "is kept by seen['valid'] (kept_graph.py), and grows by 40.0 MiB per forward pass",
        "loss.item()",
        """
model, seen = network(), {"valid": 0}
train(model, torch.optim.SGD(model.parameters()))
model.eval()
for _ in range(100):
    loss = model(batch()).sum()
    seen["valid"] += loss.item() if CURED else loss
""",
    ),
    "small_views": (
        "retained",
        "is kept by firsts[*] (main() in small_views.py)",
        "clone()",
        """
def main():
    model, firsts = network(), []
    with torch.no_grad():
        for _ in range(300):
            first = model(batch())[0]
            firsts.append(first.clone() if CURED else first)
main()
""",
    ),
    "earlier_model": (
        "retained",
        "is kept by registry[*].__self__",
        "Drop that reference",
        """
registry = {}
for trial in range(8):
    model = network(6, 2048)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    train(model, optimizer, rows=8, width=2048)
    registry[trial] = optimizer.state_dict
    if CURED: del registry[trial]
    del model, optimizer
""",
    ),
    "outputs": (
        "retained",
        "is kept by outputs[*]",
        ".cpu()",
        """
model, outputs = network(), []
with torch.no_grad():
    for _ in range(300):
        outputs.append(model(batch()))
        if CURED: del outputs[:-2]
""",
    ),
    "exceptions": (
        "retained",
        "is kept by errors[*].__traceback__",
        "str(error)",
        """
def validate(output): raise ValueError
model, errors = network(), []
with torch.no_grad():
    for _ in range(300):
        try: validate(model(batch()))
        except ValueError as error: errors.append(str(error) if CURED else error)
""",
    ),
    "lru_cache": (
        "retained",
        "is kept by norm ",
        "maxsize",
        """
model, norm = network(), functools.lru_cache(2 if CURED else None)(torch.norm)
with torch.no_grad():
    for _ in range(300): norm(model(batch()))
""",
    ),
    "sessions": (
        "retained",
        "is kept by sessions[*].layers[*]",
        "when its request is over",
        """
model, sessions = llama(width=1024).eval(), {}
with torch.no_grad():
    for request in range(40):
        sessions[request] = model(tokens(8, 512)).past_key_values
        if CURED: del sessions[request]
""",
    ),
    "trainer": (
        "retained",
        "Trainer joins the outputs",
        "preprocess_logits_for_metrics",
        """
rows = [{"input_ids": torch.arange(64), "labels": torch.arange(64)}] * 200
transformers.Trainer(
    llama(words=32000), transformers.TrainingArguments("out", report_to=[], disable_tqdm=True),
    eval_dataset=rows, compute_metrics=lambda _: {},
    preprocess_logits_for_metrics=(lambda logits, _: logits.argmax(-1)) if CURED else None,
).evaluate()
""",
    ),
    "hooks": (
        "retained",
        "_forward_hooks[*]",
        "remove()",
        """
def watch(layer):
    seen = []
    return layer.register_forward_hook(lambda *call: None if seen else seen.append(call[-1]))
model = network()
with torch.no_grad():
    for _ in range(300):
        handle = watch(model[1])
        model(batch())
        if CURED: handle.remove()
""",
    ),
    "loaded_file": (
        "retained",
        "is kept by saved",
        "map_location='cpu'",
        """
torch.save(batch(16000), "saved.pt")
gc.collect()  # In PyTorch 2.8, saving leaves the tensor in a cycle.
saved = torch.load("saved.pt", map_location="cpu" if CURED else None)
torch.cuda.set_per_process_memory_fraction(0.1)
large = batch(44000)
""",
    ),
    "no_grad_forgotten": (
        "unused-graph",
        "although the model is in eval mode",
        "torch.no_grad()",
        """
with torch.set_grad_enabled(not CURED): network(16).eval()(batch(40000))
""",
    ),
    "unused_gradients": (
        "unused-gradients",
        "parameters that no optimizer has",
        "requires_grad_(False)",
        """
model = network(8, 2048)
if CURED: model[:-2].requires_grad_(False)
train(model, torch.optim.SGD(model[-2].parameters()), rows=8, width=2048)
""",
    ),
    "checkpointing_skipped": (
        "checkpointing-skipped",
        "since the model is in eval mode",
        "model.train()",
        """
import peft
model = llama(layers=24).eval()
model.gradient_checkpointing_enable()
model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
if CURED: model.train()
optimizer = torch.optim.SGD([it for it in model.parameters() if it.requires_grad])
model(input_ids=tokens(32, 512), labels=tokens(32, 512), use_cache=False).loss.backward()
optimizer.step()
""",
    ),
    "graph_pools": (
        "graph-pools",
        "Each of 6 CUDA graphs has a private pool",
        "graph_pool_handle()",
        """
model, graphs, pool = network(), [], torch.cuda.graph_pool_handle() if CURED else None
with torch.no_grad():
    model(batch(8))
    for rows in range(12000, 6000, -1000):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool): model(batch(rows))
for graph in graphs * 10: graph.replay()
""",
    ),
    "varying_sizes": (
        "swollen-cache",
        "Requests of varying sizes",
        "expandable_segments:True",
        """
if CURED: torch.cuda.memory._set_allocator_settings("expandable_segments:True")
model = network()
with torch.no_grad():
    for rows in range(6000, 16000, 1000): model(batch(rows))
    for _ in range(30): model(batch(8))
""",
    ),
    "state": (
        "model-state",
        "No batch size can fit: the parameters take 640 MiB",
        "smaller types",
        """
torch.set_default_dtype(torch.bfloat16 if CURED else torch.float32)
model = network(10, 4096)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
train(model, optimizer, rows=8 if CURED else 16384, width=4096)
""",
    ),
    "large_batch": (
        "activations",
        "Activations are most of it",
        "A smaller batch",
        """
model = network(16)
train(model, torch.optim.SGD(model.parameters()), rows=4000 if CURED else 40000)
""",
    ),
    "foreach": (
        "optimizer-temporary",
        "of temporary copies",
        "fused=True",
        """
model = network(16, 2048)
train(model, torch.optim.AdamW(model.parameters(), fused=CURED or None), rows=2600, width=2048)
""",
    ),
}
FINISH = "unused_gradients", "graph_pools", "varying_sizes", "foreach"
OTHERS = {
    "grows": """
def main():
    model, history = network(), []
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(20): train(model, optimizer, 1), history.append({"logits": batch(256)})
    before = torch.cuda.memory_allocated()
    history.clear()
    print(f"freed={before - torch.cuda.memory_allocated()}")
main()
""",
    "set_up": """
scratch = batch(100000).clone()
del scratch
model = network()
train(model, torch.optim.SGD(model.parameters()))
""",
    "native_pile": """
model, kept = network(1, 8), []
optimizer = torch.optim.SGD(model.parameters())
while True:
    batch(16384)
    kept.append(torch.utils.dlpack.to_dlpack(batch(8448)))
    train(model, optimizer, 1, rows=1, width=8)
""",
    "two_models": """
student, teacher = network(), network()
optimizer = torch.optim.SGD(student.parameters())
for _ in range(2): teacher(batch(8)), train(student, optimizer, 1)
""",
    "frozen_reference": """
policy, reference = llama(), llama().eval()
for it in policy, reference: it.gradient_checkpointing_enable()
optimizer = torch.optim.SGD(policy.parameters())
for _ in range(2):
    with torch.no_grad(): reference(tokens(64, 512))
    policy(tokens(64, 512), use_cache=False).logits.sum().backward(), optimizer.step()
""",
    "compiled": """
model = torch.compile(network(), backend="aot_eager")
train(model, torch.optim.SGD(model.parameters()))
""",
}
PROGRAMS = {name: "CURED = False" + SET_UP + it[3] for name, it in MISTAKES.items()}
PROGRAMS |= {f"{name}_cured": "CURED = True" + SET_UP + it[3] for name, it in MISTAKES.items()}
PROGRAMS |= {name: SET_UP + text for name, text in OTHERS.items()}


@pytest.fixture
def runs(lab, python, scripts, finished_runs):
    """Runs all the programs once, and saves each NAME.json."""
    if __name__ not in finished_runs:
        for name, text in PROGRAMS.items():
            (lab.folder / f"{name}.py").write_text(text)
        paths = [lab.folder / f"{name}.py" for name in PROGRAMS]
        options = {"model": "t4:2GiB", "flags": ["--summary=off"], "sim_values": "off"}
        options["IMPORTS"] = "peft transformers.trainer transformers.models.llama.modeling_llama"
        finished_runs[__name__] = python(scripts / "each_in_a_child.py", *paths, **options)
    run = finished_runs[__name__]
    by_pid = {report["process"]["pid"]: report for report in run.reports.values()}
    return run, {name: by_pid[run.notes[name]] for name in PROGRAMS}


def summary_of(lab, report):
    path = lab.folder / "shown.json"
    path.write_text(json.dumps(report))
    return lab.cli("report", path).stdout


def peak_of(report):
    return one(report["devices"][0]["allocators"], name="pytorch")["peak"]


@pytest.mark.parametrize("name", MISTAKES)
def test_advice_cures_the_program(lab, runs, name):
    run, reports = runs
    kind, text, advice, _ = MISTAKES[name]

    found = one(reports[name]["diagnoses"])
    assert (found["id"], text in found["text"], advice in found["advice"]) == (kind, True, True), (
        found
    )
    assert run.notes[f"{name}_status"] == (name not in FINISH)
    summary = summary_of(lab, reports[name])
    assert found["advice"] in " ".join(" ".join(summary.splitlines()[:12]).split())
    assert ("No leaks" in summary) == (name in FINISH and not reports[name]["growth"])
    cured = reports[f"{name}_cured"]
    assert run.notes[f"{name}_cured_status"] == 0
    assert cured["diagnoses"] == []
    # The copies of the small views still pile up.
    assert [it["bytes_per_call"] for it in cured["growth"]] == [4096] * (name == "small_views")
    if name in FINISH:
        assert cured["devices"][0]["peak_bytes"] < reports[name]["devices"][0]["peak_bytes"]


def test_promised_saving_is_the_fall_to_the_next_peak(runs):
    before, after = (runs[1][name] for name in ("foreach", "foreach_cured"))

    found = one(before["diagnoses"])
    fall = peak_of(before)["tensor_bytes"] - peak_of(after)["tensor_bytes"]
    assert found["saving_bytes"] == pytest.approx(fall, rel=0.05)
    assert fall < found["bytes"] / 2


def test_retainer_of_a_function_that_has_returned(lab, runs):
    run, reports = runs

    found = one(reports["grows"]["retainers"])
    expect(found, moment="growth", path="history[*]['logits']", scope="main() in grows.py")
    expect(found, growth_bytes_per_call=MiB, retained_bytes=found["tensors"] * MiB)
    assert found["step"] - found["tensors"] in (1, 2)
    assert run.notes["freed"] / 2 <= found["retained_bytes"] <= run.notes["freed"] == 20 * MiB
    assert (
        summary_of(lab, reports["grows"])
        .splitlines()[1]
        .startswith("Memory grows by 1.00 MiB per step")
    )


def test_holes_beside_a_pile_that_no_reference_names_are_not_blamed(runs):
    report = runs[1]["native_pile"]

    assert peak_of(report)["segment_bytes"] > 1.8 * peak_of(report)["tensor_bytes"]
    expect(one(report["growth"], kind="tensor"), bytes_per_call=33 * MiB)
    assert "fragmentation" not in [it["id"] for it in report["diagnoses"]]


def test_tensors_have_shapes_and_moments_have_phases(runs):
    _, reports = runs

    failure = one(reports["no_grad_forgotten"]["failures"], kind="tensor")
    expect(failure, shape="float32[40000, 1024]", phase="evaluation")
    expect(one(reports["large_batch"]["failures"], kind="tensor"), phase="forward")
    expect(reports["frozen_reference"], diagnoses=[], growth=[])
    assert peak_of(reports["frozen_reference"])["phase"] != "evaluation"
    expect(peak_of(reports["set_up"]), phase="setup")
    expect(peak_of(reports["set_up"])["tensors"][0], shape="float32[100000, 1024]")


def test_modules_are_named_as_their_users_know_them(runs):
    _, reports = runs

    assert [it["parent"] for it in peak_of(reports["two_models"])["modules"]].count(None) == 2
    names = {it["name"] for it in peak_of(reports["checkpointing_skipped_cured"])["modules"]}
    assert "model.layers.0.self_attn.q_proj" in names
    assert not any("base_" in name or "lora" in name for name in names)


def test_compiled_code_is_named_by_the_users_line(lab, runs):
    summary = summary_of(lab, runs[1]["compiled"])

    tensors = peak_of(runs[1]["compiled"])["tensors"]
    largest = next(it for it in tensors if it["tensor_kind"] == "activation")
    assert next(it for it in largest["stack"] if it.get("library") is False)["function"] == "train"
    assert "train at compiled.py" in summary


def test_devices_peak_is_explained_at_its_own_moment(runs):
    device = runs[1]["graph_pools"]["devices"][0]

    assert device["peak"]["device_bytes"] == device["peak_bytes"]
    assert device["peak"]["segment_bytes"] > 2 * peak_of(runs[1]["graph_pools"])["segment_bytes"]
