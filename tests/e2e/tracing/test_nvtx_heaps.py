"""Pools that describe themselves through NVTX's memory extension. Sizes are in MiB."""

import pytest
from harness import MiB, expect, one

START = "gpu=0 new=100 heap=arena:0:100 "


def pool(lab, calls, **options):
    return lab.scenario("annotated_pool", *calls.split(), **options)


def leaks(run):
    return sorted((it["kind"], it["bytes"] // MiB) for it in run.report["leaks"])


def test_regions_are_the_blocks_of_an_allocator_with_the_heaps_name(lab):
    run = pool(lab, START + "push=fit take=arena:0:8 take=arena:8:4 give=0 give=8 pop free")
    expect(
        one(run.device()["allocators"]),
        name="arena",
        sees_blocks=True,
        peak_allocated_bytes=12 * MiB,
        peak_reserved_bytes=100 * MiB,
    )
    expect(run.device(), peak_bytes=100 * MiB, peak_in_use_bytes=12 * MiB)
    expect(run.usage("fit"), peak_in_use_bytes=12 * MiB)
    expect(run.report, leaks=[], warnings=[])


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("take=arena:4:8 free", [("block", 8)]),
        ("take=arena:4:8", [("block", 8), ("device", 92)]),
        ("take=arena:4:8 end", [("block", 8), ("device", 92)]),
        ("take=arena:4:8 end give=4", [("device", 100)]),
        ("take=arena:4:8 free give=4", []),
        ("take=arena:4:8 take=arena:20:1 reset=arena free", []),
        ("take=arena:4:8 resize=4:16 free", [("block", 16)]),
        ("take=process:4:8 free", [("block", 8)]),
        ("take=process:4:8 reset=process free", []),
        ("take=arena:4:8 free new=100 heap=arena:0:100 take=arena:4:2 reset=arena free",
         [("block", 8)]),
        ("take=arena:0:10 heap=arena.2:0:10 take=arena.2:0:3",
         [("block", 3), ("block", 7), ("device", 90)]),
        ("take=arena:0:10 heap=small:0:10 take=small:0:3 give=0 give=0 free", []),
        ("take=arena:0:100 heap=inner:0:100 take=inner:0:90 free", [("block", 10), ("block", 90)]),
        ("take=arena:10:10 heap=inner:10:10 take=inner:12:4 give=10",
         [("block", 4), ("device", 96)]),
        ("take=arena:0:10 take=arena:20:30 layout=fields:0:10 reset=arena free", []),
        ("take=arena:10:10 layout=fields:10:10 take=fields:10:2 resize=10:3 give=10 free",
         [("block", 10)]),
        ("take=arena:0:0 resize=0:30 free", [("block", 30)]),
        ("take=arena:0:0 give=0 free", []),
        ("layout=fields:50:10 take=fields:50:2 free", []),
    ],
)  # fmt: skip
def test_each_byte_that_was_not_given_back_leaks_once(lab, calls, expected):
    run = pool(lab, START + calls)
    assert leaks(run) == expected
    total = sum(size for _, size in expected) * MiB
    assert run.report["totals"]["leaked_bytes"] == run.device()["leaked_bytes"] == total
    assert "NVTX" not in run.warnings
    lab.cli("check", run.path, status=1 if expected else 0)


def test_a_name_holds_for_the_blocks_whole_life_and_can_be_suppressed(lab):
    run = pool(lab, START + "take=arena:0:8 take=arena:8:2 give=8 name=0:<mesh> resize=0:1 free")
    expect(run.leak(), name="<mesh>", allocator="arena", bytes=MiB)
    held = run.device()["in_use"]["peak"]["holders"]
    assert [(it.get("name"), it["bytes"]) for it in held] == [("<mesh>", 8 * MiB), (None, 2 * MiB)]
    assert "<mesh>" in run.stderr
    assert "nvtxMem" not in run.stderr
    rules = lab.folder / "rules"
    rules.write_text("leak:^<mesh>$\n")
    lab.cli("check", run.path, "--suppressions", rules)


