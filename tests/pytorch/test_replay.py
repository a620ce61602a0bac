"""`replay` predicts what real PyTorch does with other settings and capacities."""

import json

import pytest
from harness import MiB
from releases import with_replay

pytestmark = [pytest.mark.sim_only, with_replay]
SEEDS = 4
SETTINGS = (
    "",
    "expandable_segments:True",
    "max_split_size_mb:64",
    "max_split_size_mb:32,max_non_split_rounding_mb:100",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:[4:8,32:2,>:16],large_segment_size_mb:32",
    "garbage_collection_threshold:0.6",
    "expandable_segments:True,max_split_size_mb:128,roundup_power2_divisions:8",
)


def replay(lab, path, *flags):
    return json.loads(lab.cli("replay", path, "--format=json", *flags, status=None).stdout)


def test_a_replay_agrees_with_pytorch_on_random_requests(lab, python, scripts):
    program = scripts / "random_requests.py"
    path = python(program, SEEDS, gpus=SEEDS, flags=["--record=run.rec"]).folder / "run.rec"
    cases, predicted, doubted = [], [], []
    for index, settings in enumerate(SETTINGS):
        seed, flags = index % SEEDS, ("--allocator", settings)
        roomy = replay(lab, path, *flags)["devices"][seed]
        need, peak = roomy["needed_bytes"], roomy["peak_reserved_bytes"]
        between = (need + peak) // (4 * MiB) * (2 * MiB)
        for capacity in (None, between, need, roomy["least_needed_bytes"] - 2 * MiB):
            limit = [f"--capacity={capacity}"] if capacity else []
            found = replay(lab, path, *flags, *limit)
            device = found["devices"][seed]
            if "breaks the capture" in found["doubt"]:
                doubted.append((seed, settings, capacity, True))
            assert device["served_all"] == (capacity is None or capacity >= need)
            if device["served_all"] == device["may_serve_all"]:
                cases.append((seed, settings, capacity, "garbage" in settings))
                predicted.append((device["served_all"], device["peak_reserved_bytes"]))
    assert len(cases) >= 30
    (lab.folder / "cases.json").write_text(json.dumps(cases))

    lines = python(program, lab.folder / "cases.json", flags=["--summary=off"]).stdout.splitlines()

    real = dict(zip(cases, map(json.loads, lines), strict=True))
    broken = [case for case in doubted if real[case] == "broken capture"]
    assert bool(broken) == bool(doubted)
    assert real == {
        case: "broken capture" if case in broken else [fits, pytest.approx(peak, rel=0.01)]
        for case, (fits, peak) in zip(cases, predicted, strict=True)
    }


@pytest.mark.parametrize("way", ["pool", "pool on a side stream", "beside a pool", "capture"])
def test_a_card_of_the_needed_size_is_enough_with_a_private_pool(lab, python, scripts, way):
    words = scripts / "idle_cache.py", way
    run = python(*words, flags=["--record=run.rec"])
    found = replay(lab, run.folder / "run.rec", "--capacity=8GiB")

    small = python(*words, model="h100:9GiB", status=None)

    assert ("OutOfMemoryError" in small.stderr) == (small.status != 0) == (not found["fits"])
    assert found["verdict"] != "unsure"
    assert (run.report["dry_run"]["needed_bytes"] <= 9 << 30) == found["fits"]


def test_a_pool_on_one_gpu_does_not_bar_the_emptying_of_another(lab, python, scripts):
    run = python(
        scripts / "idle_cache.py", "pool on another GPU", gpus=2, flags=["--record=run.rec"]
    )

    first = replay(lab, run.folder / "run.rec")["devices"][0]

    assert first["peak_reserved_bytes"] == first["traced_peak_reserved_bytes"] == 6 << 30


def test_a_smaller_card_has_shorter_expandable_segments(python, scripts):
    words, settings = (scripts / "scattered_requests.py", 23), "expandable_segments:True"
    roomy = python(*words, PYTORCH_CUDA_ALLOC_CONF=settings).report["dry_run"]

    card = f"h100:{roomy['needed_bytes']}"
    small = python(*words, model=card, PYTORCH_CUDA_ALLOC_CONF=settings, status=None)

    assert small.status == 0
    assert roomy["needed_bytes"] < roomy["taken_bytes"]


@pytest.mark.parametrize(("settings", "mib"), [("", 4352), ("expandable_segments:True", 4096)])
def test_a_run_that_was_short_of_memory_replays_as_it_ran(lab, python, scripts, settings, mib):
    words = scripts / "random_requests.py", 1
    options = {"flags": ["--record=run.rec"], "PYTORCH_CUDA_ALLOC_CONF": settings}
    path = python(*words, model=f"h100:{mib}MiB", **options).folder / "run.rec"

    (device,) = replay(lab, path)["devices"]
    roomy = replay(lab, path, "--capacity=80GiB")

    assert device["peak_reserved_bytes"] == device["traced_peak_reserved_bytes"]
    assert device["peak_reserved_bytes"] < roomy["peak_reserved_bytes"]
    assert roomy["fits"]
    assert "stay refused" in roomy["notes"][0]


def test_a_recording_that_ends_at_a_failure_cannot_show_a_fit(lab, python):
    program = "import torch; kept = [torch.empty(1 << 30, device='cuda') for _ in range(9)]"
    run = python("-c", program, model="h100:10GiB", flags=["--record=run.rec"], status=1)

    said = lab.cli("replay", run.folder / "run.rec", "--capacity=80GiB", status=3).stdout

    assert "needs at least 12.0 GiB" in " ".join(said.split())
    assert "ends at a failure, so it cannot show that the rest would fit" in " ".join(said.split())
    lab.cli("replay", run.folder / "run.rec", "--capacity=11GiB", status=1)


@pytest.mark.parametrize("settings", ["max_split_size_mb:512", "expandable_segments:True"])
def test_a_late_snapshot_starts_with_the_segments_that_were_held(lab, shared, scripts, settings):
    options = {"flags": ("--record=run.rec",), "PYTORCH_CUDA_ALLOC_CONF": settings}
    run = shared(scripts / "uses_the_cache.py", "late", gpus=2, **options)

    first = replay(lab, run.folder / "memory.pickle")["devices"][0]

    assert first["peak_reserved_bytes"] == first["traced_peak_reserved_bytes"] > 70 * MiB
