"""What PyTorch's memory is, by kind, module and step."""

import re

import pytest
from harness import SOURCES, expect, one

WAYS = ["plain", "autocast", "checkpoint", "accumulate", "lora", "ddp", "fsdp"]


def peak_of(run):
    return one(run.device()["allocators"], name="pytorch")["peak"]


@pytest.mark.parametrize("way", WAYS)
def test_the_models_own_kinds_equal_the_sums_over_its_tensors(small_batch, way):
    run = small_batch(way)
    peak, true = peak_of(run), run.notes

    assert sum(peak["kinds"].values()) == true["peak"]
    exact = ["parameter", "buffer", "optimizer"] + ([] if way == "lora" else ["gradient"])
    expect(peak["kinds"], **{kind: true[kind] for kind in exact})
    assert peak["kinds"]["gradient"] <= true["gradient"]
    assert (run.report["steps"], run.report["warnings"]) == (3, [])


@pytest.mark.parametrize("way", WAYS)
def test_activations_are_those_of_memtracker(python, scripts, way):
    run = python(scripts / "kinds.py", way, 512, "track")

    assert peak_of(run)["kinds"]["activation"] == pytest.approx(run.notes["activation"], rel=0.02)
    assert run.report["diagnoses"] == []


def test_modules_nodes_and_history_in_every_format(lab, small_batch):
    run = small_batch()
    peak, weights = peak_of(run), (4 * 2048 * 2048 + 4 * 2048) * 4

    up = one(peak["modules"], name="layers.3.up")
    assert up["type"] == "Linear" and peak["modules"][up["parent"]]["name"] == "layers.3"
    expect(up["kinds"], parameter=weights, gradient=weights, optimizer=2 * weights)
    assert one(peak["modules"], name="layers")["bytes"] == 0
    gradients = next(it for it in peak["tensors"] if it["tensor_kind"] == "gradient")
    assert gradients["stack"][-1]["function"] == "AddmmBackward0"

    history = run.device()["allocators"][0]["history"]
    assert history["kinds"]["parameter"][0] > 0 and max(history["kinds"]["other"]) < 1e5
    assert max(map(sum, zip(*history["kinds"].values(), strict=True))) == run.notes["peak"]
    last_step = [at for at, step in enumerate(history["step"]) if step == 3]
    assert max(history["kinds"]["gradient"][at] for at in last_step) == run.notes["gradient"]

    opening = run.stderr[run.stderr.index("GPU 0 peaked") :].splitlines()[:2]
    assert re.match(r"GPU 0 peaked at .* in step \d, in the optimizer's step.", " ".join(opening))
    assert "# (6 x Layer)" in run.stderr and "AddmmBackward0 in backward()" in run.stderr
    assert "[CCCL]" not in run.stderr

    folded = lab.cli("report", run.path, "--format=folded").stdout
    assert folded.count(f";optimizer;layers.3.up {weights}\n") == 2
    metrics = lab.cli("report", run.path, "--format=prometheus").stdout
    assert f'kind="optimizer"}} {run.notes["optimizer"]}\n' in metrics


def test_a_tensor_of_the_backward_pass_has_the_module_that_made_its_node(python, scripts):
    run = python(scripts / "kinds.py", "plain", 512)
    with_temporaries = {it["name"] for it in peak_of(run)["modules"] if it["kinds"]["temporary"]}
    assert "layers.5.down" in with_temporaries


def test_gradients_are_looked_for_after_each_of_the_first_steps_only(python, scripts):
    run = python(scripts / "late_gradient.py")

    expect(peak_of(run), step=16, phase="forward")
    expect(peak_of(run)["kinds"], gradient=run.notes["gradient"], temporary=0)
    assert (peak_of(run)["kinds"]["buffer"], run.report["steps"]) == (run.notes["buffer"], 24)


def test_a_recording_gives_the_same_kinds(lab, small_batch):
    run = small_batch()
    replayed = lab.cli("report", run.folder / "run.rec", "-o", "r.json")
    assert replayed.device()["allocators"] == run.device()["allocators"]


