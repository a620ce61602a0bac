"""Reports of training runs, with PyTorch's own counters as the oracle."""

import pytest
from harness import MiB, expect, line_of, one

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def python_frames(origin):
    return [frame for frame in origin["stack"] if frame.get("file", "").endswith(".py")]


def assert_peaks_match(device, max_allocated, max_reserved):
    assert device["framework"]["name"] == "pytorch"
    assert device["framework"]["peak_allocated_bytes"] == max_allocated
    # cuBLAS and NCCL allocate behind PyTorch's back, so its figure is its own share of the peak.
    shares = {owner["name"]: owner["at_peak_bytes"] for owner in device["owners"]}
    assert shares["framework"] == max_reserved
    assert shares["cuBLAS"] > 0
    assert not shares.get("program")
    assert device["peak_bytes"] == sum(shares.values())


@pytest.mark.parametrize(
    ("model", "precision", "variables"),
    [
        ("mlp", "float32", {}),
        ("transformer", "bfloat16", {}),
        ("convolutional", "float16", {}),
        ("transformer", "float32", EXPANDABLE),
    ],
    ids=["mlp", "transformer_bfloat16", "convolutional_float16", "transformer_expandable"],
)
def test_a_correct_script(lab, python, scripts, model, precision, variables):
    run = python(scripts / "train.py", model, precision, **variables)
    assert_peaks_match(run.device(), run.notes["max_allocated"], run.notes["max_reserved"])
    apis = {site["api"] for site in run.report["sites"] if site["kind"] == "segment"}
    assert ("cuMemCreate" in apis) == (variables == EXPANDABLE)
    assert "is not simulated" not in run.stderr

    # backward() runs on another thread, and the gradients that it makes outlive it.
    backward = run.usage("backward")["framework"]
    assert backward["allocated_bytes"] >= 3 * run.notes["parameter_bytes"]
    if lab.real_gpus is None:  # a real GPU may skip a step whose float16 gradients overflow
        assert run.usage("update")["framework"]["peak_bytes"] >= 2 * run.notes["parameter_bytes"]

    forward = line_of(scripts / "train.py", "scores = model(batch)")
    tensors = [s for s in run.report["sites"] if s["kind"] == "tensor"]
    indices = {index for s in tensors if s["region"] == ["forward"] for index in s["frames"]}
    frames = [run.report["frames"][index] for index in indices]
    assert ("train", forward) in {(frame.get("function"), frame.get("line")) for frame in frames}

    expect(run.report, complete=True, leaks=[], growth=[])
    lab.cli("check", run.path)


def test_outputs_kept_in_a_list_show_as_growth_at_their_line(lab, python, scripts):
    script = scripts / "keeps_outputs.py"
    run = python(script)
    (growth,) = (entry for entry in run.report["growth"] if entry["kind"] == "tensor")
    expect(growth, region=["step"], bytes_per_call=4 * MiB)
    line = line_of(script, "output = hidden * 2")
    expect(python_frames(growth)[0], file=str(script), line=line)
    assert f"keeps_outputs.py:{line}" in run.stderr
    lab.cli("check", "--max-growth", "1MiB", run.path, status=1)
    # With no library in use, PyTorch's segments are all that the device holds.
    assert run.device()["peak_bytes"] == run.notes["max_reserved"]


def test_an_unrecognised_allocator_falls_back_to_its_blocks(python, scripts):
    run = python(scripts / "keeps_outputs.py", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "not its tensors" in run.warnings
    assert not [site for site in run.report["sites"] if site["kind"] == "tensor"]
    assert run.device()["peak_bytes"] == run.notes["max_allocated"]


def test_torch_profiler_still_gets_its_memory_events(python, scripts):
    run = python(scripts / "profiled.py")
    expect(run.notes, allocated=6 * MiB, freed=6 * MiB)
    assert run.device()["framework"]["peak_allocated_bytes"] == 6 * MiB


def test_torchrun_gives_a_report_per_rank_and_one_summary(python, scripts, tmp_path):
    # The ranks meet through files, so that nothing listens on the network.
    run = python(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path}/a"),
        *(scripts / "distributed.py", tmp_path / "b"),
        gpus=2,
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1,
        NCCL_SOCKET_IFNAME="lo",
    )
    assert run.stderr.count("peaked at") == 1 and "No GPU memory" not in run.stderr
    assert "The summary above is that of rank 1" in run.stderr
    rows = [line.split()[:2] for line in run.stderr.splitlines()[-2:]]
    assert rows == [["rank", "0"], ["rank", "1"]]

    # The launcher counts the GPUs, so it may leave a report too.
    reports = {report["process"]["rank"]: report for report in run.reports.values()}
    assert set(reports) - {None} == {0, 1}
    assert run.notes["rank0_max_allocated"] < run.notes["rank1_max_allocated"]
    for rank in 0, 1:
        peaks = (run.notes[f"rank{rank}_max_{name}"] for name in ("allocated", "reserved"))
        assert_peaks_match(one(reports[rank]["devices"], ordinal=rank), *peaks)
    # The stand-in for NCCL opens ranges as NCCL does, and none of them takes the script's memory.
    for rank in 0, 1:
        report = reports[rank]
        expect(report, complete=True, warnings=[], leaks=[], failures=[])
        regions = {(region["domain"], *region["path"]) for region in report["regions"]}
        assert ("NCCL", "ncclAllReduce") in regions
        assert any(name.startswith("ncclCommInit") for _, name, *_ in regions)
        assert all(len(region) == 2 for region in regions if region[0] == "NCCL")
        own_sites = [site for site in report["sites"] if site["owner"] != "NCCL"]
        charged = {(site["domain"], *site["region"]) for site in own_sites}
        assert charged == {("",), ("", "forward"), ("", "backward"), ("", "update")}


@pytest.mark.sim_only
def test_plans_that_pytorch_caches_for_cufft_are_no_leak(python, scripts, lab):
    library = lab.programs / "fft_library/libcufft_test.so.1"
    options = {"LD_PRELOAD": library, "LD_LIBRARY_PATH": lab.sim}
    run = python(scripts / "fourier.py", flags=["--max-leak=0"], **options)

    assert run.notes["cached_plans"] == 2
    expect(one(run.report["suppressions"], rule="builtin:pytorch-fft-plans"), bytes=2 * MiB)


@pytest.mark.sim_only
def test_a_symmetric_tensor_is_no_more_a_leak_than_any_other(python, scripts):
    run = python(scripts / "symmetric.py", flags=["--max-leak=0"])

    assert one(run.report["suppressions"], rule="builtin:pytorch-symmetric-memory")["bytes"] > 0
