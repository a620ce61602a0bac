"""llama.cpp from conda-forge, on a model that the test writes, and a ggml with a function less."""

import re

import pytest
from gguf import write_model
from harness import ROOT, MiB, expect, one, unavailable

LLAMA = ROOT / ".deps/llama"
pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


@pytest.fixture
def llama(lab):
    if not LLAMA.exists():
        unavailable("llama.cpp")
    model = write_model(lab.folder / "model.gguf")
    command = (LLAMA / "bin/llama-simple", "-m", model, "-n", 4, "word " * 20)
    search = {"LD_LIBRARY_PATH": lab.nvidia_library("libcublas.so.13").parent}
    return lambda *flags, **more: lab.cli("run", "--sim", *flags, "--", *command, **search | more)


def test_its_buffers_have_the_sizes_in_its_own_log(llama):
    run = llama("--max-leak", "0")
    sites = [
        it for it in run.report["sites"] if it.get("allocator") == "ggml" and it["device"] == 0
    ]
    for name, logged in [("weights", "model"), ("KV cache", "KV"), ("compute", "compute")]:
        (size,) = set(re.findall(rf"CUDA0 {logged} buffer size = +([\d.]+) MiB", run.stderr))
        assert f"{one(sites, name=name)['peak_bytes'] / MiB:.2f}" == size
    assert sum(it["allocations"] for it in sites if it["api"] == "ggml pool") > 10
    ggml = one(run.device()["allocators"], name="ggml")
    expect(ggml, sees_blocks=True, allocated_bytes=0, frees=ggml["allocations"])
    assert run.device()["peak_in_use_bytes"] <= run.device()["peak_bytes"]
    assert not run.warnings


def test_no_two_of_its_pools_sites_read_the_same(lab, llama):
    table = lab.cli("report", llama().path, "--sort", "calls", "--format", "markdown").stdout
    names = [row.split("|")[1] for row in table.splitlines() if "(ggml pool)" in row]
    assert len(set(names)) == len(names) > 2
    assert all(name.startswith(" llama_context::") for name in names)


def test_a_failure_names_the_buffers_that_held_the_memory(llama):
    run = llama("--limit", "4MiB", status=None)
    held = {it.get("name") for it in run.report["failures"][0]["holders"]}
    assert {"weights", "KV cache"} <= held


def test_without_a_function_buffers_are_plain_allocations_and_a_warning_says_so(lab):
    whole, lacking = (
        lab.scenario("library_with_handle", lab.programs / library, "destroyed")
        for library in ("libsmall_ggml.so", "libsmaller_ggml.so")
    )
    expect(one(whole.device()["allocators"]), name="ggml", peak_allocated_bytes=MiB)
    assert not whole.warnings
    assert "ggml lacks a function" in lacking.warnings
    expect(lacking.device(), allocators=[], peak_bytes=MiB, leaked_bytes=0)


@pytest.mark.parametrize("variables", [{}, {"BY_DEFAULT": 1}], ids=["by_itself", "by_default"])
def test_a_buffer_for_a_list_of_tensors_is_one_block(lab, variables):
    library = lab.programs / "libsmall_ggml.so"
    run = lab.scenario("library_with_handle", library, "destroyed", FOR_TENSORS=1, **variables)

    expect(one(run.device()["allocators"]), allocations=1, frees=1, peak_allocated_bytes=2 * MiB)
    expect(one(run.report["sites"], name="KV cache"), peak_bytes=2 * MiB)