@pytest.mark.parametrize("way", ["train", "serve", "compiled"])
def test_steps_ends_an_endless_script_cleanly(python, scripts, way):
    flags = ["--steps=7", "--max-leak=0"]
    # Older releases start a process for compiling, which has a report of its own.
    run = python(scripts / "endless.py", way, flags=flags, TORCHINDUCTOR_COMPILE_THREADS=1)

    assert run.notes["begun"] == run.report["steps"] == 7
    expect(run.report["process"], ended="exit", exit_status=0)
    if way == "train":  # Its passes run inside the optimizer's step.
        assert peak_of(run)["kinds"]["activation"] >= 4 * 512 * 64 * 4  # The cell's own inputs.


def test_plain_preloading_finds_kinds_and_steps_too(lab, request, scripts):
    first = lab.cli("run", "--sim", "--", "sh", "-c", 'echo "$LD_PRELOAD"; echo "$LD_LIBRARY_PATH"')
    stand_ins = first.stdout.splitlines()[0].split(":")[1:]
    preloads = ":".join([str(lab.library), *stand_ins])
    lab.timeout_s = 300
    command = request.config.option.pytorch, scripts / "endless.py", "train"
    run = lab.trace(
        *command, LD_PRELOAD=preloads if lab.real_gpus is None else lab.library, steps=2
    )
    assert peak_of(run)["kinds"]["parameter"] == 64 * 64 * 4 + 512


def test_a_failure_inside_or_the_switch_turns_it_off(python, scripts):
    broken = python(scripts / "endless.py", "broken", 3)
    (warning,) = broken.report["warnings"]
    assert "Kinds, modules and steps were turned off" in warning and broken.notes["begun"] == 3

    off = python(scripts / "endless.py", "train", 3, flags=["--python=off"])
    assert (off.report["steps"], off.report["warnings"]) == (0, [])
    assert "kinds" not in peak_of(broken) and "kinds" not in peak_of(off)


def test_the_program_cannot_tell(python, scripts):
    on, off = (python(scripts / "unharmed.py", flags=[f"--python={it}"]) for it in ("on", "off"))
    assert on.stdout == off.stdout and "freed True" in on.stdout
    devices = [device for report in on.reports.values() for device in report["devices"]]
    assert "kinds" in one(devices)["allocators"][0]["peak"]
    assert max(report["steps"] for report in on.reports.values()) == 6  # Three are compiled.


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("name", "fails"),
    [
        ("fragmentation", True),
        ("idle-cache", True),
        ("garbage", True),
        ("held-by-exception", True),
        ("optimizer-temporary", False),
        ("pinned-rounding", False),
        ("stream-caches", False),
    ],
)
def test_following_the_advice_helps(python, shared, scripts, name, fails):
    script = scripts / "wasteful.py"
    run = shared(script, name, model="t4", status=int(fails))
    found = one(run.report["diagnoses"], id=name)
    lines = (SOURCES / "pytorch/wasteful.py").read_text().splitlines()
    own = [it["line"] for it in found["stack"] if it["file"].endswith("wasteful.py")]
    assert any(lines[number - 1].endswith(f"# {name}") for number in own)
    assert found["advice"] in " ".join(run.stderr.split()) and len(run.report["diagnoses"]) == 1
    assert "out of memory (2)" not in run.stderr or name == "held-by-exception"

    setting = re.search(r"PYTORCH_CUDA_ALLOC_CONF=(\S+)\.", found["advice"])
    variables = {"PYTORCH_CUDA_ALLOC_CONF": setting[1]} if setting else {}
    fixed = python(script, name, "fixed", model="t4", **variables)
    assert fixed.report["diagnoses"] == []

    def taken(it):
        host = it.report["pinned"]["peak_bytes"] + it.report["registered"]["peak_bytes"]
        return it.device()["peak_bytes"] + host

    assert fails or taken(run) - taken(fixed) >= 0.8 * found["bytes"]