@pytest.mark.parametrize(
    ("calls", "mistake"),
    [
        ("take=arena:0:8", "overlaps or repeats"),
        ("take=arena:7:8", "overlaps or repeats"),
        ("take=arena:99:8", "no registered heap"),
        ("take=process:4000:8", "no memory from CUDA"),
        ("give=3", "no region is registered"),
        ("heap=other:4:90 take=other:6:8", "overlaps or repeats"),
        ("take=arena:8:0 resize=0:101", "no room to grow"),
    ],
)
def test_mistakes_give_one_warning_and_change_no_figure(lab, calls, mistake):
    run = pool(lab, f"{START} take=arena:0:8 {calls} {calls} give=0 give=0 free")
    (warning,) = run.report["warnings"]
    assert mistake in warning
    expect(run.device(), peak_bytes=100 * MiB, peak_in_use_bytes=8 * MiB, leaked_bytes=0)


def test_blocks_with_numbered_names_grow_and_leak_as_one_line(lab):
    steps = (f"push=step take=arena:{n}:1 name={n}:cell{n} pop" for n in range(30))
    run = pool(lab, START + " ".join(steps) + " free")
    expect(one(run.report["growth"]), name="cell#", bytes_per_call=MiB)
    assert len(run.report["leaks"]) == 30
    assert '30 blocks, arena "cell#"' in run.stderr


def test_unregistering_a_heap_gives_its_regions_back_and_says_so(lab):
    run = pool(lab, START + "take=arena:0:8 drop=arena free")
    assert leaks(run) == []
    assert '"arena" was unregistered while it had regions' in run.warnings
    assert not pool(lab, START + "take=arena:0:8 give=0 drop=arena free").warnings


@pytest.mark.parametrize("ending", ["reset=many", "drop=many"])
def test_all_of_a_heaps_many_regions_are_given_back_and_no_others(lab, ending):
    takes = " ".join(f"take=many:{at}:1" for at in range(300))
    heaps = "gpu=0 new=400 heap=many:0:300 heap=other:300:100"
    run = pool(lab, f"{heaps} {takes} take=other:300:7 {ending} free")
    assert [size for _, size in leaks(run)] == [7]


def test_a_reset_of_heaps_that_start_at_one_address_is_for_the_innermost_and_says_so(lab):
    calls = "take=arena:{0}:10 heap=inner:{0}:10 take=inner:{0}:4 reset=inner free"
    shared, apart = pool(lab, START + calls.format(0)), pool(lab, START + calls.format(20))
    assert 'a reset was taken to be for "inner"' in shared.warnings
    assert not apart.warnings
    for run in (shared, apart):
        expect(run.leak(), allocator="arena", bytes=10 * MiB)


def test_an_unknown_version_of_the_extension_is_ignored_with_a_warning(lab):
    run = pool(lab, START + "take=arena:4:8 free", program="later_nvtx")
    (warning,) = run.report["warnings"]
    assert "unknown version 0x0200" in warning
    expect(run.device(), allocators=[], peak_bytes=100 * MiB, leaked_bytes=0)


def test_blocks_are_on_the_device_of_their_memory(lab):
    run = pool(lab, "gpu=1 new=10 heap=arena:0:10 take=arena:0:2 free", gpus=2)
    expect(run.leak(), device=1, bytes=2 * MiB)
    assert [it["ordinal"] for it in run.report["devices"]] == [1]


def test_a_pool_of_host_memory_leaves_no_report(lab):
    assert not pool(lab, "host=1 heap=arena:0:10 take=arena:0:2").reports


def test_a_recording_gives_the_same_leaks(lab):
    recording = lab.folder / "run.rec"
    calls = "take=arena:4:8 name=4:a free new=100 heap=arena:0:100 take=arena:0:9 end"
    run = pool(lab, START + calls, record=recording)
    again = lab.cli("report", recording, "--format", "json", "-o", "again.json")
    assert leaks(again) == leaks(run) == [("block", 8), ("block", 9), ("device", 91)]
