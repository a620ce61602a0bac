"""Stacks, and the owners that are worked out from them."""

import re
import subprocess

import pytest
from harness import SOURCES, MiB, expect, functions, line_of, one


def test_inlined_frames_have_their_own_lines(lab):
    stack = lab.scenario("inlined_frames").leak()["stack"]

    source = SOURCES / "driver/stacks.cpp"
    inner, outer = (line_of(source, f"{word} the inlined") for word in ("Inside", "Calls"))
    expect(stack[0], function="inlined_helper", line=inner, inlined=True)
    expect(stack[1], function="shapes::build_mesh", line=outer)
    expect(stack[2], function="inlined_frames")
    assert stack[0]["file"].endswith("driver/stacks.cpp")
    assert not any("gpumemtrace" in frame["module"] for frame in stack)


@pytest.mark.parametrize(("settings", "depth"), [({}, 64), ({"stack_depth": 5}, 5)])
def test_depth_keeps_the_innermost_frames(lab, settings, depth):
    leak = lab.scenario("deep_stack", **settings).leak()

    assert functions(leak) == ["allocate"] + ["descend"] * (depth - 1)


def test_depth_zero_keeps_the_figures(lab):
    expect(lab.scenario("deep_stack", stack_depth=0).leak(), bytes=MiB, stack=[])


def test_stripped_library_gives_module_offset_and_build_id(lab):
    stripped = lab.programs / "libplugin_stripped.so"
    frame = lab.scenario("plugin_leaks", stripped).leak()["stack"][0]

    notes = subprocess.check_output(["readelf", "-n", stripped], text=True)
    expect(frame, module=stripped.name, build_id=re.search(r"Build ID: (\w+)", notes)[1])
    assert not frame.get("file") and not frame.get("function")
    # The offset is of use to someone who has the same code with symbols.
    command = ["addr2line", "-f", "-e", lab.programs / "libplugin.so", hex(frame["offset"])]
    assert subprocess.check_output(command, text=True).startswith("request\n")


def test_library_that_was_unloaded_still_has_symbols(lab):
    leak = lab.scenario("plugin_leaks_and_is_unloaded", lab.programs / "libplugin.so").leak()

    expect(leak["stack"][1], function="plugin_allocate", module="libplugin.so")


@pytest.mark.parametrize(
    ("file", "owner"),
    [
        ("libcufft.so.12", "cuFFT"),
        ("libcublas.so.13", "cuBLAS"),
        ("libcudnn.so.9", "cuDNN"),
        ("libnccl.so.2", "NCCL"),
        ("libmpi.so.40", "MPI"),
        ("libtorch_cuda.so", "framework"),
    ],
)
def test_library_handle_that_is_never_destroyed(lab, file, owner):
    run = lab.scenario("library_handle_leaks", lab.plugin_named(file))

    owners = run.device()["owners"]
    expect(one(owners, name=owner), live_bytes=24 * MiB, at_peak_bytes=24 * MiB)
    expect(one(owners, name="program"), leaked_bytes=MiB)
    leak = run.leak(owner=owner)
    expect(leak, bytes=24 * MiB, count=3)
    assert "rebuild_model" in functions(leak)
    assert owner in run.stderr and "rebuild_model" in run.stderr
